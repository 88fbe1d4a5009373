"""The turbulent channel that a study's [flow] section describes."""

import math

import numpy as np

from hpcxai.dns.modes import Modes
from hpcxai.dns.proof import refuse_faulty_gpu
from hpcxai.dns.settings import FlowSettings
from hpcxai.dns.solver import Physics, Solver
from hpcxai.parallel.world import World

LAMINAR_BELOW = 0.1
"""The rms of v, in friction velocities, from which turbulence does not recover. It is usually near 0.6."""


def expected_bulk_velocity(re_tau: float) -> float:
    """From Re_tau = 0.09 Re^0.88, where Re = 2 h U_b / ν."""
    return (re_tau / 0.09) ** (1 / 0.88) / (2 * re_tau)


def modes_of(flow: FlowSettings) -> Modes:
    return Modes(*flow.points, math.pi * flow.box[0], math.pi * flow.box[1])


def usual_rate(flow: FlowSettings) -> float:
    """The advective frequency at the fastest point of a turbulent channel."""
    modes = modes_of(flow)
    kx, kz = modes.wavenumbers.max(axis=1)
    return 7 * kx + 1.5 * kz + 2 * modes.polynomials


def steps_an_interval(flow: FlowSettings) -> int:
    """An estimate."""
    return math.ceil(usual_rate(flow) * flow.interval / flow.re_tau / flow.cfl)


def channel_solver(flow: FlowSettings, world: World) -> Solver:
    """In units of h and the nominal u_τ, so that ν = 1/Re_tau and the pressure gradient is 1."""
    bulk = flow.bulk_velocity or expected_bulk_velocity(flow.re_tau)
    # This frame moves about halfway between the speeds of the walls and of the centre.
    physics = Physics(1 / flow.re_tau, 1.0, bulk if flow.forcing == "flow_rate" else None, 0.65 * bulk)
    dtype = getattr(np, flow.precision)
    if world.device.is_gpu:
        refuse_faulty_gpu(world.device, dtype, flow.forcing == "flow_rate")
    return Solver(modes_of(flow), physics, world, dtype)
