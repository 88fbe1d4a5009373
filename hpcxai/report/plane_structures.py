"""The average structure that each method finds in a measured plane, and how far the methods agree."""

from itertools import combinations

import numpy as np
import pandas as pd

from hpcxai.report.plot import Plot, Table, colour_limit, long_form, panels
from hpcxai.report.results import Results, StructureSet, value_per_size
from hpcxai.structures.conditional import HALF_WINDOW
from hpcxai.structures.overlap import ratio

SIGNS = ("positive", "negative")


def average_structure(each: StructureSet) -> np.ndarray:
    """(sign, [vorticity, u, v], y, x)."""
    sums = each.blocks.means["windows"]
    return ratio(sums[:, :-1], sums[:, -1:])


def conditional_averages(results: Results, target: str) -> Plot:
    cells = np.arange(-HALF_WINDOW, HALF_WINDOW + 1)
    x, y = cells * results.grid.x.weights[1], cells * results.grid.y.weights[1]
    sets = [each for each in results.sets if each.target == target]
    figure, axes = panels(2 * len(sets), columns=max(len(sets), 2), height=2.5, sharex=True, sharey=True)
    limit = colour_limit(np.array([average_structure(each)[:, 0] for each in sets]), 100)
    tables = []
    for panel, (side, each) in zip(axes, [(side, each) for side in (0, 1) for each in sets], strict=True):
        vorticity, u, v = average_structure(each)[side]
        image = panel.pcolormesh(x, y, vorticity, cmap="RdBu_r", vmin=-limit, vmax=limit, rasterized=True)
        fastest = colour_limit(np.hypot(u, v), 100)
        arrows = (np.nan_to_num(field[::2, ::2]) for field in (u, v))
        panel.quiver(x[::2], y[::2], *arrows, scale=11 * fastest, width=0.005, pivot="middle")
        count = int(((each.table["mean_vorticity"] < 0) == side).sum())
        sign = "<" if side else ">"
        title = f"{each.label}, $\\omega_z {sign} 0$\n$N = {count}$, arrows to ${fastest:.2g}\\,V$"
        panel.set(xlabel=r"$\Delta x/D$", ylabel=r"$\Delta y/D$", aspect="equal", title=title)
        panel.label_outer()
        tables.append(long_form(("dx", x), ("dy", y), set=each.name, sign=SIGNS[side], vorticity=vorticity, u=u, v=v))
    figure.colorbar(image, ax=axes, label=results.axis_label("vorticity"), shrink=0.7)
    caption = (
        "Conditionally averaged structures, centred on their boxes and split by the sign of their mean vorticity. "
        "Colour is the vorticity, and arrows are the velocity fluctuation."
    )
    return Plot(f"conditional_{target}", caption, figure, pd.concat(tables))


def pair_agreement(results: Results, first: StructureSet, second: StructureSet) -> dict[str, float]:
    """Intersection over union of the masks, its level by chance, and two correlations."""
    a, b, both = results.share(first), results.share(second), results.share(first, second)
    total = results.average(a + b)
    # By chance, each method marks each place as often as it does, but in unrelated frames.
    overlap, chance = (float(ratio(share, total - share)) for share in map(results.average, (both, a * b)))
    shapes = pd.DataFrame({each.name: average_structure(each)[:, 1:].ravel() for each in (first, second)})
    ranks = np.nan
    for players, other in ((first, second), (second, first)):
        if (
            players.method == "kernel_shap"
            and f"mean_{other.method}" in players.table
            and players.target == other.target
        ):
            table = players.table.assign(density=value_per_size(players.table))
            ranks = table[["density", f"mean_{other.method}"]].corr("spearman").to_numpy()[0, 1]
    return {"overlap": overlap, "chance": chance, "ranks": ranks, "shapes": shapes.corr().to_numpy()[0, 1]}


def agreement(results: Results) -> Table:
    titles = {
        "overlap": "Overlap",
        "chance": "Overlap by chance",
        "ranks": "Rank correlation over the players",
        "shapes": "Correlation of the average structures",
    }
    rows = [
        {"Methods": f"{first.title} and {second.title}"}
        | {
            titles[name]: "–" if np.isnan(value) else f"{value:.2f}"
            for name, value in pair_agreement(results, first, second).items()
        }
        for first, second in combinations(results.sets, 2)
    ]
    caption = (
        "How far the methods agree. Overlap is the intersection over the union of the regions above the threshold; "
        "chance is that of the same regions in unrelated frames. The rank "
        "correlation compares Φ with a map's mean over "
        "each of Kernel SHAP's structures. The last column compares the arrows of the average structures."
    )
    return Table("agreement", caption, pd.DataFrame(rows))
