"""What a path holds: a stored series, or frames or volumes that are yet to be imported."""

from pathlib import Path

import h5py

from hpcxai.errors import UserError
from hpcxai.store.foreign.faults import OtherContent, naming
from hpcxai.store.piv import frames
from hpcxai.store.series import Series, snapshot_indices, snapshot_path
from hpcxai.store.volumes.summary import summarise


def _is_ours(path: Path) -> bool:
    with naming(path):
        if not (path.is_file() and h5py.is_hdf5(path)):
            return False
        with h5py.File(path) as file:
            return all(name in file.attrs for name in ("format_version", "time", "viscosity", "units", "origin"))


def describe(path: Path) -> list[str]:
    for folder in (path / "flow" / "snapshots", path, *[path.parent] * _is_ours(path)):
        indices = snapshot_indices(folder)
        if indices and _is_ours(snapshot_path(folder, indices[0])):
            return _describe_series(Series(folder))
    return [f"{path}:", *(f"  {line}" for line in _describe_foreign(path))]


def _describe_foreign(path: Path) -> list[str]:
    """Three axes may be a volume or a plane in time. Where the file leaves that open, planes come first."""
    try:
        volumes = summarise(path)
    except UserError as error:
        return _describe_frames(path, error)
    try:
        return volumes.lines if volumes.certain else frames.describe(path)
    except UserError as error:
        return [*volumes.lines, f"if these are PIV frames instead: {error}"]


def _describe_frames(path: Path, as_volumes: UserError) -> list[str]:
    """If they are no frames either, report the fault of the reader that found files of its kind."""
    try:
        return frames.describe(path)
    except OtherContent as error:
        raise (error if isinstance(as_volumes, OtherContent) else as_volumes) from None


def _describe_series(series: Series) -> list[str]:
    first, last = (series.attributes(index)["time"] for index in (series.indices[0], series.indices[-1]))
    axes = zip("yzx", series.grid.axes, strict=True)
    return [
        f"{series.folder}: hpcxai snapshots ({series.origin})",
        f"  {len(series)} snapshots, numbered {series.indices[0]} to "
        f"{series.indices[-1]}, from time {first:.6g} to {last:.6g}",
        f"  fields: {', '.join(series.names)}",
        *(f"  {name}: {len(axis)} points, {axis.kind}, length {axis.length:.6g}" for name, axis in axes),
        f"  units: {series.units}; viscosity {series.viscosity:.6g}",
    ]
