"""Kernel SHAP's values against the properties of the structures that they belong to."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from hpcxai.report.plot import Draw, Plot, long_form, panels
from hpcxai.report.results import Results, StructureSet, value_per_size

BINS = 30


def with_importance(table: pd.DataFrame) -> pd.DataFrame:
    """Add Φ = |φ/A| over its maximum in all frames, and the shape factor: streamwise over cross-stream extent."""
    density = value_per_size(table)
    return table.assign(Phi=density / (density.max() or 1), shape_factor=table["x_extent"] / table["y_extent"])


def shapley_section(results: Results) -> Iterator[Draw]:
    for each in results.sets:
        if each.method == "kernel_shap" and len(each.table) > 1:
            yield partial(values_against_size, results, each)
            if not results.grid.is_channel:
                yield partial(joint_densities, results, each)


def values_against_size(results: Results, each: StructureSet) -> Plot:
    table = with_importance(each.table)
    size, label = ("volume_plus", "$V^+$") if results.grid.is_channel else ("volume", "$A/D^2$")
    figure, (raw, normalised, density) = panels(3)
    dots = {"s": 2, "alpha": 0.35, "linewidths": 0, "rasterized": True}
    raw.scatter(table[size], table["shapley_value"], **dots)  # type: ignore[arg-type]
    raw.set(
        xscale="log",
        xlabel=label,
        ylabel=r"$\phi$" + ("" if results.grid.is_channel or each.target != "velocity" else "$/V^2$"),
    )
    raw.ticklabel_format(axis="y", scilimits=(-2, 3), useMathText=True)
    normalised.scatter(table[size], table["Phi"], **dots)  # type: ignore[arg-type]
    normalised.set(xscale="log", xlabel=label, ylabel=r"$\Phi$")
    density.hist(table["Phi"], np.linspace(0, 1, 41).tolist(), density=True, histtype="step", log=True)
    density.set(xlabel=r"$\Phi$", ylabel="PDF", xlim=(0, 1))
    caption = (
        "Each structure's Shapley value φ, and its importance Φ = |φ/A| / max |φ/A| with the maximum over all frames, "
        "against its size A; and the probability density of Φ."
    )
    columns = ["snapshot", "label", size, "shapley_value", "standard_error", "Phi"]
    return Plot(f"shapley_values_{each.target}", caption, figure, table[columns])


def _joint_density(axes: Axes, table: pd.DataFrame, across: str, up: str) -> pd.DataFrame:
    x, y = table[across].to_numpy(), table[up].to_numpy()
    ranges = [(min(0, *np.percentile(v, [0.5])), np.percentile(v, 99.5)) for v in (x, y)]
    density, x_edges, y_edges = np.histogram2d(x, y, BINS, np.sort(ranges))
    density = density.T / max(density.max(), 1)
    axes.pcolormesh(x_edges, y_edges, np.ma.masked_equal(density, 0), norm="log", vmin=0.01, vmax=1, rasterized=True)
    if up == "Phi":
        means = table.groupby(pd.qcut(table[across], 12, duplicates="drop"), observed=True)[[across, up]]
        axes.plot(means.median()[across], means.mean()[up], "o", color="C1", markersize=2.5)
    centres = [(edges[1:] + edges[:-1]) / 2 for edges in (x_edges, y_edges)]
    return long_form(
        ("abscissa", centres[0]), ("ordinate", centres[1]), panel=f"{up} against {across}", density=density
    )


def joint_densities(results: Results, each: StructureSet) -> Plot:
    table = with_importance(each.table)
    labels = {
        "Phi": r"$\Phi$",
        "mean_vorticity": results.axis_label("vorticity", r"\langle\omega_z\rangle"),
        "mean_strain_rate": results.axis_label("strain_rate", r"\langle S\rangle"),
        "shape_factor": "shape factor",
        "relative_dissipation": r"$\langle\varepsilon\rangle/\langle\varepsilon_0\rangle$",
    }
    pairs = [*((name, "Phi") for name in list(labels)[1:]), ("relative_dissipation", "mean_vorticity")]
    figure, axes = panels(len(pairs), height=2.1)
    tables = []
    for panel, (across, up) in zip(axes, pairs, strict=True):
        tables.append(_joint_density(panel, table, across, up))
        panel.set(xlabel=labels[across], ylabel=labels[up])
    figure.colorbar(axes[0].collections[0], ax=axes, label="JPDF over its maximum", shrink=0.7)
    caption = (
        "Joint densities of Φ with each structure's mean vorticity, mean strain rate, shape factor (streamwise over "
        "cross-stream extent) and in-plane dissipation relative to its "
        "frame's; and of that dissipation with vorticity. "
        "Dots are the mean Φ in twelve groups of equal size."
    )
    return Plot(f"shapley_jpdf_{each.target}", caption, figure, pd.concat(tables))
