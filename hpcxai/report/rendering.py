"""A figure as the page's picture and as a PDF, laid out once."""

import base64
import io
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import FixedFormatter, FixedLocator, LogLocator, MaxNLocator, NullLocator
from PIL import Image

MOST_PIXELS = 16383
"""WebP's limit on a side."""


def render(figure: Figure) -> tuple[str, bytes]:
    """The picture as a data URL, and the PDF. The figure's ticks and layout are fixed afterwards."""
    canvas = FigureCanvasAgg(figure)
    for axes in figure.axes:
        _fix_ticks(axes)
    canvas.draw()  # savefig would draw a second time, only to lay the figure out.
    image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    image.thumbnail((MOST_PIXELS, MOST_PIXELS))
    picture, pdf = io.BytesIO(), io.BytesIO()
    image.save(picture, "webp", quality=92, method=0)  # A third of PNG's size and time. The PDF is the exact copy.
    figure.set_layout_engine(None)
    for axes in figure.axes:
        _fix_labels(axes)
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return f"data:image/webp;base64,{base64.b64encode(picture.getvalue()).decode()}", pdf.getvalue()


def _fix_ticks(axes: Axes) -> None:
    """Matplotlib chooses and formats ticks anew whenever it measures an axis, a spine or a label."""
    axes.apply_aspect()
    for spine in axes.spines.values():
        spine.set_in_layout(False)  # Ticks point inward, so a spine takes no room.
    for axis in (axes.xaxis, axes.yaxis):
        if isinstance(axis.get_major_formatter(), FixedFormatter):
            continue
        low, high = sorted(axis.get_view_interval())
        ticks, labels, offset = _log_ticks(low, high) if axis.get_scale() == "log" else _linear_ticks(axis)
        slack = 1e-9 * (low if axis.get_scale() == "log" else high - low)
        shown = (low - slack <= ticks) & (ticks <= high + slack)
        formatter = FixedFormatter(np.array(labels, str)[shown].tolist())
        formatter.set_offset_string(offset)
        axis.set_major_locator(FixedLocator(ticks[shown].tolist()))
        axis.set_major_formatter(formatter)
        axis.set_minor_locator(NullLocator())


def _linear_ticks(axis: Axis) -> tuple[np.ndarray, list[str], str]:
    ticks: Any = np.asarray(axis.get_majorticklocs())
    formatter = axis.get_major_formatter()
    return ticks, formatter.format_ticks(ticks), formatter.get_offset()


def _log_ticks(low: float, high: float) -> tuple[np.ndarray, list[str], str]:
    """Plain numbers where they are short, since mathtext is slow. 1, 3, 10, 30 suits y⁺."""
    decades = np.log10(high / low)
    locator = MaxNLocator(3) if decades < 1 else LogLocator(subs=(1, 3) if decades < 3 else (1,), numticks=7)
    ticks = np.asarray(locator.tick_values(low, high))
    if decades < 3 or (low > 1e-4 and high < 1e5):
        return ticks, [f"{tick:g}" for tick in ticks], ""
    return ticks, [f"$10^{{{np.log10(tick):.0f}}}$" for tick in ticks], ""


def _fix_labels(axes: Axes) -> None:
    """Keep the axes' labels where the first drawing put them."""
    for axis in (axes.xaxis, axes.yaxis):
        place = axis.label.get_transform().transform(axis.label.get_position())
        axis.set_label_coords(*axes.transAxes.inverted().transform(place))
