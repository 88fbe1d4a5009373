"""Statistics of the flow inside and around structures."""

import numpy as np
import pandas as pd

from hpcxai.flow.fluctuations import Fluctuations
from hpcxai.flow.statistics import fold
from hpcxai.grid import Grid
from hpcxai.structures.labelling import Regions
from hpcxai_kernels import runs

U_PLUS_EDGES = np.linspace(-14, 14, 113)
HALF_WINDOW = 12
"""Cells on each side of a structure's centre in a conditional average."""


def quadrant_of(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """1 to 4, with v away from the wall: 2 is an ejection and 4 a sweep."""
    fast, outward = (u > 0).view(np.uint8), (v > 0).view(np.uint8)
    return 3 - 2 * outward + (fast ^ outward)


def velocity_shares(regions: Regions, flow: Fluctuations, friction: float) -> dict[str, np.ndarray]:
    """Shares of each plane of a channel, with the halves folded.

    They are those in structures by bin of u⁺, (y, bin), and by quadrant, and the whole flow's by quadrant,
    (quadrant, y, 1, 1).
    """
    grid, total = flow.grid, flow.total_on_host[:2]
    mean, away = flow.mean.velocity[:2, :, 0, 0].astype(total.dtype), grid.away_from_wall.ravel().astype(total.dtype)
    speeds, inside, overall = runs.census(regions.first, regions.spans, total, mean, away, U_PLUS_EDGES * friction)
    # The kernel counts by whether u, and then v, is positive.
    by_quadrant = np.argsort(quadrant_of(np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1])))
    cells = total[0, 0].size
    return {
        "speed_histogram": fold(speeds[:, None] / cells, grid)[:, 0],
        "quadrants": fold(inside.T[by_quadrant, :, None, None] / cells, grid),
        "quadrants_of_flow": fold(overall.T[by_quadrant, :, None, None] / cells, grid),
    }


def window_sums(fields: np.ndarray, valid: np.ndarray | None, table: pd.DataFrame, grid: Grid) -> np.ndarray:
    """Sum a plane's fields (field, y, 1, x) in windows on the centres of the structures' boxes.

    Returns (positive or negative mean vorticity, field, y, x), with the count of valid vectors as a last field.
    """
    counted = np.ones(grid.shape) if valid is None else valid
    planes = np.concatenate([fields * counted, counted[None]])[:, :, 0]
    padded = np.pad(planes, [(0, 0), (HALF_WINDOW, HALF_WINDOW), (HALF_WINDOW, HALF_WINDOW)])
    size = 2 * HALF_WINDOW + 1
    sums = np.zeros((2, len(planes), size, size))
    for y, x, vorticity in zip(table["y_centre"], table["x_centre"], table["mean_vorticity"], strict=True):
        row, column = np.abs(grid.y.points - y).argmin(), np.abs(grid.x.points - x).argmin()
        sums[int(vorticity < 0)] += padded[:, row : row + size, column : column + size]
    return sums
