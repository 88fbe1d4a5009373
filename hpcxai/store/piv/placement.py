"""Turn columns of vectors, in any order, into a field."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from hpcxai.errors import UserError, suggestion
from hpcxai.limits import LARGEST_VALUE
from hpcxai.store.piv.field import PlaneField
from hpcxai.store.piv.flags import good_vectors
from hpcxai.store.piv.settings import Direction, Layout, Role
from hpcxai.store.piv.units import canonical, in_pixels

FILL_VALUE = 1e9
"""Insight writes 9.99e9 for a missing vector, and NetCDF 9.97e36."""

_SHOWN: tuple[Role, ...] = ("x", "y", "u", "v", "w")


@dataclass(frozen=True)
class Column:
    """One value for each vector."""

    values: np.ndarray
    unit: str | None = None
    legend: Mapping[int, str] = field(default_factory=dict)
    label: str = ""


def assemble(
    columns: Mapping[Role, Column], flags: Mapping[str, Column], format: str, layout: Layout, where: str
) -> PlaneField:
    """Place the vectors by their coordinates, and decide which are valid."""
    x, y, order = _place(columns["x"].values, columns["y"].values, where)
    u, v = columns["u"].values, columns["v"].values
    valid = (np.abs(u) < FILL_VALUE) & (np.abs(v) < FILL_VALUE)
    good_flags, unknown = layout.good_flags or {}, []
    for label in good_flags.keys() - flags.keys():
        hint = suggestion(label, flags) if flags else "Remove the key."
        raise UserError(f"{where}: import.good_flags names {label}, which is absent. {hint}")
    for label, flag in flags.items():
        if label in good_flags:
            valid &= np.isin(flag.values, good_flags[label])
        elif (good := good_vectors(label, flag.values, flag.legend, format)) is not None:
            valid &= good
        else:
            unknown.append(label)
    zeros_by_default = format.startswith("DaVis") and len(unknown) == len(flags)
    if zeros_by_default if layout.zeros_invalid is None else layout.zeros_invalid:
        valid &= (u != 0) | (v != 0)
    length_unit = _common_unit(columns["x"], columns["y"], where)
    return PlaneField(
        x=x,
        y=y,
        u=u[order],
        v=v[order],
        w=columns["w"].values[order] if "w" in columns else None,
        valid=valid[order],
        length_unit=length_unit,
        velocity_unit=_common_unit(columns["u"], columns["v"], where),
        unknown_flags=tuple(unknown),
        format=format,
        y_axis=_y_axis(format, length_unit),
        names=tuple((role, columns[role].label) for role in _SHOWN if role in columns and columns[role].label),
    )


def _y_axis(format: str, length_unit: str | None) -> Direction | None:
    if format.startswith("PIVlab"):  # its calibration may turn y over, and the export does not record that
        return "down" if in_pixels(length_unit) else None
    if format in ("OpenPIV", "unnamed columns") or in_pixels(length_unit) or length_unit == "index":
        return None
    return "up"


def _common_unit(first: Column, second: Column, where: str) -> str | None:
    if first.unit and second.unit and canonical(first.unit) != canonical(second.unit):
        raise UserError(
            f"{where}: one direction is in {first.unit} and the other in {second.unit}. "
            "Export both in one unit, or choose other columns with import.variables."
        )
    return first.unit or second.unit


def _place(xs: np.ndarray, ys: np.ndarray, where: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The grid lines, and for each node (ny, nx) the row that holds it."""
    if not (placed := (np.abs(xs) < LARGEST_VALUE) & (np.abs(ys) < LARGEST_VALUE)).all() or not xs.size:
        which = f"vector {np.argmin(placed) + 1} has" if xs.size else "it has"
        raise UserError(f"{where}: {which} no coordinates, or absurd ones. Export the whole grid again.")
    (x, column), (y, row) = _lines(xs), _lines(ys)
    nodes = row * len(x) + column
    order = np.argsort(nodes, kind="stable")
    if (repeats := order[1:][np.diff(nodes[order]) == 0]).size:
        raise UserError(
            f"{where}: more than one vector lies at x = {xs[repeats[0]]:g}, y = {ys[repeats[0]]:g}. "
            "Export one plane, or name the columns of the coordinates and the time with import.variables."
        )
    if len(nodes) < len(x) * len(y):
        j, i = divmod(int(np.argmax(np.append(nodes[order], -1) != np.arange(len(nodes) + 1))), len(x))
        raise UserError(
            f"{where}: {len(x) * len(y) - len(nodes)} rows of a {len(x)} x {len(y)} grid are missing, "
            f"the first at x = {x[i]:g}, y = {y[j]:g}. The file is truncated or its grid is not rectangular: "
            "export it again, with the invalid vectors too."
        )
    return x, y, order.reshape(len(y), len(x))


def _lines(coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct coordinates, merging those that differ only by rounding, and the index of each row's."""
    points, index = np.unique(coordinates, return_inverse=True)
    gaps = np.diff(points)
    new = np.append(True, gaps > 0.02 * gaps.max(initial=0))
    return points[new], (np.cumsum(new) - 1)[index]
