"""One NetCDF-4 file with all snapshots, laid out first and then filled a field at a time, by any rank."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import h5netcdf
import h5py
import numpy as np
import xarray as xr

from hpcxai.store import files

METADATA_BYTES = 2**20


@dataclass(frozen=True)
class Netcdf:
    """It keeps a temporary name until `finish`."""

    path: Path
    places: Mapping[str, tuple[int, np.dtype]]
    """Where each variable starts in the file, and its type."""

    @classmethod
    def lay_out(cls, path: Path, dataset: xr.Dataset) -> "Netcdf":
        """Write all but the values of the dataset's variables, which stay unread, and reserve the space for those."""
        partial, places = files.partial_path(path), {}
        with files.writing(path):
            path.parent.mkdir(exist_ok=True)
            _reserve(partial, dataset.nbytes + METADATA_BYTES)  # A trial: HDF5 cannot recover from a full disk.
            with h5netcdf.File(partial, "w") as file:
                file.dimensions = dict(dataset.sizes)
                file.attrs.update(dataset.attrs)
                for name, coordinate in dataset.coords.items():
                    file.create_variable(name, coordinate.dims, data=coordinate.values).attrs.update(coordinate.attrs)
                for name, field in dataset.items():
                    variable = file.create_variable(name, field.dims, field.dtype, fill_time="never")
                    variable.attrs.update(field.attrs | {"coordinates": "snapshot"})
            with h5py.File(partial, "r+") as file:
                for name, field in dataset.items():
                    file[name][(0,) * field.ndim] = 0  # HDF5 places a dataset when it is first written to.
                    places[str(name)] = file[name].id.get_offset(), field.dtype
            _reserve(partial, partial.stat().st_size)
        return cls(path, places)

    def write(self, position: int, arrays: Mapping[str, np.ndarray]) -> None:
        """Fields (y, z, x) at one place along time. The file is closed again, so that NFS passes it to other hosts."""
        try:
            with files.partial_path(self.path).open("r+b") as file:
                for name, values in arrays.items():
                    start, dtype = self.places[name]
                    file.seek(start + position * values.size * dtype.itemsize)
                    file.write(np.ascontiguousarray(values, dtype).data)
        except OSError as error:
            raise files.write_error(self.path, error) from error

    def finish(self) -> None:
        with files.writing(self.path):
            files.commit(self.path)


def _reserve(path: Path, size: int) -> None:
    if hasattr(os, "posix_fallocate"):  # Not on macOS.
        with path.open("r+b" if path.exists() else "wb") as file:
            os.posix_fallocate(file.fileno(), 0, size)
