"""How the number and size of structures change with the threshold, and the choice of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hpcxai.device import to_host
from hpcxai.errors import UserError
from hpcxai.limits import MOST_THRESHOLDS
from hpcxai.parallel.threads import side_by_side
from hpcxai.parallel.world import World
from hpcxai.store.reader import read_arrays
from hpcxai.store.writer import write_arrays
from hpcxai.structures.labelling import as_3d
from hpcxai_kernels import union_find

THRESHOLDS_A_DECADE = 16
FEWEST_IN_A_PEAK = 30
LIKE_VOLUME = 1.4
MOST_FILLED = 0.6
"""A maximum whose structures fill more of the flow than this is the background's."""


@dataclass(frozen=True)
class Percolation:
    """For each threshold, in the order given, over the structures that are large enough to keep.

    Each array is (threshold,), and `best` is the chosen H.
    """

    thresholds: np.ndarray
    counts: np.ndarray
    largest_fraction: np.ndarray
    """The largest structure's share of the kept volume, and 0 where nothing is kept."""
    volume: np.ndarray
    """The kept volume."""
    best: float
    """The clear maximum of the count at the highest threshold. With none, what keeps the top tenth."""
    has_peak: bool

    def write(self, path: Path) -> None:
        arrays = {name: value for name, value in vars(self).items() if np.ndim(value)}
        write_arrays(path, arrays, {"best": self.best, "has_peak": self.has_peak})

    @classmethod
    def read(cls, path: Path) -> "Percolation":
        arrays, attributes = read_arrays(path)
        return cls(**arrays, best=float(attributes["best"]), has_peak=bool(attributes["has_peak"]))


def find_peak(thresholds: np.ndarray, counts: np.ndarray, volumes: np.ndarray) -> int | None:
    """The index of the clear local maximum of the count at the highest threshold, else of an inner global one.

    In measurements the greatest count is that of noise, at a low threshold, and the structures' own maximum is
    weak. It is clear if it counts enough of them, and no threshold that keeps a like volume counts more.
    """
    order = np.unique(thresholds, return_index=True)[1]
    counts, volumes = counts[order], volumes[order]
    firsts = np.flatnonzero(np.diff(counts, prepend=-1))  # Of each run of equal counts.
    heights = counts[firsts]
    peaks = firsts[1:-1][(heights[1:-1] > heights[:-2]) & (heights[1:-1] > heights[2:])]

    def is_clear(peak: int) -> bool:
        alike = (volumes <= LIKE_VOLUME * volumes[peak]) & (volumes[peak] <= LIKE_VOLUME * volumes)
        return counts[peak] >= max(FEWEST_IN_A_PEAK, counts[alike].max())

    return next((int(order[peak]) for peak in peaks[::-1] if is_clear(peak) or peak == counts.argmax()), None)


def sweep(
    field: Any, thresholds: np.ndarray, periodic: Sequence[bool] | bool, volumes: Any, min_volume: float
) -> np.ndarray:
    """The count, the largest volume and the kept volume at each threshold: (3, threshold)."""
    field = to_host(field)
    cells, wraps = as_3d(field if field.dtype == np.float32 else field.astype(np.float64, copy=False), periodic)
    if thresholds.ndim != 1 or not 0 < len(thresholds) <= MOST_THRESHOLDS or np.isnan(thresholds).any():
        raise UserError(f"thresholds must be a list of 1 to {MOST_THRESHOLDS} numbers.")
    try:
        volumes = np.broadcast_to(np.asarray(volumes, np.float64), field.shape)[(None,) * (3 - field.ndim)]
    except ValueError:
        raise UserError(f"volumes has shape {np.shape(volumes)}, which does not broadcast to {field.shape}.") from None
    # In the field's precision, as numpy compares it with a Python number.
    ascending, places = np.unique(thresholds.astype(cells.dtype), return_inverse=True)
    return union_find.sweep(cells, ascending, wraps, volumes, float(min_volume))[:, places]


def _summarise(
    thresholds: np.ndarray, totals: np.ndarray, top_tenth: Callable[[], float], most_volume: float = np.inf
) -> Percolation:
    counts, largest, volume = totals
    peak = find_peak(thresholds, counts, volume)
    has_peak = bool(peak is not None and volume[peak] <= most_volume)
    best = float(thresholds[peak]) if has_peak else top_tenth()
    fraction = largest / np.where(volume > 0, volume, 1)
    return Percolation(thresholds, counts.astype(np.int64), fraction, volume, best, has_peak)


def _sample(field: np.ndarray) -> np.ndarray:
    """About a million cells at most; an odd stride does not fall in step with the grid."""
    return field.ravel()[:: field.size // 2**20 | 1]


def _top_tenth(sample: np.ndarray) -> float:
    sample = sample[np.isfinite(sample)]
    return float(np.quantile(sample.astype(np.float64), 0.9)) if sample.size else 0.0


def percolation(
    field: Any,
    thresholds: Any,
    periodic: Sequence[bool] | bool = False,
    volumes: Any = 1.0,
    min_volume: float = 0.0,
) -> Percolation:
    """Count and measure the structures of `field > threshold` for all thresholds, in one pass.

    `field` has one to three axes. `volumes` are those of its cells, and broadcast to it. Structures of less
    than `min_volume` are left out.

    The result's `counts`, `volume` and `largest_fraction` = max Vₛ / Σ Vₛ, over the structures s, are (threshold,).
    """
    thresholds = np.array(thresholds, np.float64, ndmin=1)
    totals = sweep(field, thresholds, periodic, volumes, min_volume)
    return _summarise(thresholds, totals, lambda: _top_tenth(_sample(to_host(field))))


def pooled_percolation(
    fields_of: Callable[[int], Sequence[np.ndarray]],
    indices: Sequence[int],
    world: World,
    periodic: Sequence[bool],
    volumes: np.ndarray,
    min_volume: float,
    workers: int = 1,
) -> Percolation:
    """The percolation of several snapshots together, each of which may have a field for either sign.

    Thresholds are log-spaced round the level of the top tenth, and the range widens if it holds no maximum.
    Each rank works on `workers` snapshots at once.
    """

    def level_of(index: int) -> tuple[float, float]:
        fields = fields_of(index)
        level = _top_tenth(np.max([_sample(field) for field in fields], axis=0))
        return level, np.broadcast_to(volumes, fields[0].shape).sum()

    def totals_of(index: int, thresholds: np.ndarray) -> np.ndarray:
        return np.sum([sweep(field, thresholds, periodic, volumes, min_volume) for field in fields_of(index)], axis=0)

    mine = world.share(indices)
    measured = world.gather(list(side_by_side(level_of, mine, workers, world.device)))
    levels, sizes = np.array([each for rank in measured for each in rank]).T
    level = float(np.median(levels))
    centre = round(np.log10(level) * THRESHOLDS_A_DECADE) if level > 0 else 0
    for decades in (1.5, 4):
        steps = round(decades * THRESHOLDS_A_DECADE)
        thresholds = 10 ** (np.arange(centre - steps, centre + steps + 1) / THRESHOLDS_A_DECADE)
        each = side_by_side(partial(totals_of, thresholds=thresholds), mine, workers, world.device)
        totals = world.sum(sum(each, start=np.zeros((3, len(thresholds)))))
        result = _summarise(thresholds, totals, lambda: level, MOST_FILLED * sizes.sum())
        if result.has_peak:
            break
    return result
