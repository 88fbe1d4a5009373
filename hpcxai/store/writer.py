"""One HDF5 file, written by all ranks at once.

The first rank lays the file out in memory, with contiguous datasets, so HDF5 never meets a full disk (which
can crash it). Every rank then writes its slabs in place, and the file gets its name when it is whole.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hpcxai.grid import Grid
from hpcxai.parallel.world import World
from hpcxai.store import files
from hpcxai.store.header import Dataset, checksum
from hpcxai.store.template import header_of

MOST_BUFFERS = 16
"""In one system call: the fewest that POSIX allows."""

Slab = tuple[int, Mapping[str, np.ndarray]]
"""The first row, and the consecutive rows from there on of each dataset."""


def write_arrays(
    path: Path,
    arrays: Mapping[str, np.ndarray],
    attributes: Mapping[str, Any] | None = None,
    grid: Grid | None = None,
) -> None:
    """Write whole arrays from this rank alone."""
    write_slabs(path, [(0, arrays)], World(), attributes, grid)


def write_slabs(
    path: Path,
    slabs: Sequence[Slab],
    world: World,
    attributes: Mapping[str, Any] | None = None,
    grid: Grid | None = None,
) -> None:
    """Write each rank's slabs, of which it may have none. Datasets of the grid's shape get its coordinates."""
    blocks = [(name, first, np.ascontiguousarray(rows)) for first, slab in slabs for name, rows in slab.items()]
    datasets = _describe(blocks, world)
    blocks = [block for block in blocks if block[2].size]
    if world.size == 1:
        _create(path, datasets, attributes or {}, grid, blocks)
        with files.writing(path):
            return files.commit(path)
    offsets = world.on_root(lambda: _create(path, datasets, attributes or {}, grid))
    failure = None
    try:
        if h5py.get_config().mpi:
            _write_with_hdf5(files.partial_path(path), blocks, world)
        else:
            _write_with_mpi(files.partial_path(path), _placed(blocks, offsets), world)
    except (OSError, RuntimeError) as error:  # MPI's errors are RuntimeErrors.
        failure = files.write_error(path, error)
    failure = next(filter(None, world.gather(failure)), None)

    def finish() -> None:
        if failure:
            files.discard(path)
            raise failure
        with files.writing(path):
            files.commit(path)

    world.on_root(finish)


Blocks = list[tuple[str, int, np.ndarray]]


def _describe(blocks: Blocks, world: World) -> dict[str, Dataset]:
    mine = [
        (name, Dataset((first + len(rows), *rows.shape[1:]), rows.dtype, checksum(rows, first)))
        for name, first, rows in blocks
    ]
    datasets: dict[str, Dataset] = {}
    for parts in world.gather(mine):
        for name, part in parts:
            known = datasets.get(name, part._replace(checksum=0))
            datasets[name] = Dataset(max(known.shape, part.shape), part.dtype, (known.checksum + part.checksum) % 2**63)
    return datasets


def _create(
    path: Path,
    datasets: dict[str, Dataset],
    attributes: Mapping[str, Any],
    grid: Grid | None,
    whole: Blocks | None = None,
) -> dict[str, int]:
    """Write the header and the `whole` values, or else reserve their space. Return where each dataset starts."""
    header, size, offsets = header_of(datasets, attributes, grid)
    with files.writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with files.partial_path(path).open("wb") as partial:
            _write_pieces(partial.fileno(), [(0, np.frombuffer(header, np.uint8)), *_placed(whole or [], offsets)])
            if os.fstat(partial.fileno()).st_size != size:
                partial.truncate(size)
            if whole is None and hasattr(os, "posix_fallocate"):  # Not on macOS.
                os.posix_fallocate(partial.fileno(), 0, size)
    return offsets


def _write_pieces(descriptor: int, pieces: list[tuple[int, np.ndarray]]) -> None:
    """Adjacent pieces go in one call, which the page cache takes in larger blocks. A call may write only a part."""
    runs: list[tuple[int, list[np.ndarray]]] = []
    end = -1
    for offset, rows in sorted(pieces, key=lambda piece: piece[0]):
        if offset != end or len(runs[-1][1]) == MOST_BUFFERS:
            runs.append((offset, []))
        runs[-1][1].append(rows.reshape(-1).view(np.uint8))
        end = offset + rows.nbytes
    for offset, buffers in runs:
        while buffers:
            count = os.pwritev(descriptor, [buffer.data for buffer in buffers], offset)
            offset += count
            while buffers and count >= len(buffers[0]):
                count -= len(buffers.pop(0))
            buffers[:1] = [buffer[count:] for buffer in buffers[:1]]


def _placed(blocks: Blocks, offsets: dict[str, int]) -> Iterator[tuple[int, np.ndarray]]:
    return ((offsets[name] + first * (rows.nbytes // len(rows)), rows) for name, first, rows in blocks)


def _write_with_hdf5(path: Path, blocks: Blocks, world: World) -> None:
    with h5py.File(path, "r+", driver="mpio", comm=world.comm) as file:
        for name, first, rows in blocks:
            file[name][first : first + len(rows)] = rows


def _write_with_mpi(path: Path, blocks: Iterator[tuple[int, np.ndarray]], world: World) -> None:
    from mpi4py import MPI

    file = MPI.File.Open(world.comm, str(path), MPI.MODE_WRONLY)
    try:
        for offset, rows in blocks:
            file.Write_at(offset, rows)
    finally:
        file.Sync()
        file.Close()
