"""Maps of fields: a measured plane as it is, and a channel cut near the wall and along the flow."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import NonUniformImage

from hpcxai.report.flow_results import FlowResults
from hpcxai.report.plot import PAGE_WIDTH, colour_limit, long_form

BUFFER_LAYER = 15.0
SIGNED_COLOURS, SIZE_COLOURS = "RdBu_r", "magma_r"
AXES = {"x⁺": ("$x^+$", "x_plus"), "y⁺": ("$y^+$", "y_plus"), "z⁺": ("$z^+$", "z_plus")}
AXES |= {"x/D": ("$x/D$", "x"), "y/D": ("$y/D$", "y")}
"""Each one's label in a figure, and its column in a table."""


@dataclass(frozen=True)
class View:
    """`field[index]` is a map (vertical, horizontal)."""

    index: tuple[Any, ...]
    horizontal: np.ndarray
    vertical: np.ndarray
    axes: tuple[str, str]
    where: str

    def thinned(self, most: int) -> "View":
        """Every second point, or third and so on, along a side that has more than so many."""
        up, across = (slice(None, None, -(-len(side) // most)) for side in (self.vertical, self.horizontal))
        first, second, _ = (up if isinstance(part, slice) else part for part in self.index)
        index = (first, second, across)
        return replace(self, index=index, horizontal=self.horizontal[across], vertical=self.vertical[up])


@dataclass(frozen=True)
class Panel:
    """A field (y, z, x), and how to colour it."""

    name: str
    title: str
    label: str
    field: np.ndarray
    signed: bool = True
    scale_from: np.ndarray | None = None
    """Another field whose colour scale it shares."""
    outline: np.ndarray | None = None


def views(results: FlowResults, heights: Sequence[float] = (BUFFER_LAYER,)) -> list[View]:
    """A plane itself; or of a channel, the planes nearest to these y⁺ and a cut along the flow."""
    y, z, x = results.points
    if not results.grid.is_channel:
        return [View(np.s_[:, 0, :], x, y, ("x/D", "y/D"), "")]
    planes = dict.fromkeys(int(np.abs(results.y_plus - height).argmin()) for height in heights)
    return [
        *(View(np.s_[plane, :, :], x, z, ("x⁺", "z⁺"), f"y⁺ = {y[plane]:.0f}") for plane in planes),
        View(np.s_[:, 0, :], x, y, ("x⁺", "y⁺"), "z = 0"),
    ]


def where(results: FlowResults) -> str:
    cuts = [view.where for view in views(results) if view.where]
    return f", at {' and at '.join(cuts)}" if cuts else ""


def _smooth_image(axes: Axes, view: View, values: np.ndarray, limit: float, signed: bool) -> NonUniformImage:
    """Its cost follows the pixels, where that of a shaded mesh follows the grid."""
    across, up = view.horizontal.argsort(), view.vertical.argsort()
    x, y = view.horizontal[across], view.vertical[up]
    colours = SIGNED_COLOURS if signed else SIZE_COLOURS
    image = NonUniformImage(axes, interpolation="bilinear", cmap=colours, extent=(x[0], x[-1], y[0], y[-1]))
    image.set_data(x, y, values[np.ix_(up, across)])
    image.set_clim(-limit * signed, limit)
    axes.add_image(image)
    axes.set(xlim=x[[0, -1]], ylim=y[[0, -1]])
    return image


def draw_maps(results: FlowResults, rows: Sequence[Sequence[Panel]]) -> tuple[Figure, pd.DataFrame]:
    """Each row of panels in each view, at true aspect."""
    lines = [(view, row) for row in rows for view in views(results)]
    columns = len(rows[0])
    heights = [np.clip(np.ptp(view.vertical) / np.ptp(view.horizontal), 0.2, 1.5) for view, _ in lines]
    width = PAGE_WIDTH if columns > 1 else 4.6
    size = (width, sum(heights) * (width / columns - 0.45) + 0.95 * len(lines))
    figure = Figure(figsize=size, layout="constrained")
    grid_of_axes = figure.subplots(len(lines), columns, squeeze=False, sharey="row", height_ratios=heights)
    tables = []
    for (view, row), axes_of_row in zip(lines, grid_of_axes, strict=True):
        labels, names = zip(*map(AXES.__getitem__, view.axes), strict=True)
        for panel, axes in zip(row, axes_of_row, strict=True):
            values, place = panel.field[view.index], (view.horizontal, view.vertical)
            limit = colour_limit(values if panel.scale_from is None else panel.scale_from[view.index])
            image = _smooth_image(axes, view, values, limit, panel.signed)
            bar = figure.colorbar(image, ax=axes, location="top", aspect=30, pad=0.02)
            bar.set_label(f"{panel.title} {panel.label}".strip())
            if panel.outline is not None and 0 < panel.outline[view.index].mean() < 1:
                axes.contour(*place, panel.outline[view.index], [0.5], colors="k", linewidths=0.5)
            axes.set(xlabel=labels[0], aspect="equal", facecolor="0.8")
        axes_of_row[0].set_ylabel(labels[1])
        fields = {panel.name: panel.field[view.index] for panel in row}
        tables.append(long_form((names[0], view.horizontal), (names[1], view.vertical), **fields))
    return figure, pd.concat(tables)
