"""The [flow] section of a study."""

import math
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from hpcxai.limits import DNS_POINTS, MOST_SNAPSHOTS, MOST_TRANSIENT_INTERVALS
from hpcxai.settings import Settings

Side = Annotated[float, Field(ge=0.001, le=1000)]


class FlowSettings(Settings):
    """Lengths are in half-heights h, and velocities in the nominal friction velocity."""

    free = frozenset({"snapshots"})

    snapshots: Annotated[int, Field(ge=1, le=MOST_SNAPSHOTS)] | None = None
    """How many snapshots to store. By default 400 are simulated, or all frames are imported."""
    re_tau: Annotated[float, Field(ge=1, le=20000)] = 125.0
    """The nominal friction Reynolds number, which is 1/ν."""
    box: tuple[Side, Side] = (1.5, 0.75)
    """[Lx, Lz], in units of πh."""
    points: tuple[int, int, int] = (32, 64, 32)
    """[nx, ny, nz]. Two thirds as many modes are kept, so that products are free of aliasing."""
    interval: Annotated[float, Field(ge=1e-6, le=1e6)] = 5.0
    """Δt⁺ between snapshots."""
    transient: Annotated[float, Field(ge=0)] = 500.0
    """The t⁺ that is discarded before the first snapshot, rounded up to whole intervals."""
    forcing: Literal["pressure_gradient", "flow_rate"] = "pressure_gradient"
    """What is held constant."""
    bulk_velocity: Annotated[float, Field(gt=0, le=10_000)] | None = None
    """The bulk velocity that a constant flow rate holds. By default, from Re_tau = 0.09 Re^0.88."""
    precision: Literal["float32", "float64"] = "float64"
    """Of the solver. Snapshots are always float32."""
    cfl: Annotated[float, Field(ge=0.001, le=100)] = 1.5
    """The step times the largest advective frequency. The scheme is sure to be stable up to √3."""
    start_from: Path | None = None
    """A snapshot, on any grid, to start from instead of noise."""

    @field_validator("points")
    @classmethod
    def _points_in_range(cls, points: tuple[int, int, int]) -> tuple[int, int, int]:
        for (name, (least, most)), count in zip(DNS_POINTS.items(), points, strict=True):
            if not least <= count <= most:
                raise ValueError(f"the grid is [nx, ny, nz], and {name} must be from {least} to {most}")
        return points

    @model_validator(mode="after")
    def _bulk_velocity_is_used(self) -> Self:
        if self.bulk_velocity and self.forcing != "flow_rate":
            raise ValueError('bulk_velocity has no effect unless forcing = "flow_rate"')
        return self

    @model_validator(mode="after")
    def _transient_ends(self) -> Self:
        if self.transient > MOST_TRANSIENT_INTERVALS * self.interval:
            raise ValueError(f"transient must be at most {MOST_TRANSIENT_INTERVALS:,} times interval")
        return self

    @property
    def count(self) -> int:
        return self.snapshots or 400

    @property
    def transient_intervals(self) -> int:
        return math.ceil(self.transient / self.interval - 1e-9)
