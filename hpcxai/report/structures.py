"""Percolation and the summary of each set of structures, for any flow."""

import math
from collections.abc import Iterator
from functools import partial

import pandas as pd

from hpcxai.report.channel_structures import quadrants, speed_jpdf, whereabouts
from hpcxai.report.coincidence import coincidence_plots
from hpcxai.report.plane_structures import agreement, conditional_averages
from hpcxai.report.plot import Draw, Headline, Plot, Table, panels, shared_legend
from hpcxai.report.results import Results, capitalised
from hpcxai.report.view3d import view_3d
from hpcxai.structures.overlap import ratio


def structure_section(results: Results) -> Iterator[Draw]:
    if not results.sets:
        return
    yield partial(summary, results)
    if any(each.percolation for each in results.sets):
        yield partial(percolation_curves, results)
    if results.grid.is_channel:
        yield from (partial(draw, results) for draw in (view_3d, speed_jpdf, quadrants))
        yield from coincidence_plots(results)
    else:
        for target in dict.fromkeys(each.target for each in results.sets):
            yield partial(conditional_averages, results, target)
        if len(results.sets) > 1:
            yield partial(agreement, results)


def summary(results: Results) -> Table:
    rows, headlines = [], []
    for each in results.sets:
        count, volume, attached = each.blocks.means["kept"]
        whole = math.prod(axis.weights.sum() for axis in results.grid.axes)
        row = {
            "Structures": each.title,
            "H": f"{each.threshold:.3g}" if each.percolation else "–",
            "H by percolation": f"{each.percolation.best:.3g}" if each.percolation else "–",
            "In a snapshot": f"{count:.1f}",
            "Share of the flow": f"{volume / whole:.1%}",
        }
        if results.grid.is_channel:
            row["Wall-attached, by volume"] = f"{attached / volume:.0%}" if count else "none"
        rows.append(row)
        if each in (results.maps or results.sets):
            text = f"{count:.1f} structures a snapshot fill {volume / whole:.1%} of the flow."
            text += whereabouts(results, each) if results.grid.is_channel else ""
            headlines.append(
                Headline(capitalised(each.title), text if count else "No structure is large enough to keep.")
            )
    caption = "The structures that are kept. Each set's table.csv, in the structures folder, has a row for each one."
    return Table("structures", caption, pd.DataFrame(rows), headlines)


def percolation_curves(results: Results) -> Plot:
    sweeps = {each: each.percolation for each in results.sets if each.percolation}
    figure, axes = panels(len(sweeps), height=1.9, sharey=True)
    tables = []
    for panel, (each, sweep) in zip(axes, sweeps.items(), strict=True):
        panel.plot(sweep.thresholds, ratio(sweep.counts, sweep.counts.max()), label=r"$N/N_\max$")
        largest = pd.Series(sweep.largest_fraction).where(sweep.counts > 0)
        panel.plot(sweep.thresholds, largest, "--", label=r"$V_\mathrm{largest}/V_\mathrm{total}$")
        shown = [*sweep.thresholds, each.threshold or sweep.thresholds[0]]  # A map that is mostly zero has H = 0.
        panel.set_xlim(min(shown), max(shown))
        panel.axvline(shown[-1], color="k", linestyle=":", linewidth=0.8, label="chosen")
        players = results.study.explain.kernel_shap.players
        unit = (
            f", in {results.axis_label(players)}"
            if each.method == "kernel_shap" and not results.grid.is_channel
            else ""
        )
        panel.set(
            xscale="log",
            xlabel=f"$H${unit}",
            title=f"{each.label}, $H = {each.threshold:.3g}$",
            ylim=(0, 1.05),
        )
        columns = {"H": sweep.thresholds, "count": sweep.counts, "largest_fraction": largest}
        tables.append(pd.DataFrame({"set": each.name, **columns}))
    axes[0].set_ylabel("fraction")
    shared_legend(figure)
    by_height = results.grid.is_channel and results.study.structures.scale == "height"
    caption = (
        "Percolation. A map's structures are where its norm exceeds H times its rms "
        f"{'at that height' if by_height else 'over everything'}. "
        "Unless the study or custom sets it, H is the highest clear maximum of the number N of kept structures."
    )
    return Plot("percolation", caption, figure, pd.concat(tables))
