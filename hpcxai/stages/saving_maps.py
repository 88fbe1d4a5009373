"""Save a map that was computed on the stored grid where an `[own.NAME]` section reads it."""

import glob
from pathlib import Path
from typing import Any

import numpy as np

from hpcxai.device import to_host
from hpcxai.errors import UserError
from hpcxai.grid import Axis, Grid
from hpcxai.stages import state
from hpcxai.store.reader import read_arrays
from hpcxai.store.series import Series
from hpcxai.store.volumes.placement import placement_of
from hpcxai.store.writer import write_arrays
from hpcxai.study import Study


def save_map(study: Study, name: str, snapshot: int, values: Any) -> Path:
    """Those sections take the points and the numbers of an import's source files, so this undoes the import's."""
    folder = _folder(study, name)
    flow = state.require(state.flow(study), study, state.flow_stage(study))
    series = Series(study.snapshots_folder)
    if snapshot not in series.indices:
        raise UserError(f"{series.folder}: has no snapshot {snapshot}. Choose among the series' indices.")
    fields = _fields(to_host(values), series, study.own[name].kind == "masks")
    placement = placement_of(flow, series.grid.shape)
    inside = tuple(slice(along.added[0], along.added[0] + along.kept) for along in placement)
    fields = {key: np.pad(field[inside], [along.cut for along in placement]) for key, field in fields.items()}
    # Coordinates that rise name the axes, and tell the reader that none is reversed.
    points = Grid(*(Axis("open", np.arange(float(along.count))) for along in placement))
    numbers = {ours: int(theirs) for theirs, ours in flow.get("numbers", {}).items()}
    path = folder / f"map_{numbers.get(snapshot, snapshot):06d}.h5"
    if path.exists():  # Only a file of ours opens.
        read_arrays(path, f"save_map replaces only its own files. Move this one, or change own.{name}.path.")
    write_arrays(path, fields, grid=points)
    return path


def _folder(study: Study, name: str) -> Path:
    if name not in study.own:
        raise UserError(f'The study has no section [own.{name}]. Add it, with path = "{name}" as the maps\' folder.')
    section = study.own[name]
    if section.axes or section.variables or section.components or glob.has_magic(str(section.path)):
        raise UserError(
            f"own.{name} describes files that you write yourself. For save_map, give it only its kind and a folder as "
            "its path."
        )
    return section.path


def _fields(values: np.ndarray, series: Series, is_mask: bool) -> dict[str, np.ndarray]:
    shape, components = series.grid.shape, series.components
    if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
        raise UserError("A map must be an array of finite numbers. Of an Attribution, pass its .values.")
    if values.shape in (shape, (1, *shape)):
        return {"map": (values != 0 if is_mask else values).reshape(shape).astype(np.uint8 if is_mask else np.float32)}
    if is_mask or values.shape != (len(components), *shape):
        vector = f", or {(len(components), *shape)} with the components first" * (not is_mask)
        raise UserError(f"The map has shape {values.shape}, but this flow needs {shape} in (y, z, x) order{vector}.")
    return dict(zip(components, values.astype(np.float32), strict=True))
