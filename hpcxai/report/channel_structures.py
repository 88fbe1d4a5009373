"""Where a channel's structures lie, and how the fluid in them moves."""

import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm

from hpcxai.flow.blocks import Estimate
from hpcxai.report.plot import INTERVALS, Plot, against_height, curve, long_form, panels, shared_legend, with_margins
from hpcxai.report.results import Results, StructureSet
from hpcxai.structures.conditional import U_PLUS_EDGES
from hpcxai.structures.overlap import ratio

EVENTS = {"sweeps": 4, "ejections": 2}


def whereabouts(results: Results, each: StructureSet) -> str:
    """Where a set's kept structures lie and how their fluid moves, as a sentence."""
    own, flow = (each.blocks.means[name] for name in ("quadrants", "quadrants_of_flow"))
    by_height = np.ravel(own.sum(axis=0) * results.grid.cell_volumes)
    if not by_height.any():
        return ""
    median = np.quantile(results.grid.wall_distance, 0.5, weights=by_height, method="inverted_cdf")
    total = results.average(own.sum(axis=0))
    events = (
        f"{results.average(own[quadrant - 1]) / total:.0%} is in {name} "
        f"({results.average(flow[quadrant - 1] * own.sum(axis=0)) / total:.0%} by chance)"
        for name, quadrant in EVENTS.items()
    )
    return f" Half of their volume lies below y⁺ = {median / results.wall.length:.0f}; {' and '.join(events)}."


def speed_jpdf(results: Results) -> Plot:
    figure, axes = panels(len(results.sets), height=2.1, sharey=True, sharex=True)
    y, u = results.y_plus, (U_PLUS_EDGES[1:] + U_PLUS_EDGES[:-1]) / 2
    tables = []
    for panel, each in zip(axes, results.sets, strict=True):
        shares = each.blocks.means["speed_histogram"][results.half]
        density = ratio(shares, shares[1:].max())
        edges = np.concatenate([[y[1] / 2], (y[2:] + y[1:-1]) / 2, [y[-1]]])
        shown = np.ma.masked_less(np.nan_to_num(density[1:]), 1e-3)
        image = panel.pcolormesh(U_PLUS_EDGES, edges, shown, norm=LogNorm(1e-3, 1), rasterized=True)
        panel.set(yscale="log", ylim=(max(0.8, y[1]), y[-1]), xlim=(-10, 10), xlabel="$u^+$", title=each.label)
        tables.append(long_form(("u_plus", u), ("y_plus", y), set=each.name, density=density))
    axes[0].set_ylabel("$y^+$")
    figure.colorbar(image, ax=axes, label="JPDF over its maximum")
    caption = (
        "Joint probability density of the streamwise fluctuation and the "
        "wall distance in the kept structures, by volume."
    )
    return Plot("jpdf", caption, figure, pd.concat(tables))


def _event_share(results: Results, each: StructureSet, region: str, quadrant: int) -> Estimate:
    return each.blocks.estimate(
        lambda means: results.profile(ratio(means[region][quadrant - 1], means[region].sum(axis=0)))
    )


def quadrants(results: Results) -> Plot:
    figure, axes = panels(len(results.sets), height=1.9, sharey=True, sharex=True)
    y, tables = results.y_plus, []
    for panel, each in zip(axes, results.sets, strict=True):
        shares = {}
        for name, quadrant in EVENTS.items():
            shares[name] = _event_share(results, each, "quadrants", quadrant)
            shares[f"{name}_by_chance"] = chance = _event_share(results, each, "quadrants_of_flow", quadrant)
            colour = curve(panel, y, shares[name], 100, label=name).get_color()
            panel.plot(y, 100 * chance.value, ":", color=colour, linewidth=0.9)
        against_height(panel, y, "% of the volume")
        panel.set(title=each.label, ylim=(0, 100))
        panel.label_outer()
        tables.append(with_margins(shares, set=each.name, y_plus=y))
    shared_legend(figure)
    caption = (
        "The share of the kept structures' volume that is in sweeps (u > 0, toward the wall) and in ejections (u < 0, "
        f"away from it). Dotted lines are the level of chance: the share of the whole plane. {INTERVALS}"
    )
    return Plot("quadrants", caption, figure, pd.concat(tables))
