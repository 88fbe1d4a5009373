"""A grid cut into tiles, and the players near each."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse
from torch import Tensor, nn

SMALLEST_EDGE = 4
MOST_TILES = 2**16
RADIUS = 3
"""In tiles, along each axis."""
DECAY = 0.2
"""Of a cell's expected effect, with each tile of distance."""


def block_sums(fields: Tensor, edge: int, axes: int) -> Tensor:
    """Sums over cubes of `edge` cells along the last `axes` axes. The last cube of an axis may be short."""
    for axis in range(-axes, 0):
        length = fields.shape[axis]
        if length > edge and length % edge:
            fields = nn.functional.pad(fields, [0, 0] * (-axis - 1) + [0, -length % edge])
        fields = fields.unflatten(axis, (-1, min(edge, length))).sum(axis)
    return fields


@dataclass(frozen=True)
class Tiles:
    shape: tuple[int, ...]
    periodic: tuple[bool, ...]
    edge: int
    """In cells."""
    cells: scipy.sparse.coo_array
    """(tile, player): how many of the player's cells lie in the tile."""

    @classmethod
    def of(cls, labels: np.ndarray, periodic: tuple[bool, ...]) -> Tiles:
        """The finest tiles over the last axes of `labels`, one for each entry of `periodic`."""
        grid, edge = labels.shape[-len(periodic) :], SMALLEST_EDGE
        while math.prod(shape := _shape(grid, edge)) > MOST_TILES:
            edge *= 2
        places = np.nonzero(labels)
        tiles = np.ravel_multi_index([place // edge for place in places[-len(grid) :]], shape)
        players = labels[places].astype(np.int64) - 1
        return cls(shape, periodic, edge, _counts(np.ones(len(tiles)), tiles, players, shape, int(labels.max())))

    def __len__(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def merged(self) -> Tiles:
        """Tiles of twice the edge, and so of twice the radius."""
        shape, cells = _shape(self.shape, 2), self.cells
        tiles = np.ravel_multi_index([place // 2 for place in np.unravel_index(cells.row, self.shape)], shape)
        counts = _counts(cells.data, tiles, cells.col, shape, cells.shape[1])
        return replace(self, shape=shape, edge=2 * self.edge, cells=counts)

    def nearby(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Each tile's `most` closest players, and their closeness over that of the first: both (tile, place).

        Closeness is Σ DECAY^distance over a player's cells within the radius, and 0 in a place that none fills.
        """
        closeness = self.cells.tocsr()
        for axis in range(len(self.shape)):
            closeness = self._spreading(axis) @ closeness
        entries = closeness.tocoo()
        order = np.lexsort((-entries.data, entries.row))
        tiles, players, values = entries.row[order], entries.col[order], entries.data[order]
        firsts = closeness.indptr[tiles]
        places = np.arange(len(tiles)) - firsts
        kept = places < most
        shape = len(self), int(places[kept].max(initial=0)) + 1
        nearest, scales = np.zeros(shape, np.int64), np.zeros(shape)
        nearest[tiles[kept], places[kept]] = players[kept]
        scales[tiles[kept], places[kept]] = (values / values[firsts])[kept]
        return nearest, scales

    def _spreading(self, axis: int) -> scipy.sparse.csr_array:
        """(tile, tile): DECAY^distance between tiles that differ along one axis only, by at most the radius."""
        length, tiles = self.shape[axis], np.arange(len(self))[:, None]
        steps = np.arange(-RADIUS, RADIUS + 1)
        if self.periodic[axis]:
            steps = steps[(-length < 2 * steps) & (2 * steps <= length)]  # The shorter way round, once.
        here = np.unravel_index(tiles.ravel(), self.shape)[axis][:, None]
        there = (here + steps) % length if self.periodic[axis] else here + steps
        others = tiles + (there - here) * math.prod(self.shape[axis + 1 :])
        rows, columns = np.nonzero((there >= 0) & (there < length))
        entries = DECAY ** np.abs(steps[columns]), (rows, others[rows, columns])
        return scipy.sparse.csr_array(entries, shape=(len(self), len(self)))


def _shape(grid: tuple[int, ...], edge: int) -> tuple[int, ...]:
    return tuple(-(-length // edge) for length in grid)


def _counts(
    cells: np.ndarray, tiles: np.ndarray, players: np.ndarray, shape: tuple[int, ...], count: int
) -> scipy.sparse.coo_array:
    return scipy.sparse.csr_array((cells, (tiles, players)), shape=(math.prod(shape), count)).tocoo()
