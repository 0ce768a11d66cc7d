"""An MCP server on stdio for scale.py, with as many tools as its argument says. Each echoes its text."""

import json
import sys

SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}}

for line in sys.stdin:
    request = json.loads(line)
    result: dict[str, object]
    if request["method"] == "initialize":
        version, name = request["params"]["protocolVersion"], {"name": "scale", "version": "1"}
        result = {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": name}
    elif request["method"] == "tools/list":
        numbers = range(int(sys.argv[1]))
        result = {"tools": [{"name": f"tool{n}", "description": f"Opens ticket {n}", "inputSchema": SCHEMA} for n in numbers]}
    elif request["method"] == "tools/call":
        result = {"content": [{"type": "text", "text": request["params"]["arguments"]["text"]}]}
    else:
        continue
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
