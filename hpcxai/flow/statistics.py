"""The mean flow, its Reynolds stresses, and wall units."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from pathlib import Path

import numpy as np

from hpcxai.device import Array, Device, namespace, to_host
from hpcxai.flow.derivatives import derivative
from hpcxai.flow.operators import in_pieces
from hpcxai.grid import Grid
from hpcxai.parallel.world import World
from hpcxai.progress import progress
from hpcxai.store.reader import read_arrays
from hpcxai.store.series import Series


def plane_mean(field: Array, grid: Grid) -> np.ndarray:
    """The mean over the periodic axes, which keep length 1. It is summed in float64, and on the host."""
    return to_host(field.mean(axis=grid.homogeneous, keepdims=True, dtype=np.float64))


def volume_mean(field: Array, grid: Grid) -> float:
    return float(np.average(plane_mean(field, grid), weights=grid.cell_volumes))


def plane_moments(
    velocity: Array, grid: Grid, about: np.ndarray | None = None, weight: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """⟨uᵢ⟩ and ⟨uᵢuⱼ⟩ over the periodic axes, in float64, of the velocity less `about`, and times `weight`."""
    xp, count, kept = namespace(velocity), len(velocity), grid.cell_volumes.shape
    first, second = np.empty((count, *kept)), np.empty((count, count, *kept))

    def measure(planes: slice) -> None:
        u = velocity[:, planes].astype(np.float64)
        if about is not None:
            u -= xp.asarray(about[:, planes], velocity.dtype)
        weighted = u if weight is None else u * xp.asarray(weight[planes])
        first[:, planes] = plane_mean(weighted, grid)
        for i, j in combinations_with_replacement(range(count), 2):
            second[i, j, planes] = second[j, i, planes] = _mean_product(u[i], weighted[j], grid)

    if grid.is_channel:
        in_pieces(measure, len(grid.y), velocity[0])
    else:
        measure(slice(None))
    return first, second


def _mean_product(a: Array, b: Array, grid: Grid) -> np.ndarray:
    if namespace(a) is np and grid.is_channel:
        # Row by row, since BLAS rounds a long sum differently on more threads.
        return np.vecdot(a, b).sum(axis=1).reshape(-1, 1, 1) / a[0].size
    return plane_mean(a * b, grid)


def moments(series: Series, index: int, device: Device) -> dict[str, np.ndarray]:
    """One snapshot's plane means of 1, Uᵢ and UᵢUⱼ, over its valid vectors."""
    grid, snapshot = series.grid, series.snapshot(index)
    # Filled vectors weigh next to nothing, so they count only where no vector is ever valid.
    weight = None if snapshot.valid is None else np.where(snapshot.valid, 1, 1e-20)
    first, second = plane_moments(device.xp.asarray(snapshot.velocity), grid, weight=weight)
    valid = np.ones(grid.cell_volumes.shape) if weight is None else plane_mean(weight, grid)
    return {"valid": valid, "first": first, "second": second}


def fold(profile: np.ndarray, grid: Grid, sign: float | np.ndarray = 1) -> np.ndarray:
    """Average the halves of a channel in a field (..., y, z, x) that is even (sign 1) or odd (−1) in y."""
    if grid.y.kind != "wall":
        return profile
    mirrored = profile[..., ::-1, :, :]
    if not grid.y.mirrored:
        from scipy.interpolate import pchip_interpolate  # It keeps shares and variances positive.

        y = np.abs(grid.y.points - grid.y.points[0])
        mirrored = pchip_interpolate(y[-1] - y[::-1], mirrored, y, axis=-3)
    return (profile + sign * mirrored) / 2


@dataclass(frozen=True)
class MeanFlow:
    """Float64 arrays on the host, with length 1 along the periodic axes.

    The mean velocity Uᵢ, over time and the periodic axes, and the stresses ⟨uᵢuⱼ⟩ of uᵢ = total − Uᵢ.
    """

    velocity: np.ndarray
    """Uᵢ: (component, y, z, x)."""
    stresses: np.ndarray
    """⟨uᵢuⱼ⟩: (component, component, y, z, x)."""

    @classmethod
    def of_snapshot(cls, velocity: Array, grid: Grid, mean: np.ndarray | None = None) -> MeanFlow:
        """Plane means of one snapshot; the stresses are about `mean` if it is given."""
        mean = plane_mean(velocity, grid) if mean is None else mean
        return cls(mean, plane_moments(velocity, grid, mean)[1])

    @classmethod
    def of_series(cls, series: Series, indices: Sequence[int], world: World) -> MeanFlow:
        """The mean over time and the periodic axes, of valid vectors only."""
        mine = world.share(indices)
        # A rank with no snapshot still needs the shapes.
        sums = {name: part * bool(mine) for name, part in moments(series, [*mine, indices[0]][0], world.device).items()}
        with progress("mean flow", len(indices)) as advance:
            for index in mine[1:]:
                for name, part in moments(series, index, world.device).items():
                    sums[name] += part
                advance(world.size)
        return cls.of_moments({name: world.sum(total) for name, total in sums.items()})

    @classmethod
    def of_moments(cls, sums: Mapping[str, np.ndarray]) -> MeanFlow:
        """From sums, or means, of the snapshots' `moments`."""
        mean = sums["first"] / sums["valid"]
        return cls(mean, sums["second"] / sums["valid"] - mean[:, None] * mean)

    @classmethod
    def read(cls, budget_folder: Path) -> MeanFlow:
        arrays, _ = read_arrays(budget_folder / "statistics.h5")
        return cls(arrays["velocity"], arrays["stresses"])

    @property
    def rms(self) -> np.ndarray:
        return np.sqrt(np.maximum(np.einsum("ii...->i...", self.stresses), 0))

    def symmetric(self, grid: Grid) -> MeanFlow:
        """The average with its mirror images, in the reflections that the grid has."""
        velocity, stresses = self.velocity, self.stresses
        for component, mirror in reflections(grid).items():
            sign = np.where(np.arange(len(velocity)) == component, -1, 1).reshape(-1, 1, 1, 1)
            velocity = (velocity + sign * np.flip(velocity, mirror)) / 2
            stresses = (stresses + sign[:, None] * sign * np.flip(stresses, mirror)) / 2
        return MeanFlow(velocity, stresses)


def reflections(grid: Grid) -> dict[int, int]:
    """The mirror symmetries of a flow along x: {the component that changes sign: the axis that flips}."""
    return {
        component: axis for component, axis, holds in [(1, -3, grid.y.mirrored), (2, -2, grid.periodic[1])] if holds
    }


@dataclass(frozen=True)
class WallUnits:
    velocity: float
    """u_τ = √(τ_w/ρ), from the mean of both walls."""
    viscosity: float

    @classmethod
    def of(cls, mean_velocity: np.ndarray, grid: Grid, viscosity: float) -> WallUnits:
        shear = derivative(mean_velocity[0], grid, "y")[[0, -1]]
        return cls(math.sqrt(viscosity * np.abs(shear).mean()), viscosity)

    @property
    def length(self) -> float:
        return self.viscosity / self.velocity

    @property
    def time(self) -> float:
        return self.length / self.velocity

    @property
    def power(self) -> float:
        """u_τ⁴/ν, the unit of a budget term."""
        return self.velocity**2 / self.time
