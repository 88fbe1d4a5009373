"""Damp the fluctuations in a region, and see in the solver what comes of it."""

import math
from typing import NamedTuple

import numpy as np

from hpcxai.device import Device
from hpcxai.dns.channel import channel_solver
from hpcxai.dns.initial import load_velocity, onto_points
from hpcxai.dns.output import Output
from hpcxai.dns.settings import FlowSettings
from hpcxai.flow.fluctuations import Fluctuations
from hpcxai.flow.statistics import MeanFlow, volume_mean
from hpcxai.grid import Grid
from hpcxai.parallel.world import World


class Outcome(NamedTuple):
    energy: float
    """The mean of k at the start, once continuity and the wall condition hold."""
    flow: Fluctuations
    """At the end, on the solver's grid."""


class Experiment:
    """Runs from fields on `grid`, whose mean flow is `mean`, on one device."""

    def __init__(self, settings: FlowSettings, grid: Grid, mean: MeanFlow, device: Device) -> None:
        self.solver, self.cfl, self.grid = channel_solver(settings, World(device)), settings.cfl, grid
        self._output, self._given_mean = Output(self.solver), mean.velocity
        y = self.solver.modes.grid.y.points
        self._mean = MeanFlow(onto_points(mean.velocity, grid, y, -3), onto_points(mean.stresses, grid, y, -3))

    def steps_for(self, velocity: np.ndarray, duration: float) -> int:
        """All runs from one snapshot take the same steps, so that their difference has no error in time."""
        load_velocity(self.solver, velocity, self.grid)
        return math.ceil(1.1 * duration * self.solver.advective_rate() / self.cfl)

    def run(self, velocity: np.ndarray, damping: np.ndarray | float, duration: float, steps: int) -> Outcome:
        """Take the share `damping` (y, z, x) of the fluctuation away, and advance."""
        load_velocity(self.solver, velocity - damping * (velocity - self._given_mean), self.grid)
        start = self._flow()
        energy = volume_mean(start.along_velocity(start.velocity), start.grid) / 2
        for _ in range(steps):
            self.solver.step(duration / steps)
        return Outcome(energy, self._flow())

    def _flow(self) -> Fluctuations:
        solver = self.solver
        fields = solver.world.device.xp.asarray(np.concatenate([slab for _, slab in self._output.slabs()], axis=1))
        return Fluctuations(fields[:3], self._mean, solver.modes.grid, solver.physics.viscosity, fields[3])


def settings_to_hold(grid: Grid, viscosity: float) -> FlowSettings:
    """A DNS that keeps every mode of an imported channel, which is in half-heights and friction velocities."""
    points = tuple(math.ceil(1.5 * len(axis)) for axis in (grid.x, grid.y, grid.z))
    box = (grid.x.period / math.pi, grid.z.period / math.pi)
    return FlowSettings().model_copy(
        update={"re_tau": 1 / viscosity, "box": box, "points": points, "precision": "float32"}
    )
