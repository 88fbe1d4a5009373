"""The classical kinds of structure, each a field whose regions above H are the structures."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hpcxai.device import Array, to_host
from hpcxai.errors import UserError, suggestion
from hpcxai.flow import vortices
from hpcxai.flow.fluctuations import Fluctuations, in_slabs
from hpcxai.flow.quantities import QUANTITIES
from hpcxai.flow.statistics import WallUnits, fold
from hpcxai.structures.criteria import finite_scale


@dataclass(frozen=True)
class Kind:
    title: str
    field: Callable[[Fluctuations], Array]
    usual: float | None = None
    """The H of the literature, where there is one."""
    signed: bool = False
    """Whether the regions below −H are structures too, labelled apart."""
    standardised: bool = False
    """Whether H is in standard deviations of the field at each height."""
    uses_pressure: bool = False
    by_slabs: bool = True
    """Whether `field` keeps the rules of `Fluctuations.by_slabs`. A user's quantity need not."""

    def __call__(self, flow: Fluctuations) -> np.ndarray:
        return to_host((in_slabs(self.field) if self.by_slabs else self.field)(flow))


def reynolds_stress(flow: Fluctuations) -> Array:
    """uv / (u_rms v_rms), with v away from the nearer wall: negative in ejections and sweeps."""
    variances = fold(flow.mean.rms**2, flow.grid)
    scale = finite_scale(variances[0]) * finite_scale(variances[1])
    return flow.u * flow.v * flow.like_fields(flow.grid.away_from_wall / scale)


def streak_speed(flow: Fluctuations) -> Array:
    """√(u² + w²) / u_τ, with the sign of u."""
    friction = WallUnits.of(flow.mean.velocity, flow.grid, flow.viscosity).velocity
    return flow.xp.copysign(flow.xp.sqrt(flow.u**2 + flow.velocity[2] ** 2), flow.u) / friction


Q_EVENTS = 1.75
"""This threshold and the vortices' are those of Lozano-Durán, Flores and Jiménez (2012)."""

KINDS = {
    "q_events": Kind("Q events", reynolds_stress, Q_EVENTS, signed=True),
    "ejections": Kind("ejections", lambda flow: -reynolds_stress(flow) * (flow.u < 0), Q_EVENTS),
    "sweeps": Kind("sweeps", lambda flow: -reynolds_stress(flow) * (flow.u > 0), Q_EVENTS),
    "streaks": Kind("streaks", streak_speed, signed=True),
    "high_speed_streaks": Kind("high-speed streaks", streak_speed),
    "low_speed_streaks": Kind("low-speed streaks", lambda flow: -streak_speed(flow)),
    "chong": Kind("Chong vortices", vortices.discriminant, 0.02, standardised=True),
    "q_criterion": Kind("Q vortices", vortices.second_invariant, standardised=True),
    "lambda2": Kind("λ₂ vortices", vortices.minus_lambda2, standardised=True),
}


def classical_kind(name: str, is_channel: bool) -> Kind:
    """One of `KINDS`, or the regions where a quantity, or its first component, is far from zero."""
    if name in QUANTITIES:
        field, title = QUANTITIES[name], name.replace("_", " ")
        return Kind(
            title,
            lambda f: field(f)[0],
            signed=True,
            standardised=True,
            uses_pressure=field.uses_pressure,
            by_slabs=False,
        )
    if name not in KINDS:
        known = [*KINDS, *QUANTITIES]
        raise UserError(f"There is no kind of structure, and no quantity, named {name}. {suggestion(name, known)}")
    if not is_channel:
        raise UserError(f"{name} are structures of a channel. On a plane, choose a quantity such as vorticity.")
    return KINDS[name]
