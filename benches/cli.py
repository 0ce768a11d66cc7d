#!/usr/bin/env python3
"""Times the pi-agent binary beside the Pi CLI and ripgrep, against an instant model on loopback.

usage: cli.py PI_AGENT --pi PI --tree FOLDER [--rounds N]

Needs Linux, GNU time at /usr/bin/time, rg, and for Pi a recent Node.js on the PATH.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

# Few matches, so that both search the whole tree.
PATTERNS = ["zebra_crossing", r"fn \w+_quux\(", r"(?i)lorem\s+ipsum dolor"]


class Model(BaseHTTPRequestHandler):
    """Answers the prompt `grep:PATTERN` with that call, and anything else with a word."""

    def do_POST(self) -> None:
        last = json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"][-1]
        delta: dict[str, Any] = {"content": "Hello."}
        if last["role"] == "user" and str(last["content"]).startswith("grep:"):
            function = {"name": "grep", "arguments": json.dumps({"pattern": last["content"][5:]})}
            delta = {"tool_calls": [{"index": 0, "id": "c", "function": function}]}
        chunk = json.dumps({"choices": [{"index": 0, "delta": delta, "finish_reason": "stop"}]})
        head = "HTTP/1.0 200 OK\r\ncontent-type: text/event-stream\r\n\r\n"
        self.wfile.write(f"{head}data: {chunk}\n\ndata: [DONE]\n\n".encode())


def measure(command: list[str], cwd: Path, home: Path) -> tuple[float, float]:
    """Wall milliseconds and peak MiB of one run."""
    timed = ["/usr/bin/time", "-q", "-f", "%M", *command]
    env = {"PATH": os.environ["PATH"], "HOME": str(home)}
    start = time.perf_counter()
    ran = subprocess.run(timed, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    elapsed = time.perf_counter() - start
    worked = ran.returncode in (0, 1) if command[0] == "rg" else b"Hello." in ran.stdout
    if not worked or b'"isError":true' in ran.stdout:
        raise SystemExit(f"{command} failed: {ran.stderr[-500:]!r}")
    return elapsed * 1000, int(ran.stderr.split()[-1]) / 1024


def compare(about: str, commands: dict[str, list[str]], cwd: Path, home: Path, rounds: int) -> None:
    # The first round warms the caches.
    samples = [[measure(command, cwd, home) for command in commands.values()] for _ in range(rounds + 1)][1:]
    for name, runs in zip(commands, zip(*samples, strict=True), strict=True):
        wall, memory = (statistics.median(values) for values in zip(*runs, strict=True))
        print(f"| {about} | {name} | {wall:.1f} ms | {memory:.1f} MiB |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--pi", type=Path, required=True)
    parser.add_argument("--tree", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=11)
    args = parser.parse_args()
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server, tempfile.TemporaryDirectory() as folder:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url, home = f"http://127.0.0.1:{server.server_port}/v1", Path(folder)
        provider = {"baseUrl": url, "api": "openai-completions", "apiKey": "none", "models": [{"id": "m"}]}
        (home / ".pi/agent").mkdir(parents=True)
        (home / ".pi/agent/models.json").write_text(json.dumps({"providers": {"mock": provider}}))
        common = ["--mode", "json", "--no-session", "--model", "m", "-p"]
        ours = [str(args.binary.resolve()), "--provider", "openai-compatible", "--base-url", url, *common]
        theirs = [str(args.pi.absolute()), "--offline", "--provider", "mock", *common]
        compare("one short reply", {"pi-agent": [*ours, "hi"], "Pi": [*theirs, "hi"]}, home, home, args.rounds)
        for pattern in PATTERNS:
            rg = ["rg", "--hidden", "--no-require-git", "--line-number", pattern, "."]
            compare(f"grep `{pattern}`", {"pi-agent": [*ours, f"grep:{pattern}"], "rg": rg}, args.tree, home, args.rounds)
        server.shutdown()


if __name__ == "__main__":
    main()
