"""From the points of a user's arrays to ours: ascending, from wall to wall, and with each periodic point once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hpcxai.errors import UserError

AT_WALL = 1e-6
"""In channel heights: how far rounding may move a point off the wall."""


@dataclass(frozen=True)
class Along:
    """What happens along one axis, in this order."""

    count: int
    """Points in the user's arrays."""
    flipped: bool = False
    cut: tuple[int, int] = (0, 0)
    """Points dropped at each end: ghost cells, or a periodic end point."""
    added: tuple[int, int] = (0, 0)
    """Walls added at each end."""

    @property
    def kept(self) -> int:
        return self.count - sum(self.cut)


def place(field: np.ndarray, placement: tuple[Along, ...], out: np.ndarray, copy_to_walls: bool = False) -> np.ndarray:
    """Fill `out` (y, z, x), which starts as zeros. Added walls stay zero, or copy their neighbours."""
    field = np.flip(field, tuple(axis for axis, along in enumerate(placement) if along.flipped))
    field = field[tuple(slice(along.cut[0], along.cut[0] + along.kept) for along in placement)]
    out[tuple(slice(along.added[0], along.added[0] + along.kept) for along in placement)] = field
    if copy_to_walls:
        out[0], out[-1] = field[0], field[-1]
    return out


def wall_normal(points: np.ndarray, walls: tuple[float, float] | None, path: Path) -> tuple[Along, np.ndarray, float]:
    """The placement, the points from −1 to 1, and the half-height in the file's units."""
    flipped = bool(points[0] > points[-1])
    y = points[::-1] if flipped else points
    if len(y) < 5 or not (np.diff(y) > 0).all():
        raise UserError(
            f"{path}: y must be 5 or more points that only rise or only fall. Check import.y and variables."
        )
    low, high = sorted(walls or _usual_walls(y))
    slack = AT_WALL * (high - low)
    cut = int(np.sum(y < low - slack)), int(np.sum(y > high + slack))
    inside = y[cut[0] : len(y) - cut[1]]
    if len(inside) < 5:
        raise UserError(f"{path}: y runs from {y[0]:g} to {y[-1]:g}, mostly outside import.walls. Correct that key.")
    added = int(inside[0] > low + slack), int(inside[-1] < high - slack)
    unit = np.pad(2 * (inside - low) / (high - low) - 1, added)
    unit[0], unit[-1] = -1, 1
    if not (np.diff(unit) > 0).all():
        raise UserError(
            f"{path}: some y points cannot be told apart between walls at {low:g} and {high:g}. "
            "Check them, and import.walls."
        )
    return Along(len(y), flipped, cut, added), unit, float(high - low) / 2


def _usual_walls(y: np.ndarray) -> tuple[float, float]:
    """Cell centres stop less than a step short of the walls. The test of no slip confirms the choice."""
    for low, high in ((-1.0, 1.0), (0.0, y[0] + y[-1])):
        if 0 < y[0] - low < y[1] - y[0] and 0 < high - y[-1] < y[-1] - y[-2]:
            return low, high
    return y[0], y[-1]


def repeats_end(field: np.ndarray, axis: int) -> bool:
    """Whether the last plane along an axis is the first again, and not merely as close as a neighbour is."""
    first, second, last = (field.take(index, axis) for index in (0, 1, -1))
    return bool(np.abs(last - first).max() < 1e-3 * np.abs(second - first).max())


def periodic(
    letter: str, count: int, points: np.ndarray | None, period: float | None, repeats: bool, path: Path
) -> tuple[Along, float]:
    """The placement and the period, which comes from the points unless it is given."""
    along = Along(count, points is not None and bool(points[0] > points[-1]), (0, int(repeats)))
    if points is not None:
        even, step = np.linspace(points[0], points[-1], count, retstep=True)
        if not np.abs(points - even).max() < 0.05 * abs(step):
            raise UserError(
                f"{path}: {letter} is unevenly spaced, so it is no periodic direction. If it is the wall-normal one, "
                f'say so with import.variables = {{y = "{letter}", {letter} = "y", ...}}, and swap the components too.'
            )
        period = period or float(abs(step)) * along.kept
    if not period or period < 0:
        raise UserError(f"{path}: has no list of {letter} points. Set import.l{letter} to the period in {letter}.")
    return along, period


def placement_of(flow: Mapping[str, Any], shape: Sequence[int]) -> tuple[Along, ...]:
    """From the record of an import. A simulated flow's points stay as they are."""
    return tuple(Along(**along) for along in flow.get("placement", [])) or tuple(map(Along, shape))
