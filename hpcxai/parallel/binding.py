"""Which of a host's cores and GPUs each of its ranks takes."""

from __future__ import annotations

import os
import socket
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hpcxai.device import share_of

THREAD_LIMITS = ("OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK")


class Place(NamedTuple):
    """What the launcher lets a rank use."""

    host: str
    cores: frozenset[int]
    gpus: str | None

    @classmethod
    def here(cls) -> Place:
        return cls(socket.gethostname(), usable_cores(), os.environ.get("CUDA_VISIBLE_DEVICES"))


def usable_cores() -> frozenset[int]:
    if hasattr(os, "sched_getaffinity"):
        return frozenset(os.sched_getaffinity(0))
    return frozenset(range(os.cpu_count() or 1))


def gpu_turn(places: Sequence[Place], rank: int) -> int:
    """A rank's position among those that see the same GPUs. Slurm may show each task others."""
    mine = places[rank]
    return sum((place.host, place.gpus) == (mine.host, mine.gpus) for place in places[:rank])


def own_cores(places: Sequence[Place], rank: int) -> frozenset[int]:
    """A rank's part of the cores that it has in common with others, or all of them if they are too few.

    The parts cover every core, however few threads will run, so two jobs on a host never crowd onto the first few.
    """
    mine = places[rank]
    rivals = [other for other, place in enumerate(places) if (place.host, place.cores) == (mine.host, mine.cores)]
    if not 1 < len(rivals) <= len(mine.cores):
        return mine.cores
    ordered = sorted(mine.cores, key=_position)
    return frozenset(ordered[index] for index in share_of(len(ordered), rivals.index(rank), len(rivals)))


def _position(core: int) -> tuple[list[int], int]:
    """Socket, then physical core: Linux often numbers the two threads of one core far apart."""
    files = sorted(Path(f"/sys/devices/system/cpu/cpu{core}/topology").glob("*_id"), reverse=True)
    return [int(file.read_text()) for file in files if file.name in ("physical_package_id", "core_id")], core


def bind(cores: frozenset[int]) -> None:
    """Keep this process on those cores, with the threads that libraries have already started."""
    if cores != usable_cores():
        for thread in Path("/proc/self/task").glob("*"):  # None on macOS, which cannot bind.
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), cores)


def thread_count(places: Sequence[Place], rank: int) -> int:
    """The cores that a rank has to itself, or fewer if the user or Slurm says so."""
    mine = places[rank]
    sharing = sum(place.host == mine.host and bool(place.cores & mine.cores) for place in places)
    limits = [int(os.environ[name]) for name in THREAD_LIMITS if os.environ.get(name, "").isdigit()]
    return max(1, min([len(mine.cores) // sharing, *limits]))
