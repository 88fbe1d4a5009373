"""Time, efficiency and the share spent communicating, against the ranks."""

import pandas as pd
from matplotlib.figure import Figure

from hpcxai.report.plot import COLOURS

COLUMNS = {
    "seconds": "time, s (crosses: the model)",
    "efficiency": "efficiency",
    "communicating": "share communicating",
}


def draw(table: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(9, 5.5), layout="constrained")
    counts = sorted(set(table["ranks"]))
    for axes, (kind, points) in zip(figure.subplots(2, 3, sharex=True), table.groupby("kind"), strict=True):
        for colour, (work, line) in zip(COLOURS, points.groupby("work", sort=False), strict=False):
            for panel, column in zip(axes, COLUMNS, strict=True):
                panel.plot(line["ranks"], line[column], "o-", color=colour, markersize=3, label=work)
            axes[0].plot(line["ranks"][1:], line["model_seconds"][1:], "x", color=colour)
        for panel, (column, label) in zip(axes, COLUMNS.items(), strict=True):
            panel.set(xscale="log", xlabel="ranks", ylabel=label, title=f"{kind} scaling")
            panel.set(**({"yscale": "log"} if column == "seconds" else {"ylim": (0, 1.1)}))
            panel.set_xticks(counts, map(str, counts))
            panel.set_xticks([], minor=True)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=6, frameon=False)
    return figure
