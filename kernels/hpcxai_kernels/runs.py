"""Regions of a 3D array as runs of cells along its last axis, and sums over them.

`first` has the first run of each row and then their number, `spans` each run's start and stop, and `labels` each
run's region, from 1 to `count`.
"""

import numpy as np
from numba import njit

compiled = njit(cache=True, nogil=True, error_model="numpy")

_SET_BITS = np.array([byte.bit_count() for byte in range(256)], np.uint8)
_PLACES = np.array([sorted(range(8), key=lambda bit: not byte >> bit & 1) for byte in range(256)], np.uint8)
"""For each byte, the places of its set bits and then of the others."""


@compiled
def of_bits(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`first` and `spans` of the set bits in rows of bytes, lowest bit first."""
    first = np.zeros(len(rows) + 1, np.int64)
    for row in range(len(rows)):
        count = before = 0
        for i in range(rows.shape[1]):
            byte = int(np.int64(rows[row, i]))
            count += _SET_BITS[byte & ~(byte << 1 | before) & 255]
            before = byte >> 7
        first[row + 1] = first[row] + count
    edges = np.empty(2 * first[-1] + 8, np.int32)
    for row in range(len(rows)):
        count, before = 2 * first[row], 0
        if first[row + 1] > first[row]:
            for i in range(rows.shape[1]):
                byte = int(np.int64(rows[row, i]))
                changes = (byte ^ (byte << 1 | before)) & 255
                for bit in range(8):  # Writing all eight needs no branch. The next edges overwrite the spare ones.
                    edges[np.uint64(count + bit)] = 8 * i + _PLACES[changes, bit]
                count, before = count + _SET_BITS[changes], byte >> 7
            edges[count] = 8 * rows.shape[1]
    return first, edges[:-8].reshape(-1, 2)


@compiled
def of_labels(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`first`, `spans` and `labels` of the positive labels in the rows."""
    first, nx = np.zeros(len(rows) + 1, np.int64), rows.shape[1]
    for row in range(len(rows)):
        cells = rows[row]
        count = np.int32(cells[0] > 0)
        for x in range(nx - 1):
            count += (cells[x + 1] > 0) & (cells[x + 1] != cells[x])
        first[row + 1] = first[row] + count
    spans, labels = np.empty((first[-1], 2), np.int32), np.empty(first[-1], np.int32)
    for row in range(len(rows)):
        cells, x = rows[row], 0
        for run in range(first[row], first[row + 1]):
            while cells[np.uint64(x)] <= 0:
                x += 1
            start, label = x, cells[x]
            while x < nx and cells[np.uint64(x)] == label:
                x += 1
            spans[run, 0], spans[run, 1], labels[run] = start, x, label
    return first, spans, labels


@compiled
def paint(first: np.ndarray, spans: np.ndarray, labels: np.ndarray, rows: np.ndarray) -> None:
    for row in range(len(rows)):
        for run in range(first[row], first[row + 1]):
            label = labels[run]
            for x in range(spans[run, 0], spans[run, 1]):
                rows[row, np.uint32(x)] = label


@compiled
def volumes(first: np.ndarray, spans: np.ndarray, labels: np.ndarray, count: int, cells: np.ndarray) -> np.ndarray:
    """Each region's sum of `cells`, which costs nothing for each cell if they are broadcast along the rows."""
    sums = np.zeros(count)
    for row in range(len(first) - 1):
        y, z = divmod(row, cells.shape[1])
        for run in range(first[row], first[row + 1]):
            start, stop = spans[run, 0], spans[run, 1]
            if cells.strides[2]:
                for x in range(start, stop):
                    sums[labels[run] - 1] += cells[y, z, x]
            else:
                sums[labels[run] - 1] += (stop - start) * cells[y, z, 0]
    return sums


@compiled
def integrals(
    first: np.ndarray,
    spans: np.ndarray,
    labels: np.ndarray,
    count: int,
    field: np.ndarray,
    about: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """Each region's sum of weights × (field − about)."""
    sums = np.zeros(count)
    for row in range(len(first) - 1):
        y, z = divmod(row, field.shape[1])
        values, offset, scales = field[y, z], about[y, z, 0], weights[y, z]
        for run in range(first[row], first[row + 1]):
            total = 0.0
            for x in range(spans[run, 0], spans[run, 1]):
                total += scales[np.uint32(x)] * (values[np.uint32(x)] - offset)
            sums[labels[run] - 1] += total
    return sums


@compiled
def profiles(
    first: np.ndarray, spans: np.ndarray, labels: np.ndarray, count: int, cells: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each region's sum of `cells` at each point of each axis."""
    ny, nz, nx = cells.shape
    in_y, in_z, in_x = np.zeros((count, ny)), np.zeros((count, nz)), np.zeros((count, nx))
    for row in range(len(first) - 1):
        y, z = divmod(row, nz)
        values = cells[y, z]
        for run in range(first[row], first[row + 1]):
            region, total = np.uint32(labels[run] - 1), 0.0
            for x in range(spans[run, 0], spans[run, 1]):
                in_x[region, np.uint32(x)] += values[np.uint32(x)]
                total += values[np.uint32(x)]
            in_y[region, y] += total
            in_z[region, z] += total
    return in_y, in_z, in_x


@compiled
def census(
    first: np.ndarray, spans: np.ndarray, velocity: np.ndarray, mean: np.ndarray, sign: np.ndarray, edges: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Count cells at each y, with u = velocity[0] − mean[0] and v = sign × (velocity[1] − mean[1]).

    Returns those of the runs in each bin of u between `edges`, which are evenly spaced with 0 in the middle; those
    of the runs by 2 (u > 0) + (v > 0); and all cells by that.
    """
    _, ny, nz, nx = velocity.shape
    bins = len(edges) - 1
    per_unit = bins / (edges[-1] - edges[0])
    speeds, inside, overall = np.zeros((ny, bins), np.int64), np.zeros((ny, 4), np.int64), np.zeros((ny, 4), np.int64)
    for row in range(ny * nz):
        y, z = divmod(row, nz)
        us, vs, mean_u, mean_v, away = velocity[0, y, z], velocity[1, y, z], mean[0, y], mean[1, y], sign[y]
        fast = outward = both = 0
        for x in range(nx):
            is_fast, is_outward = us[x] > mean_u, away * (vs[x] - mean_v) > 0
            fast, outward, both = fast + is_fast, outward + is_outward, both + (is_fast & is_outward)
        for kind, count in enumerate((nx - fast - outward + both, outward - both, fast - both, both)):
            overall[y, kind] += count
        for run in range(first[row], first[row + 1]):
            for x in range(spans[run, 0], spans[run, 1]):
                u, v = us[np.uint32(x)] - mean_u, away * (vs[np.uint32(x)] - mean_v)
                inside[y, np.uint32(2 * (u > 0) + (v > 0))] += 1
                place = np.floor(u * per_unit) + bins // 2
                if 0 <= place < bins:
                    speeds[y, np.uint32(place)] += 1
    return speeds, inside, overall
