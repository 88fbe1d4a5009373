"""Find and fill the bad vectors of a measured plane. Velocity is (2, ny, nx), and flags are (ny, nx)."""

import numpy as np
from numba import njit

GOOD, INVALID, OUTLIER = 0, 1, 2

PASSES = 3
"""Outliers in a cluster shield each other, so the test is repeated beside those that it found."""

NEIGHBOURS = ((-1, -1), (-1, 0), (-1, 1), (0, -1), (0, 1), (1, -1), (1, 0), (1, 1))


@njit(cache=True, nogil=True)
def flag_outliers(velocity: np.ndarray, flags: np.ndarray, threshold: float, noise: float) -> None:
    """The normalised median test of Westerweel and Scarano, Exp. Fluids 39 (2005) 1096.

    For each component r = |u - median(u_n)| / (median|u_n - median(u_n)| + noise), over the good neighbours
    n. A vector whose r has a norm above the threshold is flagged in place.
    """
    ny, nx = flags.shape
    good = np.zeros((ny + 4, nx + 4), np.bool_)  # with a margin of two, so that no index needs a check
    due = np.ones((ny + 2, nx + 2), np.bool_)
    around = np.empty((2, 8))
    for _ in range(PASSES):
        good[2:-2, 2:-2] = flags == GOOD
        tested, due = due, np.zeros_like(due)
        for j in range(ny):
            for i in range(nx):
                if not (tested[j + 1, i + 1] and good[j + 2, i + 2]):
                    continue
                count, farthest = 0, 0.0
                for dj, di in NEIGHBOURS:
                    if not good[j + 2 + dj, i + 2 + di]:
                        continue
                    # At an edge the neighbours lie to one side, and plain shear would pass for an outlier.
                    # So a neighbour that has no opposite is extrapolated to the centre.
                    lone = not good[j + 2 - dj, i + 2 - di] and good[j + 2 + 2 * dj, i + 2 + 2 * di]
                    for c in range(2):
                        value = velocity[c, j + dj, i + di]
                        around[c, count] = 2 * value - velocity[c, j + 2 * dj, i + 2 * di] if lone else value
                        farthest = max(farthest, abs(around[c, count] - velocity[c, j, i]))
                    count += 1
                # Most vectors are so near all their neighbours that no median is needed.
                if count < 3 or 2 * farthest**2 <= (threshold * noise) ** 2:
                    continue
                residual = 0.0
                for c in range(2):
                    median = _median(around[c], count)
                    for n in range(count):
                        around[c, n] = abs(around[c, n] - median)
                    residual += ((velocity[c, j, i] - median) / (_median(around[c], count) + noise)) ** 2
                if residual > threshold**2:
                    flags[j, i] = OUTLIER
                    due[j : j + 3, i : i + 3] = True


@njit(cache=True, nogil=True)
def fill_flagged(velocity: np.ndarray, flags: np.ndarray) -> None:
    """Give each flagged vector the mean of its known neighbours, closing holes ring by ring from the rim."""
    ny, nx = flags.shape
    ring = np.where(flags == GOOD, 0, ny * nx)  # the distance from a good vector, once it is known
    queue = [(j, i) for j in range(ny) for i in range(nx) if flags[j, i] == GOOD]
    head = 0
    while head < len(queue):
        j, i = queue[head]
        head += 1
        u, v, count = 0.0, 0.0, 0
        for row in range(max(j - 1, 0), min(j + 2, ny)):
            for column in range(max(i - 1, 0), min(i + 2, nx)):
                if ring[row, column] < ring[j, i]:
                    u, v, count = u + velocity[0, row, column], v + velocity[1, row, column], count + 1
                elif ring[row, column] == ny * nx:
                    ring[row, column] = ring[j, i] + 1
                    queue.append((row, column))
        if count:
            velocity[0, j, i], velocity[1, j, i] = u / count, v / count


@njit(cache=True, nogil=True, inline="always")
def _median(values: np.ndarray, count: int) -> float:
    """The median of the first values, which are sorted in place. np.median would allocate."""
    for last in range(1, count):
        for n in range(last, 0, -1):
            values[n - 1], values[n] = min(values[n - 1], values[n]), max(values[n - 1], values[n])
    return 0.5 * (values[(count - 1) // 2] + values[count // 2])
