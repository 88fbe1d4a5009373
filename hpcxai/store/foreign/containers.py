"""List the variables of HDF5, NetCDF and NumPy files, without reading them."""

import io
import os
import re
import shutil
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import h5py
import numpy as np

from hpcxai.errors import UserError
from hpcxai.limits import DEEPEST_NESTING
from hpcxai.store.foreign.variables import Key, Variable
from hpcxai.store.heaps import check_heaps

CHUNK_CACHE = 64 << 20
"""Bytes. A compressed chunk that spans many frames should be inflated only once."""
HEAP_REACH = 1 << 20
"""Bytes. Attributes are mostly written before the arrays or after them, and a whole file is too much to search."""

# Other numbered groups, such as cam1 and cam2 or run1 and run2, need not be a series in time.
_FRAME_GROUP = re.compile(
    r"((?:.*/)?(?:frame|field|snapshot|snap|step|timestep|time|t|b)?[ _-]?)([0-9]{1,18})(/.+)", re.I
)

_ATTRIBUTES = (
    *("units", "scale_factor", "add_offset", "_FillValue", "missing_value"),
    *("flag_values", "flag_meanings", "flag_meaning"),
)


class Contents(NamedTuple):
    format: str
    variables: dict[str, Variable]
    attributes: Mapping[str, Any]
    """Those of the file as a whole."""


def datasets(group: h5py.Group, above: tuple[h5py.Group, ...] = ()) -> Iterator[tuple[str, h5py.Dataset]]:
    """Every dataset below a group, except MATLAB's store of cell contents. Links back up are not followed."""
    if len(above := (*above, group)) > DEEPEST_NESTING:
        raise ValueError(f"its groups are nested over {DEEPEST_NESTING} deep")
    for name in group:
        item = None if not isinstance(name, str) or name.startswith("#") else group.get(name)
        if isinstance(item, h5py.Group) and item not in above:
            yield from ((f"{name}/{inner}", dataset) for inner, dataset in datasets(item, above))
        elif isinstance(item, h5py.Dataset) and item.shape is not None:
            yield name, item


def _reader(dataset: h5py.Dataset) -> Callable[[Key], Any]:
    """HDF5 reads the missing source of a virtual dataset as its fill value, without a word."""

    @cache
    def check_sources() -> None:
        path = Path(dataset.file.filename)
        for name in {source.file_name for source in dataset.virtual_sources()} - {"."}:
            # Where HDF5 looks: as it stands, beside the file, and there by its last part alone.
            if not any(place.is_file() for place in (Path(name), path.parent / name, path.parent / Path(name).name)):
                raise UserError(f"{path}: {dataset.name} takes its values from {name}, which is missing. Put it back.")

    def fetch(key: Key) -> Any:
        if dataset.is_virtual:
            check_sources()
        return dataset[key]

    return fetch


def enter_hdf5(path: Path, stack: ExitStack) -> h5py.File:
    check_heaps(path, HEAP_REACH)
    return stack.enter_context(h5py.File(path, "r", rdcc_nbytes=CHUNK_CACHE))


def list_hdf5(path: Path, stack: ExitStack) -> Contents:
    file = enter_hdf5(path, stack)
    variables = {
        name: Variable(
            dataset.shape,
            _reader(dataset),
            _attributes(dataset.attrs),
            tuple((axis[0].name or "") if len(axis) else axis.label for axis in dataset.dims),
        )
        for name, dataset in datasets(file)
        # NetCDF stores a dimension that has no coordinates as a dataset of zeros.
        if dataset.dtype.kind in "biuf" and "not a netCDF variable" not in str(dataset.attrs.get("NAME"))
    }
    format = "NetCDF" if "_NCProperties" in file.attrs else "HDF5"
    return Contents(format, _join_frame_groups(variables, path), file.attrs)


def _join_frame_groups(variables: dict[str, Variable], path: Path) -> dict[str, Variable]:
    """Turn frame_0/u, frame_1/u, ... into one variable frame_*/u, whose first axis is time."""
    joined: dict[str, Variable] = {}
    series: dict[tuple[str, str], dict[int, Variable]] = defaultdict(dict)
    numbers: dict[str, set[int]] = defaultdict(set)
    for name, variable in variables.items():
        if match := _FRAME_GROUP.fullmatch(name):
            series[match[1], match[3]][int(match[2])] = variable
            numbers[match[1]].add(int(match[2]))
        else:
            joined[name] = variable
    for group, found in numbers.items():
        joined[f"{group}*/frame"] = Variable.of(np.array(sorted(found)))
    for (group, name), members in series.items():
        joined[f"{group}*{name}"] = _across_groups(members, sorted(numbers[group]), f"{path}: {group}*{name}")
    return joined


def _across_groups(members: dict[int, Variable], numbers: list[int], where: str) -> Variable:
    first = members[min(members)]

    def member(position: int) -> Variable:
        one = members.get(number := numbers[position])
        if one is None or (one.shape, repr(one.attributes)) != (first.shape, repr(first.attributes)):
            raise UserError(
                f"{where} is absent from group {number}, or has another shape, unit or packing there. "
                "Export every frame alike."
            )
        return one

    return Variable.series(len(numbers), member, first)


class _Bounded(io.BufferedReader):
    """Python allocates all that a read asks for, and SciPy asks for whatever the header claims."""

    def read(self, size: int | None = -1) -> bytes:
        return super().read(size and min(size, os.fstat(self.fileno()).st_size))


def list_classic_netcdf(path: Path, stack: ExitStack) -> Contents:
    from scipy.io import netcdf_file

    file = stack.enter_context(netcdf_file(stack.enter_context(_Bounded(io.FileIO(path))), mmap=True))

    # Look the variable up each time: the file cannot close while anything refers to its map.
    def fetch(name: str, key: Key) -> np.ndarray:
        return np.array(file.variables[name].data[key])

    variables = {
        name: Variable(stored.shape, partial(fetch, name), _attributes(vars(stored)), stored.dimensions)
        for name, stored in file.variables.items()
        if stored.typecode() != "c"
    }
    return Contents("NetCDF", variables, file._attributes)


def list_npz(path: Path, stack: ExitStack) -> Contents:
    folder = stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))
    archive, variables = stack.enter_context(zipfile.ZipFile(path)), {}

    # A member is unpacked to disk and mapped when it is first read, because np.load would hold all frames in memory.
    @cache
    def unpacked(name: str) -> np.ndarray:
        if (size := archive.getinfo(name).file_size) > shutil.disk_usage(folder).free:
            raise UserError(
                f"{path}: {name} unpacks to {size / 2**30:.3g} GiB, for which {Path(folder).parent} has no room. "
                "Set TMPDIR to a larger folder, or save a file for each frame or snapshot."
            )
        return map_npy(archive.extract(name, folder))

    def fetch(name: str, key: Key) -> np.ndarray:
        return unpacked(name)[key]

    for name in (name for name in archive.namelist() if name.endswith(".npy") and not name.startswith("__MACOSX/")):
        with archive.open(name) as member:
            early = np.lib.format.read_magic(member) == (1, 0)
            shape, _, dtype = (np.lib.format.read_array_header_1_0 if early else np.lib.format.read_array_header_2_0)(
                member
            )
        if dtype.kind in "biuf":
            variables[name.removesuffix(".npy")] = Variable(shape, partial(fetch, name))
    return Contents("NumPy", variables, {})


def list_npy(path: Path, stack: ExitStack) -> Contents:
    """The one array, under the name `array`, or its named fields."""
    array = map_npy(path)
    parts = {name: array[name] for name in array.dtype.names or ()} or {"array": array}
    return Contents("NumPy", {name: Variable.of(part) for name, part in parts.items() if part.dtype.kind in "biuf"}, {})


def map_npy(path: Path | str) -> np.ndarray:
    """It refuses an array of objects, so nothing is unpickled."""
    return np.lib.format.open_memmap(path, mode="r")


def _attributes(stored: Any) -> dict[str, Any]:
    """The attributes that matter. NetCDF keeps a single number as an array."""
    values = {name: np.asarray(stored[name]) for name in _ATTRIBUTES if name in stored}
    return {name: value.item() if value.size == 1 else value for name, value in values.items()}
