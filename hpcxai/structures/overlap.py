"""How much of the flow sets of structures fill, alone and together."""

import math
from collections.abc import Mapping
from functools import reduce
from itertools import combinations

import numpy as np

from hpcxai.flow.statistics import fold
from hpcxai.grid import Grid

AND = " & "


def intersections(names: list[str]) -> list[tuple[str, ...]]:
    """Every set, pair and triple."""
    return [group for size in (1, 2, 3) for group in combinations(names, size)]


def occupancy(masks: Mapping[str, np.ndarray], grid: Grid) -> np.ndarray:
    """The share of the periodic axes that each of the `intersections` fills, with the halves folded."""
    # Nine sets have 129 intersections, so count bits, not cells.
    bits = {name: np.packbits(mask.reshape(*grid.cell_volumes.shape, -1), axis=-1) for name, mask in masks.items()}
    counts = [
        np.bitwise_count(reduce(np.bitwise_and, [bits[name] for name in group])).sum(axis=-1)
        for group in intersections(list(masks))
    ]
    return fold(np.stack(counts) * (grid.cell_volumes.size / math.prod(grid.shape)), grid)


def ratio(part: np.ndarray | float, whole: np.ndarray | float) -> np.ndarray:
    """A coincidence as a ratio of means, which is NaN where the reference set is empty."""
    return np.asarray(part) / np.where(np.asarray(whole) > 0, whole, np.nan)
