"""A run folder's flow and its statistics, with the units that figures use."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from hpcxai.flow.blocks import Blocks, correlation_time
from hpcxai.flow.quantities import quantity
from hpcxai.flow.statistics import MeanFlow, WallUnits, fold, volume_mean
from hpcxai.store.reader import read_arrays
from hpcxai.store.series import Series
from hpcxai.study import Study


class FlowResults:
    def __init__(self, study: Study) -> None:
        self.study = study
        self.series = Series(study.snapshots_folder)
        self.grid = self.series.grid
        self.statistics, _ = read_arrays(study.budget_record.folder / "statistics.h5")
        self.mean = MeanFlow(self.statistics["velocity"], self.statistics["stresses"])
        self.flow_blocks = self.blocks(study.budget_record.folder / "blocks.h5", self.series.indices)

    @cached_property
    def correlation_time(self) -> float:
        """Of a channel's mean k."""
        time, *_, energy = self.statistics["history"].T
        return correlation_time(time, energy)

    def blocks(self, path: Path, snapshots: Sequence[int]) -> Blocks:
        """Stored sums over these snapshots, in as many blocks as are nearly independent."""
        blocks = Blocks(read_arrays(path)[0])
        if not (self.grid.is_channel and self.correlation_time > 0):
            return blocks.merged(np.inf)
        times = self.statistics["history"][np.searchsorted(self.series.indices, snapshots), 0]
        return blocks.merged(np.ptp(times) / self.correlation_time)

    @cached_property
    def wall(self) -> WallUnits:
        return WallUnits.of(self.mean.velocity, self.grid, self.series.viscosity)

    @property
    def re_tau(self) -> float:
        return self.grid.y.length / 2 / self.wall.length

    def unit(self, name: str) -> float:
        """A channel is drawn in wall units, and a plane as it is stored, in diameters and exit speeds."""
        velocity, length = quantity(name).dimensions
        return self.wall.velocity**velocity * self.wall.length**length if self.grid.is_channel else 1.0

    def axis_label(self, name: str, symbol: str | None = None) -> str:
        symbol, (velocity, length) = symbol or quantity(name).symbol, quantity(name).dimensions
        if self.grid.is_channel or not (velocity or length):
            return f"${symbol}^+$" if velocity or length else f"${symbol}$"
        diameter = {0: "", -1: r"\,D"}.get(length, rf"\,D^{{{-length}}}")
        return f"${symbol}{diameter}" + {0: "$", 1: "/V$"}.get(velocity, f"/V^{velocity}$")

    @property
    def points(self) -> list[np.ndarray]:
        """y, z and x: in a channel in wall units from its first corner, and on a plane as they are stored."""
        if not self.grid.is_channel:
            return [axis.points for axis in self.grid.axes]
        return [np.abs(axis.points - axis.points[0]) / self.wall.length for axis in self.grid.axes]

    @property
    def half(self) -> slice:
        """The planes from the first wall to the centre."""
        return slice(int((self.grid.away_from_wall > 0).sum()))

    @property
    def y_plus(self) -> np.ndarray:
        return self.grid.wall_distance[self.half] / self.wall.length

    def profile(self, values: np.ndarray, sign: int = 1) -> np.ndarray:
        """Means (..., y, 1, 1) with their halves folded, against `y_plus`."""
        return fold(values, self.grid, sign)[..., self.half, 0, 0]

    def average(self, values: np.ndarray) -> float:
        return volume_mean(values, self.grid)
