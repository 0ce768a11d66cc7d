#!/usr/bin/env python3
"""Writes `catalog.rs` from the model catalog in the npm package `@earendil-works/pi-ai` (MIT).

    src/provider/model/generate.py [VERSION]

It needs `npm`, and takes the newest version unless one is given.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

PACKAGE = "@earendil-works/pi-ai"
DATA = "package/dist/providers/data"
VENDORS = ["anthropic", "openai", "google", "deepseek", "groq", "mistral", "xai", "openrouter"]
# Their own lists drop older models that still answer. OpenRouter's list has those, with the makers' prices rounded.
COMPLETED_FROM_OPENROUTER = ["anthropic", "openai"]
LEVELS = ["off", "minimal", "low", "medium", "high", "xhigh", "max"]

Json = dict[str, Any]


def npm(*args: str) -> str:
    return subprocess.run(["npm", *args], check=True, capture_output=True, text=True).stdout.strip()


def read(archive: tarfile.TarFile, name: str) -> Any:
    file = archive.extractfile(f"{DATA}/{name}.json")
    if file is None:
        sys.exit(f"{PACKAGE} has no file {name}.json")
    return json.load(file)


def chat_models(by_api: Json) -> dict[str, Json]:
    models = (model for listed in by_api.values() for model in listed.values())
    return {model["id"]: model for model in models if model["type"] == "chat"}


def older_models(vendor: str, routed: dict[str, Json], own: dict[str, Json]) -> dict[str, Json]:
    """The vendor's models that only OpenRouter lists, under the vendor's spelling."""
    highest_cap = max(model["maxTokens"] for model in own.values())
    found = {}
    for name, model in routed.items():
        maker, _, name = name.partition("/")
        name = name.replace(".", "-") if vendor == "anthropic" else name
        # OpenRouter has names of its own for modes, and serves open models that the maker does not.
        is_routers_own = ":" in name or "oss" in name or name.removesuffix("-pro") in own
        if maker == vendor and name not in own and not is_routers_own:
            found[name] = model | {"maxTokens": min(model["maxTokens"], highest_cap)}
    return found


def levels(model: Json) -> str:
    """One bit for each level, from `off` on the left. The two highest count only if they are listed."""
    if not model["reasoning"]:
        return "0b0000000"
    listed = model.get("thinkingLevelMap") or {}
    has = (listed.get(level, None if level in ("xhigh", "max") else level) is not None for level in LEVELS)
    return "0b" + "".join(str(int(it)) for it in has)


def prices(above: int, cost: Json) -> str:
    """The catalog has zero for a cache that costs nothing extra, and for one that gives no discount."""
    rates = [cost["input"], cost["output"], cost["cacheRead"] or cost["input"], cost["cacheWrite"] or cost["input"]]
    return f"tier({above}, {', '.join(repr(round(float(rate), 6)) for rate in rates)})"


def row(name: str, model: Json) -> str:
    cost = model["cost"]
    is_a_router = model["provider"] == "openrouter" and cost["input"] <= 0 and "free" not in name
    tiers = [prices(0, cost), *(prices(tier["inputTokensAbove"], tier) for tier in cost.get("tiers", []))]
    inputs = "IMAGES" if "image" in model["input"] else "TEXT"
    fields = [json.dumps(name), model["contextWindow"], model["maxTokens"], levels(model), inputs]
    return f"    row({', '.join(map(str, fields))}, &[{'' if is_a_router else ', '.join(tiers)}]),\n"


def main() -> None:
    version = sys.argv[1] if len(sys.argv) > 1 else npm("view", f"{PACKAGE}@latest", "version")
    with tempfile.TemporaryDirectory() as folder:
        packed = npm("pack", "--silent", "--pack-destination", folder, f"{PACKAGE}@{version}")
        with tarfile.open(Path(folder, packed)) as archive:
            date = read(archive, ".manifest")["generatedAt"][:10]
            lists = {vendor: chat_models(read(archive, vendor)) for vendor in VENDORS}
    for vendor in COMPLETED_FROM_OPENROUTER:
        lists[vendor] |= older_models(vendor, lists["openrouter"], lists[vendor])

    text = (
        "//! Written by `generate.py`. Do not edit.\n//!\n"
        f"//! Source: the catalog of {date} in `{PACKAGE}` {version} (MIT).\n\n"
        "use super::row::{IMAGES, Row, TEXT, row, tier};\n"
    )
    for vendor, models in lists.items():
        text += f"\npub static {vendor.upper()}: &[Row] = &[\n"
        text += "".join(row(name, models[name]) for name in sorted(models)) + "];\n"
    Path(__file__).with_name("catalog.rs").write_text(text)


if __name__ == "__main__":
    main()
