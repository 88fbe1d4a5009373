"""Connected regions of a mask."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hpcxai.device import to_host
from hpcxai.errors import UserError
from hpcxai.limits import MOST_CELLS
from hpcxai_kernels import runs, union_find


def as_3d(array: np.ndarray, periodic: Sequence[bool] | bool) -> tuple[np.ndarray, tuple[bool, bool, bool]]:
    """An array of one to three axes as the kernels take it, and whether each of its axes wraps."""
    if not 1 <= array.ndim <= 3 or array.size > MOST_CELLS:
        raise UserError(f"Labelling takes one to three axes and under 2³¹ cells, not shape {array.shape}.")
    if np.ndim(periodic) and np.shape(periodic) != (array.ndim,):
        raise UserError(f"periodic={periodic} needs one entry for each axis of shape {array.shape}.")
    y, z, x = [False] * (3 - array.ndim) + np.broadcast_to(np.asarray(periodic, bool), array.ndim).tolist()
    return np.ascontiguousarray(array).reshape((1,) * (3 - array.ndim) + array.shape), (y, z, x)


@dataclass(frozen=True)
class Regions:
    """Labelled cells of a (y, z, x) array, as runs along x. Work on them costs nothing where there is no label."""

    shape: tuple[int, ...]
    first: np.ndarray
    """The first run of each row (y, z), and then the number of runs."""
    spans: np.ndarray
    """The x where each run starts and stops."""
    labels: np.ndarray
    """Of each run."""
    count: int
    """The highest label."""

    @classmethod
    def of_mask(cls, mask: np.ndarray, periodic: Sequence[bool] | bool) -> Regions:
        """The connected regions, as `label` numbers them."""
        cells, wraps = as_3d(mask, periodic)
        ny, nz, nx = cells.shape
        first, spans = runs.of_bits(np.packbits(cells.reshape(ny * nz, nx), axis=1, bitorder="little"))
        return cls(cells.shape, first, spans, *union_find.connect(first, spans, cells.shape, wraps))

    @classmethod
    def of_labels(cls, labels: np.ndarray) -> Regions:
        """The cells whose label is positive."""
        rows = np.ascontiguousarray(labels, np.int32).reshape(-1, labels.shape[-1])
        first, spans, numbers = runs.of_labels(rows)
        return cls(labels.shape, first, spans, numbers, int(numbers.max(initial=0)))

    def renumbered(self, numbers: np.ndarray) -> Regions:
        """With `numbers[label − 1]` for each label, to paint."""
        return replace(self, labels=numbers.astype(np.int32)[self.labels - 1])

    def paint(self, onto: np.ndarray | None = None) -> np.ndarray:
        """Write the labels into an int32 array, by default of zeros."""
        onto = np.zeros(self.shape, np.int32) if onto is None else onto
        runs.paint(self.first, self.spans, self.labels, onto.reshape(len(self.first) - 1, self.shape[2]))
        return onto

    def volumes(self, cell_volumes: np.ndarray | float = 1.0) -> np.ndarray:
        """Of each region. `cell_volumes` broadcast to the array."""
        return runs.volumes(self.first, self.spans, self.labels, self.count, self._spread(cell_volumes, np.float64))

    def integrals(self, field: np.ndarray, weights: np.ndarray, about: np.ndarray | float = 0.0) -> np.ndarray:
        """Σ weights × (field − about) over each region. `about` is the same along x; all three broadcast."""
        real = np.float32 if field.dtype == np.float32 else np.float64
        arrays = self._spread(field, real), self._spread(about, real), self._spread(weights, np.float64)
        return runs.integrals(self.first, self.spans, self.labels, self.count, *arrays)

    def profiles(self, cell_volumes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each region's volume at each y, at each z and at each x: (region, point)."""
        return runs.profiles(self.first, self.spans, self.labels, self.count, self._spread(cell_volumes, np.float64))

    def _spread(self, values: np.ndarray | float, dtype: type) -> np.ndarray:
        return np.broadcast_to(np.asarray(values, dtype), self.shape)


def label(mask: Any, periodic: Sequence[bool] | bool = False) -> tuple[np.ndarray, int]:
    """Label the regions of a mask of one to three axes that share a face, wrapping the `periodic` axes.

    Returns int32 labels, 0 outside and numbered from 1 in the order of their first cells, and their count.

    The labels have the mask's shape.
    """
    mask = to_host(mask).astype(bool, copy=False)
    regions = Regions.of_mask(mask, periodic)
    return regions.paint().reshape(mask.shape), regions.count
