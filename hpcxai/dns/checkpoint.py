"""The solver's whole state on disk, readable by any number of ranks on any device."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from hpcxai.device import to_host
from hpcxai.dns.solver import Solver
from hpcxai.store.reader import read_arrays
from hpcxai.store.writer import write_slabs

WAY_OUT = "Restore it from a backup, or delete it to go on from the last snapshot."


def checkpoint_writer(path: Path, solver: Solver, intervals: int) -> Callable[[], None]:
    """Copy the state as it is now, and return the collective call that saves it."""
    by_mode = to_host(solver.state.transpose(4, 0, 1, 2, 3).copy(order="C"))
    attributes = {"time": solver.time, "steps": solver.steps, "intervals": intervals}
    return partial(write_slabs, path, [(solver.mine.start, {"state": by_mode})], solver.world, attributes)


def load_checkpoint(path: Path, solver: Solver) -> int:
    """Restore the solver, and return the number of snapshot intervals that it has run for."""
    arrays, attributes = read_arrays(path, WAY_OUT)
    solver.state[...] = solver.on_device(arrays["state"][solver.mine].transpose(1, 2, 3, 4, 0))
    solver.time, solver.steps = float(attributes["time"]), int(attributes["steps"])
    return int(attributes["intervals"])
