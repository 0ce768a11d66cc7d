#!/usr/bin/env python3
"""Fuzzes SSE framing and the four decoders, starting from the tests' streams. Needs cargo-fuzz.

usage: run.py [SECONDS_EACH [PROVIDER...]]
"""

import json
import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
WIRE = HERE.parent / "tests/wire"
# The first word of the names of each provider's cases and captures.
PREFIXES = {
    "openai-compatible": ["chat"],
    "anthropic": ["anthropic", "messages"],
    "openai": ["responses"],
    "google": ["google"],
    "sse": ["chat-sse"],
}


def seed(corpus: Path, prefix: str) -> None:
    for capture in WIRE.glob(f"captures/{prefix}*.sse"):
        (corpus / capture.name).write_bytes(capture.read_bytes())
    for case in WIRE.glob(f"cases/{prefix}*.json"):
        for number, response in enumerate(json.loads(case.read_text("utf-8"))["responses"]):
            chunks = [chunk for chunk in response["chunks"] if isinstance(chunk, str)]
            # Repeated, so that the decoders get to learn the events' shapes.
            for times in (1, 5):
                (corpus / f"{case.stem}-{number}-{times}").write_text("".join(c * times for c in chunks), "utf-8")


def main(seconds: str = "120", *names: str) -> None:
    for name in names or PREFIXES:
        corpus = HERE / "corpus" / name
        corpus.mkdir(parents=True, exist_ok=True)
        for prefix in PREFIXES[name]:
            seed(corpus, prefix)
        # The crate has no unsafe code, so a sanitizer would only slow it down, and stable Rust will do.
        command = ["cargo", "fuzz", "run", "--sanitizer", "none", "sse" if name == "sse" else "decode", str(corpus)]
        flags = [f"-max_total_time={seconds}", "-max_len=8192", "-timeout=5", "-verbosity=0", "-print_final_stats=1"]
        subprocess.run([*command, "--", *flags], cwd=HERE.parent, env={**os.environ, "FUZZ_PROVIDER": name}, check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
