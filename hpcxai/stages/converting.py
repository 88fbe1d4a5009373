"""Convert files on the ranks as they come free, and fail on all ranks together."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from hpcxai.errors import UserError
from hpcxai.grid import Grid
from hpcxai.parallel.prefetch import prefetched
from hpcxai.parallel.work import as_free
from hpcxai.parallel.world import World
from hpcxai.progress import progress
from hpcxai.stages.sources import Converted
from hpcxai.store.writer import write_arrays

MOST_CELLS_AHEAD = 2**20
"""Reading ahead holds three more snapshots in memory, so only small ones are read ahead."""


def convert_all(
    title: str, jobs: Sequence[tuple[int, Path]], convert: Callable[[int], Converted | None], grid: Grid, world: World
) -> None:
    """Collective. For each job (key, path), write `convert(key)` to the path. All paths are in one folder."""
    if not jobs:
        return
    failures: list[UserError] = []

    def attempt(task: Callable[..., Any], *arguments: Any) -> Any:
        # After a failure this rank claims the rest without doing it, which soon ends the others' work too.
        try:
            return None if failures else task(*arguments)
        except UserError as error:
            failures.append(error)

    def load(job: tuple[int, Path]) -> tuple[Path, Converted | None]:
        return job[1], attempt(convert, job[0])

    mine, ahead = as_free(jobs, world, jobs[0][1].parent.parent), math.prod(grid.shape) <= MOST_CELLS_AHEAD
    with progress(title, len(jobs)) as advance:
        for path, converted in prefetched(load, mine, world.device) if ahead else map(load, mine):
            if converted:
                attempt(write_arrays, path, *converted, grid)
            del converted  # before the next is loaded
            advance(world.size)
    if failure := next((error for errors in world.gather(failures) for error in errors), None):
        raise failure
