"""Named fields as an xarray Dataset, which reads a snapshot only when its values are asked for."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from hpcxai.grid import Grid
from hpcxai.store.named import LENGTH, TIME, NamedField, units_of

DIMENSIONS = ("time", "y", "z", "x")


class _InTime(BackendArray):
    """(time, y, z, x). Where a snapshot lacks the field it is NaN, so such labels are floats."""

    def __init__(self, field: NamedField, snapshots: Sequence[int], grid: Grid) -> None:
        self.field, self.snapshots = field, np.array(snapshots)
        self.shape = (len(snapshots), *grid.shape)
        self.dtype = field.dtype if set(snapshots) <= field.snapshots else np.dtype(np.float32)

    def __getitem__(self, key: Any) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def _read(self, key: tuple) -> np.ndarray:
        snapshots, *places = (np.asarray(np.arange(size)[part]) for size, part in zip(self.shape, key, strict=True))
        values = np.empty((snapshots.size, *(each.size for each in places)), self.dtype)
        whole = all(isinstance(part, slice) for part in key[1:])
        inside = key[1:] if whole else np.ix_(*(each.ravel() for each in places))
        for row, index in zip(values, self.snapshots[snapshots.ravel()].tolist(), strict=True):
            row[...] = self.field.read(index)[inside] if index in self.field.snapshots else np.nan
        return values.reshape([size for each in (snapshots, *places) for size in each.shape])


def coordinates(grid: Grid) -> dict[str, xr.Variable]:
    """Each axis, with its kind and, if it has one, its period."""
    return {
        name: xr.Variable(
            name,
            axis.points,
            {"units": units_of(grid, LENGTH), "kind": axis.kind} | ({"period": axis.period} if axis.period else {}),
        )
        for name, axis in zip("yzx", grid.axes, strict=True)
    }


def dataset(
    fields: Sequence[NamedField], grid: Grid, times: Mapping[int, float], attributes: Mapping[str, Any]
) -> xr.Dataset:
    """`times` are by the numbers of the snapshots. Either coordinate selects: `.sel(snapshot=13)`."""
    snapshots = list(times)
    variables = {
        field.name: xr.Variable(
            DIMENSIONS, indexing.LazilyIndexedArray(_InTime(field, snapshots, grid)), dict(field.attributes)
        )
        for field in fields
    }
    in_time = {
        "time": xr.Variable("time", list(times.values()), {"units": units_of(grid, TIME)}),
        "snapshot": xr.Variable("time", snapshots),
    }
    return xr.Dataset(variables, in_time | coordinates(grid), dict(attributes)).set_xindex("snapshot")
