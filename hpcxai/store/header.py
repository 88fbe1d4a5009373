"""The metadata of an HDF5 file with contiguous datasets, made in memory without their values."""

import io
import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import h5py
import numpy as np

from hpcxai.grid import Grid
from hpcxai.store.files import FORMAT_VERSION


class Dataset(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    checksum: int


def checksum(rows: np.ndarray, first_row: int = 0) -> int:
    """Σ (row number + 1) × (the row's 32-bit sum), modulo 2⁶³. Slabs add up, and it runs at memory speed."""
    words = rows.reshape(len(rows), math.prod(rows.shape[1:])).view(f"u{min(rows.itemsize, 4)}")
    numbers = np.arange(first_row + 1, first_row + len(rows) + 1, dtype=np.uint64)
    return int(words.sum(axis=1, dtype=np.uint32).astype(np.uint64) @ numbers) % 2**63


class _Start(io.BytesIO):
    """The start of a file, which claims the size of the whole without taking the memory."""

    file_size = 0
    limit = math.inf
    """Bytes from here on are values of datasets, and are dropped."""

    def write(self, data: Any) -> int:
        return super().write(data) if self.tell() < self.limit else len(data)

    def truncate(self, size: int | None = None) -> int:
        self.file_size = size or 0
        return self.file_size

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return super().seek(self.file_size + offset) if whence == io.SEEK_END else super().seek(offset, whence)


def make_header(
    datasets: Mapping[str, Dataset], attributes: Mapping[str, Any], grid: Grid | None
) -> tuple[bytes, int, dict[str, int]]:
    """The first bytes of the file, its size, and where each dataset starts.

    Files of a series differ only in their numbers, and filling those in takes a quarter of the time of a layout.
    """
    numbers = {name: np.asarray(value) for name, value in attributes.items() if not isinstance(value, str)}
    kinds = tuple((name, numbers[name].dtype if name in numbers else attributes[name]) for name in sorted(attributes))
    blanks = tuple((name, dataset._replace(checksum=0)) for name, dataset in datasets.items())
    blank, size, offsets = _lay_out(blanks, kinds, grid)
    start = _Start(blank)
    start.file_size = size
    with h5py.File(start, "r+") as file:
        for name, value in numbers.items():
            h5py.h5a.open(file.id, name.encode()).write(value)
        for name, dataset in datasets.items():
            opened = h5py.h5d.open(file.id, name.encode())
            h5py.h5a.open(opened, b"checksum").write(np.array(dataset.checksum, np.int64))
    return start.getvalue(), size, offsets


@lru_cache(maxsize=8)
def _lay_out(
    datasets: tuple[tuple[str, Dataset], ...], attributes: tuple[tuple[str, Any], ...], grid: Grid | None
) -> tuple[bytes, int, dict[str, int]]:
    """`attributes` are texts, or the types of numbers."""
    start, offsets = _Start(), {}
    # From the format of HDF5 1.8 on, attributes have checksums of their own.
    with h5py.File(start, "w", libver=("v108", "v108")) as file:
        file.attrs.update({name: kind if isinstance(kind, str) else np.zeros((), kind) for name, kind in attributes})
        file.attrs["format_version"] = FORMAT_VERSION
        for name, axis in zip("yzx", grid.axes if grid else (), strict=False):
            scale = file.create_dataset(name, data=axis.points, track_times=False)
            scale.make_scale(name)
            scale.attrs.update(kind=axis.kind, period=axis.period, checksum=np.int64(checksum(axis.points)))
        for name, (shape, dtype, _) in datasets:
            dataset = file.create_dataset(name, shape, dtype, fill_time="never", track_times=False)
            dataset.attrs["checksum"] = np.int64(0)
            if grid and shape == grid.shape:
                for dimension, axis_name in zip(dataset.dims, "yzx", strict=True):
                    dimension.attach_scale(file[axis_name])
        # HDF5 places a dataset when it is first written to. Doing that last keeps all metadata ahead of the data.
        file.flush()
        start.limit = start.file_size
        for name, (shape, _, _) in datasets:
            if all(shape):
                file[name][(0,) * len(shape)] = 0
                offsets[name] = file[name].id.get_offset()
    return start.getvalue(), max(start.file_size, len(start.getvalue())), offsets
