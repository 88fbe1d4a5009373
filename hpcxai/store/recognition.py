"""Open the later files of a series without HDF5, if their headers fit the template of an earlier one."""

import fcntl
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from hpcxai.grid import Grid
from hpcxai.store.files import FORMAT_VERSION
from hpcxai.store.header import Dataset
from hpcxai.store.template import Template


class Values(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    checksum: int
    offset: int | None
    """None where only HDF5 can read them, as after another program has compressed the file."""


class Recognised(dict[str, Values]):
    """A file that fits a template: its datasets but the coordinates, and `attrs`, as h5py would give them."""

    attrs: dict[str, Any]
    descriptor: int
    grid: Grid | None


def template_of(
    descriptor: int, stored: Mapping[str, Values], attributes: Mapping[str, Any], grid: Grid | None
) -> Template | None:
    """The one that the writer would have made this file from."""
    in_file_order = sorted(stored.items(), key=lambda item: item[1].offset or 0)
    datasets = {name: Dataset(values.shape, values.dtype, 0) for name, values in in_file_order}
    # The version has another place in the header if it was copied with a snapshot's attributes.
    for given in ({name: value for name, value in attributes.items() if name != "format_version"}, attributes):
        if recognise(descriptor, template := Template(datasets, given, grid)):
            return template
    return None


def recognise(descriptor: int, template: Template) -> Recognised | None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)  # As HDF5 does, so that nobody is writing.
    except BlockingIOError:
        return None
    except OSError:  # This file system has no locks.
        pass
    if not (parsed := template.parse(os.pread(descriptor, len(template), 0))):
        return None
    attributes, checksums = parsed
    file = Recognised(
        (name, Values(shape, dtype, checksums[name], template.offsets.get(name)))
        for name, (shape, dtype, _) in sorted(template.datasets.items())  # In h5py's order.
    )
    file.attrs = dict(sorted({"format_version": np.int64(FORMAT_VERSION), **attributes}.items()))
    file.descriptor, file.grid = descriptor, template.grid
    return file
