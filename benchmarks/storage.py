"""Writing and reading snapshots, beside a raw file of the same bytes.

Both sides sync each file that they write. Both read it from the page cache, and from the disk.
"""

import os
import statistics
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import threadpoolctl

import hpcxai as hx
from benchmarks.measure import PAPER_SHAPE, Row, forget
from hpcxai.store.series import snapshot_path
from hpcxai.store.writer import write_arrays

SIZES = {"the paper's size": (PAPER_SHAPE, 5), "the demo's size": ((64, 32, 32), 200)}
"""The shape of a field, and the number of files."""
READINGS = 4
"""Of each file. The median of five large reads varies by a third."""


def _in_turn(ours: Callable[[int], object], theirs: Callable[[int], object], indices: Iterable[int]) -> list[float]:
    """The median seconds of each, on those files. They alternate, since a disk's speed drifts."""
    times: dict[Callable[[int], object], list[float]] = {ours: [], theirs: []}
    for turn, index in enumerate(indices):
        for task in (ours, theirs) if turn % 2 else (theirs, ours):
            started = time.perf_counter()
            task(index)
            times[task].append(time.perf_counter() - started)
    return [statistics.median(each) for each in times.values()]


def _rows(folder: Path, size: str, shape: tuple[int, int, int], files: int) -> Iterator[Row]:
    grid = hx.Grid.channel(np.linspace(-1, 1, shape[0]), shape[2], shape[1], 2, 1)
    fields = np.random.default_rng(0).random((4, *shape), np.float32)

    def write(index: int) -> None:
        attributes = {"time": 0.1 * index, "viscosity": 0.01, "units": "none", "origin": "benchmark"}
        write_arrays(snapshot_path(folder, index), dict(zip("uvwp", fields, strict=True)), attributes, grid)

    def write_raw(index: int) -> None:
        with (folder / f"{index}.raw").open("wb") as file:
            file.write(fields.data)
            file.flush()
            os.fsync(file.fileno())

    def read(index: int) -> np.ndarray:
        return series.read(index, "uvwp")

    def read_raw(index: int) -> np.ndarray:
        return np.fromfile(folder / f"{index}.raw", np.float32).reshape(fields.shape)

    def forgotten() -> Iterator[int]:
        for _ in range(READINGS):
            for path in folder.iterdir():
                forget(path)
            yield from range(files)

    timings = {"Writing a snapshot": _in_turn(write, write_raw, range(files))}
    series = hx.open_series(folder)
    timings["Reading one from the page cache"] = _in_turn(read, read_raw, [*range(files)] * READINGS)
    timings["Reading one from the disk"] = _in_turn(read, read_raw, forgotten())
    details = {"MB": fields.nbytes / 1e6, "values that differ": int((read(files - 1) != fields).sum())}
    for work, (ours, theirs) in timings.items():
        yield Row.speed_up(f"{work}, {size}, one core", ours, "a raw file", theirs, 0.8, **details)


def storage(options: Namespace, world: hx.World) -> Iterator[Row]:
    options.scratch.mkdir(parents=True, exist_ok=True)
    for size, (shape, files) in SIZES.items():
        with tempfile.TemporaryDirectory(dir=options.scratch) as folder, threadpoolctl.threadpool_limits(1):
            yield from _rows(Path(folder), size, shape, files)
