"""Run the DNS, and store a snapshot at every interval after the transient."""

import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from hpcxai.dns.channel import LAMINAR_BELOW, channel_solver
from hpcxai.dns.checkpoint import checkpoint_writer, load_checkpoint
from hpcxai.dns.initial import load_velocity, seed_turbulence
from hpcxai.dns.output import Output
from hpcxai.dns.solver import BlowUp, Solver
from hpcxai.errors import UserError
from hpcxai.parallel.prefetch import behind
from hpcxai.parallel.stopping import Stopped, any_asked
from hpcxai.parallel.transpose import refuse_torchrun
from hpcxai.parallel.world import World
from hpcxai.progress import log, progress
from hpcxai.stages import state
from hpcxai.stages.resources import refuse_oversized_dns
from hpcxai.store.reader import opened, read_grid, read_stack
from hpcxai.store.series import Series, snapshot_indices, snapshot_path
from hpcxai.store.writer import write_slabs
from hpcxai.study import Study

SECONDS_BETWEEN_TRANSIENT_CHECKPOINTS = 10.0


def run(study: Study, world: World) -> None:
    if study.source:
        raise UserError(f"{study.folder}: this study imports its flow. Run `hpcxai import` instead.")
    if world.on_root(lambda: state.flow(study)):
        return log.info("simulate: already done")
    refuse_torchrun(world)
    refuse_oversized_dns(study, world)
    flow, checkpoint = study.flow, study.flow_record.folder / "checkpoint.h5"
    solver = channel_solver(flow, world)
    output, first = Output(solver), flow.transient_intervals
    reached = _start(study, solver, checkpoint)
    saved_at = time.monotonic()
    with (
        progress("simulate", first + flow.count, reached + 1) as advance,
        behind(world.device, overlap=world.size == 1) as write,
    ):
        for interval in range(reached + 1, first + flow.count):
            _advance(study, solver, interval)
            writers = [_snapshot_writer(study, output, interval - first)] if interval >= first else []
            # A checkpoint after every snapshot means that a restart, on any ranks, never contradicts one.
            overdue = time.monotonic() - saved_at > SECONDS_BETWEEN_TRANSIENT_CHECKPOINTS
            stopping = any_asked(world)
            if interval >= first or stopping or any(world.gather(overdue)):
                write(*writers, checkpoint_writer(checkpoint, solver, interval))
                saved_at = time.monotonic()
            if stopping:
                raise Stopped
            advance(1)
    world.on_root(lambda: _record(study, solver.steps))


def _record(study: Study, steps: int) -> None:
    series = Series(study.snapshots_folder)
    identity = study.flow_identity or state.digest(series.read(series.indices[-1], ["v"]).tobytes())
    study.flow_record.write(state.flow_inputs(study), {"steps": steps, "identity": identity})
    log.info(f"simulate: {len(series)} snapshots after {steps} steps")


def _start(study: Study, solver: Solver, checkpoint: Path) -> int:
    """Give the solver its state, and return the last interval that is finished."""
    flow, world = study.flow, solver.world
    resuming, stored = world.on_root(lambda: (checkpoint.exists(), snapshot_indices(study.snapshots_folder)))
    last_stored = flow.transient_intervals + max(stored, default=-1)
    # A checkpoint beyond the last snapshot means that snapshots were deleted, and must be made again.
    if resuming and (reached := load_checkpoint(checkpoint, solver)) <= last_stored:
        return reached
    if stored:
        _load(solver, snapshot_path(study.snapshots_folder, stored[-1]), _time(study, last_stored))
    else:
        solver.time, solver.steps = 0.0, 0
        if flow.start_from:
            _load(solver, flow.start_from, 0.0)
        else:
            seed_turbulence(solver, flow.re_tau, study.seed)
        world.on_root(study.flow_record.write)
    reached = last_stored if stored else -1
    checkpoint_writer(checkpoint, solver, reached)()
    return reached


def _load(solver: Solver, path: Path, time: float) -> None:
    with opened(path, "To start from, name one snapshot of a simulated channel.") as file:
        grid, velocity = read_grid(file), read_stack(file, "uvw")
    load_velocity(solver, velocity, grid, time)


def _time(study: Study, interval: int) -> float:
    return interval * study.flow.interval / study.flow.re_tau


def _advance(study: Study, solver: Solver, interval: int) -> None:
    flow = study.flow
    try:
        solver.advance_to(_time(study, interval), flow.cfl)
        intensity = solver.wall_normal_rms()
    except BlowUp:
        intensity = math.inf
    when = f"t+ = {solver.time * flow.re_tau:.0f}"
    if not intensity < 100:
        raise UserError(
            f"{study.flow_record.folder}: the simulation blew up at {when}. Lower flow.cfl (now {flow.cfl}) or raise "
            "flow.points, and run it in another folder."
        )
    if intensity < LAMINAR_BELOW:
        raise UserError(
            f"{study.flow_record.folder}: the flow relaminarised at {when} "
            f"(rms v+ = {intensity:.3f}). Enlarge flow.box "
            "or raise flow.re_tau, and run it in another folder."
        )


def _snapshot_writer(study: Study, output: Output, index: int) -> Callable[[], None]:
    solver = output.solver
    slabs = [(start, dict(zip("uvwp", fields, strict=True))) for start, fields in output.slabs(np.float32)]
    attributes = {
        "time": solver.time,
        "viscosity": solver.physics.viscosity,
        "units": "half-height, nominal friction velocity",
        "origin": "hpcxai DNS",
    }
    path = snapshot_path(study.snapshots_folder, index)
    return partial(write_slabs, path, slabs, solver.world, attributes, solver.modes.grid)
