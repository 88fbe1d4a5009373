"""One chart of every measured speed-up that has a target."""

import json
import re
import textwrap
from pathlib import Path

from matplotlib.figure import Figure

from hpcxai.report.plot import COLOURS


def save(folder: Path) -> None:
    """From all the results in the folder, also those of earlier runs."""
    rows = [row for path in sorted(folder.glob("*.json")) for row in json.loads(path.read_text())["rows"]]
    goals = [(row, float(goal[1])) for row in rows if (goal := re.match(r"([\d.]+)x", row["target"]))]
    if not goals:
        return
    figure = Figure(figsize=(9, 1 + 0.42 * len(goals)), layout="constrained")
    axes, places = figure.subplots(), range(len(goals))
    ratios = [row["baseline_seconds"] / row["seconds"] for row, _ in goals]
    bars = axes.barh(places, ratios, color=[COLOURS[0] if row["met"] else COLOURS[1] for row, _ in goals])
    axes.bar_label(bars, [f"{ratio:.3g}" for ratio in ratios], padding=3)
    axes.plot([goal for _, goal in goals], places, "k|", markersize=18, label="target")
    labels = [textwrap.fill(f"{row['work']}, beside {row['baseline']}", 70) for row, _ in goals]
    axes.set_yticks(places, labels, fontsize=7)
    axes.set(xscale="log", xlabel="times as fast as the baseline", ylim=(len(goals) - 0.5, -0.5))
    axes.set_xlim(0.3, 2 * max(ratios))
    axes.legend(frameon=False)
    figure.savefig(folder / "speed.png", dpi=110)
