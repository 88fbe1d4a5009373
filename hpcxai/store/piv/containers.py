"""Frames in HDF5, NetCDF and NumPy files."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from hpcxai.errors import UserError
from hpcxai.store.foreign.containers import Contents, list_classic_netcdf, list_hdf5, list_npz, map_npy
from hpcxai.store.foreign.variables import Variable
from hpcxai.store.piv.arrays import open_arrays
from hpcxai.store.piv.field import Source
from hpcxai.store.piv.settings import Layout


def _open(lister: Callable[[Path, ExitStack], Contents], path: Path, layout: Layout, stack: ExitStack) -> Source:
    contents = lister(path, stack)
    return open_arrays(contents.variables, contents.format, layout, str(path))


open_hdf5 = partial(_open, list_hdf5)
open_classic_netcdf = partial(_open, list_classic_netcdf)
open_npz = partial(_open, list_npz)


def open_npy(path: Path, layout: Layout, stack: ExitStack) -> Source:
    array, axes = map_npy(path), layout.axes or ""
    if array.dtype.names:
        parts = {name: array[name] for name in array.dtype.names}
    elif not axes and array.ndim == 2 and array.shape[1] == 4:
        parts = dict(zip("xyuv", array.T, strict=True))
    elif "c" in axes and len(axes) == array.ndim and 2 <= (size := array.shape[axes.index("c")]) <= 4:
        components = np.moveaxis(array, axes.index("c"), 0)
        parts = dict(zip("xyuv" if size == 4 else "uvw", components, strict=False))
        layout = layout.model_copy(update={"axes": axes.replace("c", "")})
    else:
        raise UserError(
            f"{path}: cannot tell what an array of shape {array.shape} holds. Set import.axes to "
            'the order of its axes, such as "tcyx". Along c lie (u, v), (u, v, w) or (x, y, u, v).'
        )
    return open_arrays({name: Variable.of(part) for name, part in parts.items()}, "NumPy", layout, str(path))
