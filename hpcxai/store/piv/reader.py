"""Open a PIV file of any format."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from hpcxai.errors import UserError
from hpcxai.settings import validate
from hpcxai.store.foreign.faults import naming, signature
from hpcxai.store.piv.containers import open_classic_netcdf, open_hdf5, open_npy, open_npz
from hpcxai.store.piv.field import PlaneField, Source
from hpcxai.store.piv.matlab import open_matlab
from hpcxai.store.piv.settings import Layout
from hpcxai.store.piv.table import open_table
from hpcxai.store.piv.vc7 import open_vc7

SUFFIXES: dict[str, Callable[[Path, Layout, ExitStack], Source]] = {
    **dict.fromkeys((".txt", ".dat", ".csv", ".tsv", ".tab", ".vec", ".v3d", ".asc", ".tec"), open_table),
    **dict.fromkeys((".h5", ".hdf", ".hdf5", ".nc", ".nc4", ".cdf"), open_hdf5),
    ".mat": open_matlab,
    ".npy": open_npy,
    ".npz": open_npz,
    ".vc7": open_vc7,
}
_SIGNATURES = {b"CDF\x01": open_classic_netcdf, b"CDF\x02": open_classic_netcdf, b"\x89HDF": open_hdf5}


def read_field(path: str | Path, frame: int = 0, **layout: Any) -> PlaneField:
    """Read one frame of a PIV export, with values and units as stored.

    `frame` counts from 0 in a file that holds many. For a file that does not explain itself, the keywords
    `variables`, `axes`, `good_flags` and `zeros_invalid` are those of a study's `[import]` section.

    The result's `x` (nx,) and `y` (ny,) ascend, and its `u`, `v` and `valid` are (ny, nx).
    """
    with ExitStack() as stack:
        source = open_source(Path(path).expanduser(), validate(Layout, layout, str(path)), stack)
        if not -source.count <= frame < source.count:
            raise UserError(f"{path}: there is no frame {frame}. Choose from 0 to {source.count - 1}.")
        return source.read(frame % source.count)


def open_source(path: Path, layout: Layout, stack: ExitStack) -> Source:
    """Open one file, which stays open until the stack closes."""
    opener = _SIGNATURES.get(signature(path)) or SUFFIXES.get(path.suffix.lower(), open_table)
    with naming(path):
        source = opener(path, layout, stack)
    return replace(source, read=naming(path)(source.read))
