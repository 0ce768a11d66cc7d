#!/usr/bin/env python3
"""Draws the JSON that race.py wrote. Needs matplotlib.

usage: plot.py RACE.json OUT.svg
"""

import json
import sys
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

RUNTIMES = {"product": "pi-agent", "yoagent": "yoagent", "rig": "rig", "pi": "Pi"}
APIS = {"openai": ("Chat Completions", 1.0), "anthropic": ("Messages", 0.55)}
OURS, THEIRS = "#d9480f", "#495057"
CPU, WALL, MEMORY = ("cpu_s", "CPU, ms", 1000), ("wall_s", "wall time, ms", 1000), ("rss_mib", "peak MiB", 1)
PANELS = [
    ("stream", "200,000 deltas", CPU),
    ("long", "400 turns", CPU),
    ("wide", "128 calls a turn", CPU),
    ("bigargs", "512 KiB of arguments", CPU),
    ("fleet", "2,000 agents", CPU),
    ("fleet", "2,000 agents", MEMORY),
    ("paced", "Reads in a slow reply", WALL),
    ("cold", "Start to exit", CPU),
]


def panel(axes: Axes, heats: dict[str, Any], metric: str, scale: int) -> None:
    colours = [OURS if name == "product" else THEIRS for name in RUNTIMES]
    for offset, (api, (label, alpha)) in zip((-0.2, 0.2), APIS.items(), strict=True):
        values = [(heats[api]["results"][name]["median"][metric] or 0) * scale for name in RUNTIMES]
        rows = [row + offset for row in range(len(values))]
        bars = axes.barh(rows, values, height=0.38, color=colours, alpha=alpha, label=label)
        texts = [f"{value:,.{int(value < 10)}f}" if value else "failed" for value in values]
        axes.bar_label(bars, texts, padding=2, fontsize=8)
    axes.set_yticks(range(len(RUNTIMES)), RUNTIMES.values())
    axes.invert_yaxis()
    axes.set_xticks([])
    axes.margins(x=0.22)
    axes.tick_params(left=False)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def main(source: Path, target: Path) -> None:
    heats = json.loads(source.read_text("utf-8"))
    plt.rcParams.update({"font.size": 9, "svg.hashsalt": "race"})
    figure, grid = plt.subplots(2, 4, figsize=(11, 5), layout="constrained")
    for axes, (workload, about, (metric, unit, scale)) in zip(grid.flat, PANELS, strict=True):
        panel(axes, {heat["api"]: heat for heat in heats if heat["workload"] == workload}, metric, scale)
        axes.set_title(f"{about}\n{workload}: {unit}", loc="left", fontsize=9)
    handles, labels = grid.flat[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=2, frameon=False, title="Shorter is better")
    figure.savefig(target, metadata={"Date": None})


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]))
