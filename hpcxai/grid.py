"""Structured grids. The kind of each axis decides means, derivatives, padding and label wrapping."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from hpcxai.errors import UserError
from hpcxai.limits import MOST_PERIODIC_POINTS, MOST_WALL_POINTS

Kind = Literal["periodic", "wall", "open", "flat"]


@dataclass(frozen=True, eq=False)
class Axis:
    """Points along one direction.

    A `periodic` axis is uniform and repeats after `period`. A `wall` axis runs from one wall to the other.
    An `open` axis ends where the measurement does. A `flat` axis has one point: nothing is known across it.
    """

    kind: Kind
    points: np.ndarray
    period: float = 0.0

    @classmethod
    def periodic(cls, count: int, period: float) -> Axis:
        if not (1 <= count <= MOST_PERIODIC_POINTS and count % 1 == 0 and 0 < period < np.inf):
            raise UserError(
                f"A periodic axis needs 1 to {MOST_PERIODIC_POINTS:,} points and a positive length, not {count} and "
                f"{period}."
            )
        return cls("periodic", np.arange(count) * (period / count), float(period))

    @classmethod
    def bounded(cls, kind: Literal["wall", "open"], points: ArrayLike) -> Axis:
        points = np.array(points, dtype=np.float64)
        steps = np.diff(points) if points.ndim == 1 else np.zeros(1)
        if points.size < 3 or not np.isfinite(points).all() or not ((steps > 0).all() or (steps < 0).all()):
            raise UserError("An axis needs a list of 3 or more finite points that only rise or only fall.")
        if kind == "wall" and points.size > MOST_WALL_POINTS:
            raise UserError(f"An axis between walls takes at most {MOST_WALL_POINTS:,} points, not {points.size:,}.")
        return cls(kind, points)

    @classmethod
    def flat(cls) -> Axis:
        return cls("flat", np.zeros(1))

    def __len__(self) -> int:
        return len(self.points)

    @property
    def length(self) -> float:
        return self.period or float(np.ptp(self.points))

    @cached_property
    def spectral(self) -> bool:
        """Whether one polynomial through all points is well conditioned, as on Chebyshev or Legendre ones."""
        if self.kind != "wall":
            return False
        gaps = np.abs(self.points[:, None] - self.points) + np.eye(len(self))
        # The logarithms of the barycentric weights: their spread is algebraic there, else exponential.
        return bool(np.ptp(np.log(gaps).sum(axis=1)) < 1.5 * np.log(len(self)))

    @cached_property
    def weights(self) -> np.ndarray:
        """Quadrature weights, which are also the widths of the cells."""
        if self.kind in ("periodic", "flat"):
            return np.full(len(self), (self.period or 1.0) / len(self))
        if self.spectral:
            unit = 2 * (self.points - self.points.min()) / self.length - 1
            legendre = np.polynomial.legendre.legvander(unit, len(self) - 1)
            exact = np.linalg.solve(legendre.T, np.eye(len(self))[0]) * self.length
            if (exact > 0).all():
                return exact
        widths = np.abs(np.gradient(self.points))
        if self.kind == "wall":
            widths[[0, -1]] /= 2
        return widths

    @cached_property
    def mirrored(self) -> bool:
        """Whether the axis has two walls, and points that are symmetric about the centre between them."""
        return self.kind == "wall" and np.ptp(self.points + self.points[::-1]) < 1e-6 * self.length


@dataclass(frozen=True, eq=False)
class Grid:
    """Three axes, in the order (y, z, x) in which fields are stored.

    `Grid.channel` and `Grid.plane` make one. A field on it has `shape` (ny, nz, nx), with nz = 1 on a plane, and
    its integral is Σ field × `cell_volumes`.
    """

    y: Axis
    z: Axis
    x: Axis

    @classmethod
    def channel(cls, y: ArrayLike, nx: int, nz: int, lx: float, lz: float) -> Grid:
        """A channel of size lx × lz, periodic in x and z, with any points `y` from wall to wall."""
        return cls(Axis.bounded("wall", y), Axis.periodic(nz, lz), Axis.periodic(nx, lx))

    @classmethod
    def plane(cls, x: ArrayLike, y: ArrayLike) -> Grid:
        """A measured plane, open at its edges."""
        return cls(Axis.bounded("open", y), Axis.flat(), Axis.bounded("open", x))

    @property
    def axes(self) -> tuple[Axis, Axis, Axis]:
        return self.y, self.z, self.x

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.y), len(self.z), len(self.x)

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return tuple(axis.kind for axis in self.axes)

    @property
    def periodic(self) -> tuple[bool, ...]:
        return tuple(kind == "periodic" for kind in self.kinds)

    @property
    def is_channel(self) -> bool:
        """Whether there are walls in y and periodic x and z, as the budget and wall units need."""
        return self.kinds == ("wall", "periodic", "periodic")

    @property
    def homogeneous(self) -> tuple[int, ...]:
        """The axes that a mean runs over, counted from the end so that they fit any stack of fields."""
        return tuple(index - 3 for index, periodic in enumerate(self.periodic) if periodic)

    @cached_property
    def cell_volumes(self) -> np.ndarray:
        """Each cell's volume (its area on a plane), with length 1 along the periodic axes."""
        y, z, x = (axis.weights[:1] if axis.kind == "periodic" else axis.weights for axis in self.axes)
        return y[:, None, None] * z[:, None] * x

    @property
    def away_from_wall(self) -> np.ndarray:
        """The sign of the direction in y that leads away from the nearer wall: (y, 1, 1)."""
        y = self.y.points[:, None, None]
        return np.where(y > (y.min() + y.max()) / 2, -1, 1).astype(np.float32)

    @property
    def wall_distance(self) -> np.ndarray:
        """The distance of each y from the nearer wall."""
        return np.minimum(self.y.points - self.y.points.min(), self.y.points.max() - self.y.points)
