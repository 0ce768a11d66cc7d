#!/usr/bin/env python3
"""Times each feature through the library, JSON mode and RPC mode, at a usual size and at ten times that.

usage: scale.py PI_AGENT LIBRARY_DRIVER [--rounds N] [--only NAME,..]

Gives the least CPU time of the rounds, start-up and children included, and the peak memory. The model is
instant, and on loopback. Needs Linux and GNU time at /usr/bin/time.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]
TOOLS = "read,grep,find,ls,write,edit,bash,subagent,subagent_spawn"
PROSE = "Für jede Zeile: a \"quoted\" word,\tand then some more.\n"


@dataclass
class Work:
    """The model makes the calls of `turns`, a list for each reply, and then says `words` words."""

    turns: list[list[tuple[str, Json]]] = field(default_factory=list)
    words: int = 1
    prompt: str = "go"
    child_words: int = 1
    flags: list[str] = field(default_factory=list)


def files(folder: Path, count: int, name: str = "f.txt", text: str = PROSE * 40) -> None:
    for number in range(count):
        (folder / str(number)).mkdir(parents=True)
        (folder / str(number) / name).write_text(text.replace("NUMBER", str(number)))


def stream(size: int, _: Path) -> Work:
    return Work(words=size)


def prompt(size: int, _: Path) -> Work:
    return Work(prompt=PROSE * size)


def turns(size: int, folder: Path) -> Work:
    files(folder, 1)
    # The same call over and over would end the run as stuck.
    return Work([[("read", {"path": "0/f.txt", "limit": 100 + turn})] for turn in range(size)])


def calls(size: int, folder: Path) -> Work:
    files(folder, size)
    return Work([[("read", {"path": f"{number}/f.txt"}) for number in range(size)]])


def writes(size: int, _: Path) -> Work:
    return Work([[("write", {"path": f"out/{number}.txt", "content": PROSE}) for number in range(size)]])


def arguments(size: int, _: Path) -> Work:
    return Work([[("write", {"path": "out.txt", "content": PROSE * size})]])


def edits(size: int, folder: Path) -> Work:
    (folder / "a.txt").write_text("".join(f"line {number}.\n" for number in range(size * 100)))
    changes = [{"oldText": f"line {number * 100}.", "newText": "new"} for number in range(size)]
    return Work([[("edit", {"path": "a.txt", "edits": changes})]])


def last_page(size: int, folder: Path) -> Work:
    (folder / "a.txt").write_text(PROSE * size)
    return Work([[("read", {"path": "a.txt", "offset": size - 10})]])


def search(size: int, folder: Path) -> Work:
    files(folder, size)
    return Work([[("grep", {"pattern": "zebra"}), ("find", {"pattern": "*.rs"}), ("ls", {})]])


def shell(size: int, _: Path) -> Work:
    return Work([[("bash", {"command": f"yes 'a line of output' | head -n {size}"})]])


def skills(size: int, folder: Path) -> Work:
    text = f"---\nname: skill-NUMBER\ndescription: Use it for task NUMBER\n---\n{PROSE * 40}"
    files(folder / ".pi/skills", size, "SKILL.md", text)
    return Work(prompt="/skill:skill-0 go")


def stored(size: int, folder: Path) -> Work:
    reply = {"role": "assistant", "api": "openai-completions", "provider": "p", "model": "m", "stopReason": "stop"}
    lines: list[Json] = [{"type": "session", "version": 3, "id": str(uuid.uuid4())}]
    for number in range(size):
        message = (reply if number % 2 else {"role": "user"}) | {"content": [{"type": "text", "text": PROSE * 20}]}
        parent = f"{number - 1:08x}" if number else None
        lines.append({"type": "message", "id": f"{number:08x}", "parentId": parent, "message": message})
    (folder / "session.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return Work()


def compaction(size: int, folder: Path) -> Work:
    stored(size, folder)
    return Work(flags=["--context-window", "100000"])


def subagents(size: int, _: Path) -> Work:
    return Work([[("subagent", {"tasks": [{"task": "CHILD"}] * 8})]], child_words=size)


def jobs(size: int, _: Path) -> Work:
    return Work([[("subagent_spawn", {"task": "CHILD"})] * 8], child_words=size)


def with_mcp(tools: int, folder: Path, made: list[tuple[str, Json]]) -> Work:
    server = {"command": sys.executable, "args": [str(Path(__file__).with_name("scale_mcp.py")), str(tools)]}
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": {"s": server}}))
    return Work([made], flags=["--mcp-config", "mcp.json"])


def mcp_calls(size: int, folder: Path) -> Work:
    return with_mcp(1, folder, [("mcp", {"tool": "s_tool0", "args": {"text": PROSE}})] * size)


def mcp_search(size: int, folder: Path) -> Work:
    return with_mcp(size, folder, [("mcp", {"search": "open the ticket"})])


WORKLOADS: list[tuple[Callable[[int, Path], Work], int, str]] = [
    (stream, 1, "delta"),
    (stream, 20_000, "deltas"),
    (prompt, 20_000, "lines"),
    (turns, 100, "turns"),
    (calls, 100, "reads"),
    (writes, 100, "files"),
    (arguments, 20_000, "lines"),
    (edits, 100, "edits"),
    (last_page, 200_000, "lines"),
    (search, 1_000, "files"),
    (shell, 500_000, "lines"),
    (skills, 200, "skills"),
    (stored, 2_000, "messages"),
    (compaction, 2_000, "messages"),
    (subagents, 2_000, "deltas each"),
    (jobs, 2_000, "deltas each"),
    (mcp_calls, 100, "calls"),
    (mcp_search, 1_000, "tools"),
]


def deltas(made: list[tuple[str, Json]], words: int) -> Iterator[Json]:
    for index, (name, given) in enumerate(made):
        yield {"tool_calls": [{"index": index, "id": uuid.uuid4().hex, "function": {"name": name}}]}
        text = json.dumps(given)
        for at in range(0, len(text), 50):
            yield {"tool_calls": [{"index": index, "function": {"arguments": text[at : at + 50]}}]}
    yield from ({"content": f"word{number % 97} "} for number in range(words))


class Model(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    work = Work()
    left: list[list[tuple[str, Json]]] = []  # noqa: RUF012

    def do_POST(self) -> None:
        request = self.rfile.read(int(self.headers["content-length"]))
        if b'"CHILD"' in request[-100_000:] and b"subagent_spawn" not in request:
            reply = deltas([], self.work.child_words)
        else:
            reply = deltas(self.left.pop(0), 0) if self.left else deltas([], self.work.words)
        choices: list[Json] = [*({"delta": delta} for delta in reply), {"delta": {}, "finish_reason": "stop"}]
        frames = "".join(f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices) + "data: [DONE]\n\n"
        head = f"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncontent-length: {len(frames)}\r\n\r\n"
        self.wfile.write((head + frames).encode())


def measure(command: list[str], make: Callable[[int, Path], Work], size: int) -> tuple[float, float]:
    """CPU milliseconds and peak MiB of one run, which must make all its calls without an error."""
    with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile("r") as peak:
        Model.work = work = make(size, Path(folder))
        Model.left = list(work.turns)
        timed = ["/usr/bin/time", "-o", peak.name, "-f", "%M", *command, *work.flags]
        child = subprocess.Popen(timed, cwd=folder, env={"PATH": os.environ["PATH"], "HOME": folder}, stdin=-1, stdout=-1)
        assert child.stdin and child.stdout
        is_rpc, jobs_left = "rpc" in command, 8 if make is jobs else 0
        child.stdin.write((json.dumps({"type": "prompt", "message": work.prompt}) + "\n" if is_rpc else work.prompt).encode())
        child.stdin.flush() if is_rpc else child.stdin.close()
        for line in child.stdout:
            if b'"isError":true' in line or b'"errorMessage"' in line:
                raise SystemExit(f"{make.__name__} failed: {line[:1000]!r}")
            jobs_left -= line.startswith(b'{"type":"message_end"') and b"subagent_completion" in line
            if line.startswith(b'{"type":"agent_settled"') and jobs_left <= 0:
                child.stdin.close()
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = status
        if status or Model.left:
            raise SystemExit(f"{make.__name__} ended early, with status {status}")
        return (usage.ru_utime + usage.ru_stime) * 1000, int(peak.read()) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("driver", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", type=lambda names: names.split(","))
    args = parser.parse_args()
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = ["--base-url", f"http://127.0.0.1:{server.server_port}/v1"]
        binary = [str(args.binary.resolve()), *url, "--provider", "openai-compatible", "--model", "m", "--tools", TOOLS]
        binary += ["--session", "session.jsonl", "--trust-project", "--max-turns", "10000", "--mode"]
        commands = [[str(args.driver.resolve()), *url], [*binary, "json"], [*binary, "rpc"]]
        print("| Workload | Library, ms | JSON, ms | RPC, ms | JSON, MiB |\n|---|---:|---:|---:|---:|")
        for make, size, unit in (it for it in WORKLOADS if not args.only or it[0].__name__ in args.only):
            best = [
                [min(measure(command, make, size * times) for _ in range(args.rounds)) for times in (1, 10)]
                for command in commands
            ]
            times = " | ".join(f"{usual[0]:.0f} / {large[0]:.0f}" for usual, large in best)
            memory = f"{best[1][0][1]:.0f} / {best[1][1][1]:.0f}"
            print(f"| `{make.__name__}`: {size:,} {unit} | {times} | {memory} |", flush=True)
        server.shutdown()


if __name__ == "__main__":
    main()
