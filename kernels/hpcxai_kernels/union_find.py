"""Connected components of face neighbours in a 3D array, with any of the axes periodic."""

import numpy as np
from numba import njit

from hpcxai_kernels.simd import prefetch

compiled = njit(cache=True, nogil=True, error_model="numpy")

CELLS_AHEAD = 12
"""How far down its list of cells the sweep asks for their neighbours' memory."""


@compiled
def _find(parent: np.ndarray, node: int) -> int:
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@compiled
def _union(parent: np.ndarray, first: int, second: int) -> None:
    """The older root wins, so a parent never has a higher number than its child."""
    first, second = _find(parent, first), _find(parent, second)
    parent[max(first, second)] = min(first, second)


@compiled
def _join_rows(parent: np.ndarray, first: np.ndarray, runs: np.ndarray, row: int, other: int) -> None:
    a, b = first[row], first[other]
    while a < first[row + 1] and b < first[other + 1]:
        if runs[a, 0] < runs[b, 1] and runs[b, 0] < runs[a, 1]:
            _union(parent, a, b)
        ends_first = runs[a, 1] < runs[b, 1]
        a += ends_first
        b += not ends_first


@compiled
def connect(
    first: np.ndarray, runs: np.ndarray, shape: tuple[int, int, int], periodic: tuple[bool, bool, bool]
) -> tuple[np.ndarray, int]:
    """Each run's component, numbered from 1 in the order of their first cells, and the count."""
    ny, nz, nx = shape
    parent = np.arange(len(runs), dtype=np.int32)
    for row in range(ny * nz):
        y, z = divmod(row, nz)
        start, last = first[row], first[row + 1] - 1
        if periodic[2] and start < last and runs[start, 0] == 0 and runs[last, 1] == nx:
            _union(parent, start, last)
        if z > 0 or periodic[1]:
            _join_rows(parent, first, runs, row, y * nz + (z - 1) % nz)
        if y > 0 or periodic[0]:
            _join_rows(parent, first, runs, row, (y - 1) % ny * nz + z)
    count = 0
    for run in range(len(runs)):
        # From here on, a run's entry is its label. Its parent's already is.
        count += parent[run] == run
        parent[run] = count if parent[run] == run else parent[parent[run]]
    return parent, count


@compiled
def _levels(values: np.ndarray, thresholds: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Fill in how many thresholds each value exceeds, and return how many cells have each level."""
    counts = np.zeros((4, len(thresholds) + 1), np.int64)  # Neighbours have one level, and would wait for its count.
    found = np.empty(1024, np.int32)
    for start in range(0, len(values), 1024):
        block = values[start : start + 1024]
        if len(thresholds) <= 256:  # Comparing with all of them vectorises, and a search does not.
            found[:] = 0
            for threshold in thresholds:
                for i in range(len(block)):
                    found[i] += np.int32(block[i] > threshold)
        else:
            for i in range(len(block)):
                found[i] = np.searchsorted(thresholds, block[i]) if block[i] > thresholds[0] else 0
        stored = levels[start : start + 1024]
        for i in range(len(block)):
            stored[i] = found[i]
            counts[i & 3, np.uint32(found[i])] += 1
    return counts.sum(axis=0)


@compiled
def _sort(levels: np.ndarray, starts: np.ndarray, order: np.ndarray) -> None:
    place = starts.astype(np.uint32)
    for cell in range(len(levels)):
        level = levels[cell]
        order[place[level]] = cell
        place[level] += level > 0  # Those below all thresholds share the first place.


@compiled
def _neighbour_rows(index: int, count: int, stride: int, periodic: bool) -> tuple[int, int]:
    """Steps to the cells before and after along an axis. Zero, to the cell itself, where there is none."""
    around = (count - 1) * stride if periodic else 0
    return -stride if index > 0 else around, stride if index < count - 1 else -around


def sweep(
    field: np.ndarray,
    thresholds: np.ndarray,
    periodic: tuple[bool, bool, bool],
    volumes: np.ndarray,
    smallest: float,
) -> np.ndarray:
    """Count, largest volume and total volume of the components of field > each ascending threshold.

    One forest grows from the highest threshold down, so each cell is visited once. Components of less than
    the `smallest` volume are left out. Returns (3, threshold).
    """
    # numpy asks for huge pages, and Numba's own arrays do not.
    levels = np.empty(field.size, np.uint16)
    counts = _levels(field.reshape(-1), thresholds, levels)
    starts = np.cumsum([0, 1, *counts[1:]])
    order = np.empty(starts[-1], np.uint32)
    _sort(levels, starts, order)
    del levels
    return _grow(order, starts, np.zeros(field.size, np.uint32), periodic, volumes, smallest)


@compiled
def _grow(
    order: np.ndarray,
    starts: np.ndarray,
    node_of: np.ndarray,
    periodic: tuple[bool, bool, bool],
    volumes: np.ndarray,
    smallest: float,
) -> np.ndarray:
    """`node_of` is 0 where a cell is not yet above the threshold."""
    ny, nz, nx = volumes.shape
    # Only a cell without an earlier neighbour starts a node, which two cells side by side cannot both be.
    parent = np.empty(len(node_of) // 2 + 2, np.uint32)
    volume = np.empty(len(parent))
    parent[0], nodes = 0, 1
    result = np.zeros((3, len(starts) - 2))
    for level in range(len(starts) - 2, 0, -1):
        plane_end = y = below = above = 0
        for place in range(starts[level], starts[level + 1]):
            cell = int(np.int64(order[np.uint64(place)]))
            coming = np.int64(order[np.uint64(min(place + CELLS_AHEAD, len(order) - 1))])
            for step in (nx, nz * nx, -nz * nx):
                prefetch(node_of, coming + step)
            if cell >= plane_end:
                y = cell // (nz * nx)
                plane_end = (y + 1) * nz * nx
                below, above = _neighbour_rows(y, ny, nz * nx, periodic[0])
            # A division takes less time than a branch at each new row, which cannot be predicted.
            in_plane = cell - y * nz * nx
            z = int(np.int64(np.uint32(in_plane) // np.uint32(nx)))
            x = in_plane - z * nx
            behind, ahead = _neighbour_rows(z, nz, nx, periodic[1])
            left, right = _neighbour_rows(x, nx, 1, periodic[2])
            near = (
                parent[node_of[np.uint64(cell + left)]],
                parent[node_of[np.uint64(cell + right)]],
                parent[node_of[np.uint64(cell + behind)]],
                parent[node_of[np.uint64(cell + ahead)]],
                parent[node_of[np.uint64(cell + below)]],
                parent[node_of[np.uint64(cell + above)]],
            )
            node = max(near)
            differs = False
            for i in range(6):
                differs |= (near[i] != 0) & (near[i] != node)
            if differs:
                for other in near:
                    if other:
                        _union(parent, node, other)
                node = _flatten(parent, node_of, cell, (left, right, behind, ahead, below, above), node)
            if node == 0:
                node = np.uint32(nodes)
                parent[node], volume[node] = node, 0.0
                nodes += 1
            node_of[np.uint64(cell)] = node
            volume[node] += volumes[np.uint64(y), np.uint64(z), np.uint64(x)]
        result[:, level - 1] = _tally(parent[:nodes], volume, smallest)
    return result


@compiled
def _flatten(parent: np.ndarray, node_of: np.ndarray, cell: int, steps: tuple[int, ...], node: int) -> np.uint32:
    """Point the neighbours' nodes straight at their root, so that the next cell beside them finds no difference."""
    root = np.uint32(_find(parent, node))
    for step in steps:
        parent[node_of[np.uint64(cell + step)]] = root
    parent[0] = 0
    return root


@compiled
def _tally(parent: np.ndarray, volume: np.ndarray, smallest: float) -> tuple[float, float, float]:
    """Point every node at its root and move its volume there; then count the roots that are large enough."""
    for node in range(1, len(parent)):
        root = parent[node] = parent[parent[node]]
        moved, volume[node] = volume[node], 0.0
        volume[root] += moved
    count = largest = total = 0.0
    for node in range(1, len(parent)):
        if parent[node] == node and volume[node] >= smallest:
            count, largest, total = count + 1, max(largest, volume[node]), total + volume[node]
    return count, largest, total
