"""A figure with its caption and its numbers, and the style that all figures share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from hpcxai.flow.blocks import Estimate

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7F7F7F", "#000000", "#A6761D"]
STYLE: Any = {
    "font.family": "STIXGeneral",
    "mathtext.fontset": "stix",
    "font.size": 9.5,
    "axes.titlesize": 9.5,
    "axes.linewidth": 0.6,
    "axes.prop_cycle": f"cycler(color={COLOURS})",
    "lines.linewidth": 1.3,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "xtick.direction": "in",
    "ytick.direction": "in",
    "pdf.fonttype": 42,
    "figure.dpi": 200,
    "axes.titley": 1.0,  # Finding it would measure both axes again.
}
PAGE_WIDTH = 7.0
"""Inches: two columns of a journal."""
INTERVALS = "Bands are 95% intervals."


class Headline(NamedTuple):
    """A finding for the top of the page, in plain text."""

    subject: str
    text: str


@dataclass(frozen=True)
class Plot:
    name: str
    """Of its PDF and CSV files."""
    caption: str
    figure: Figure
    numbers: pd.DataFrame
    headlines: Sequence[Headline] = ()


@dataclass(frozen=True)
class Table:
    name: str
    caption: str
    numbers: pd.DataFrame
    headlines: Sequence[Headline] = ()


Draw = Callable[[], Plot | Table]
"""A section is a series of these, so that ranks or processes can share the drawing."""


def panels(count: int, columns: int = 3, height: float = 2.3, **options: Any) -> tuple[Figure, list[Axes]]:
    """A figure of that many axes, each `height` inches high."""
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Figure(figsize=(PAGE_WIDTH if columns > 1 else 4.6, rows * height), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **options).ravel())
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def curve(axes: Axes, x: Any, estimate: Estimate, factor: float = 1, **style: Any) -> Line2D:
    """A line with the band of its interval, which does not move the axes' limits."""
    value, margin = (factor * np.asarray(part) for part in estimate)
    (line,) = axes.plot(x, value, **style)
    limits = axes.dataLim.frozen()
    axes.fill_between(x, value - margin, value + margin, color=line.get_color(), alpha=0.18, linewidth=0)
    axes.dataLim.set(limits)
    return line


def with_margins(estimates: Mapping[str, Estimate], **first: Any) -> pd.DataFrame:
    """A column for each value, and after them one for half of each 95% interval."""
    values = {name: each.value for name, each in estimates.items()}
    return pd.DataFrame(first | values | {f"{name}_margin": each.margin for name, each in estimates.items()})


def with_margin(estimate: Estimate, digits: int = 3) -> str:
    """To that many digits, and to one more where the margin needs it."""
    value, margin = estimate
    if not np.isfinite(value):
        return "none"
    places = max(0, digits - 1 - int(np.floor(np.log10(max(abs(value), 0.1)))))
    places += bool(0 < margin < 10 ** (1 - places))
    return f"{value:.{places}f}" + f" ± {margin:.{places}f}" * bool(0 < margin < np.inf)


def against_height(axes: Axes, y_plus: np.ndarray, label: str) -> None:
    axes.set(xscale="log", xlim=(max(0.8, y_plus[1]), y_plus[-1]), xlabel="$y^+$", ylabel=label)


def shared_legend(figure: Figure, beside: bool = False) -> None:
    """The first panel's, for all: above them or beside them."""
    handles, labels = figure.axes[0].get_legend_handles_labels()
    place: Any = "outside right center" if beside else "outside upper center"
    figure.legend(handles, labels, loc=place, ncols=1 if beside else len(labels))


def long_form(horizontal: tuple[str, np.ndarray], vertical: tuple[str, np.ndarray], **columns: Any) -> pd.DataFrame:
    """Maps of shape (vertical, horizontal), and constants, as a table with a row for each point."""
    across, up = np.meshgrid(horizontal[1], vertical[1])
    values = {name: np.ravel(value) if np.ndim(value) else value for name, value in columns.items()}
    return pd.DataFrame({horizontal[0]: across.ravel(), vertical[0]: up.ravel(), **values})


def colour_limit(values: np.ndarray, percentile: float = 99.5) -> float:
    finite = np.abs(values[np.isfinite(values)])
    return float(np.percentile(finite, percentile) or finite.max() or 1) if finite.size else 1.0
