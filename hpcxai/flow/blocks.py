"""Intervals from blocks in time, since snapshots are correlated."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

STORED_BLOCKS = 20
FEWEST_BLOCKS, MOST_BLOCKS = 4, 10
TIMES_IN_A_BLOCK = 4.0
"""A block should last this many correlation times."""

Means = Mapping[str, np.ndarray]


class Estimate(NamedTuple):
    value: Any
    margin: Any
    """Half the 95% interval. It is infinite with a single block."""


def consecutive_blocks(indices: Sequence[int]) -> list[list[int]]:
    return [block.tolist() for block in np.array_split(sorted(indices), min(len(indices), STORED_BLOCKS))]


def jackknife_margin(values: Sequence[Any]) -> Any:
    """Half the 95% interval of a measure, from its values with each block left out in turn."""
    from scipy.special import stdtrit  # `hpcxai status` imports this module.

    count = len(values)
    return stdtrit(count - 1, 0.975) * np.sqrt((count - 1) * np.var(values, axis=0))


def correlation_time(times: np.ndarray, values: np.ndarray) -> float:
    """The integral of the autocorrelation up to its first zero, with the median step."""
    centred = values - values.mean()
    if len(values) < 2 or not centred.any():
        return 0.0
    covariance = np.fft.irfft(np.abs(np.fft.rfft(centred, 2 * len(values))) ** 2)[: len(values)]
    positive = covariance[: np.argmax(covariance <= 0)] / covariance[0]
    return float((positive.sum() - 0.5) * np.median(np.diff(times)))


def _widening(duration: float, blocks: int) -> float:
    """The error of a mean over what the scatter of its blocks shows, if the correlation is exp(−t)."""
    if blocks < 2 or np.isinf(duration):
        return 1.0
    whole, block = (2 * (t + np.expm1(-t)) / t**2 for t in max(duration, 1e-3) / np.array([1, blocks]))
    return float(np.sqrt((blocks - 1) * whole / (block - whole)))


@dataclass(frozen=True)
class Blocks:
    """Sums over consecutive runs of snapshots, each (block, ...). `sums["snapshots"]` counts them."""

    sums: Mapping[str, np.ndarray]
    widening: float = 1.0
    """Of the intervals, since neighbouring blocks are not quite independent."""

    def __len__(self) -> int:
        return len(self.sums["snapshots"])

    @cached_property
    def means(self) -> Means:
        return self._means(np.ones(len(self), bool))

    @cached_property
    def _without_each(self) -> list[Means]:
        return [self._means(rest) for rest in ~np.eye(len(self), dtype=bool)]

    def _means(self, chosen: np.ndarray) -> Means:
        count = self.sums["snapshots"][chosen].sum()
        return {name: sums[chosen].sum(axis=0) / count for name, sums in self.sums.items()}

    def merged(self, correlation_times: float) -> "Blocks":
        """As many blocks as are nearly independent in a series that lasts so many correlation times."""
        count = min(len(self), int(np.clip(correlation_times / TIMES_IN_A_BLOCK, FEWEST_BLOCKS, MOST_BLOCKS)))
        starts = np.arange(count) * len(self) // count
        widening = _widening(correlation_times, count)
        return Blocks({name: np.add.reduceat(sums, starts) for name, sums in self.sums.items()}, widening)

    def estimate(self, measure: Callable[[Means], Any]) -> Estimate:
        """Any function of the means, such as a ratio or a peak, with its jackknife interval."""
        value = measure(self.means)
        if len(self) < 2:
            return Estimate(value, np.full(np.shape(value), np.inf)[()])
        return Estimate(value, self.widening * jackknife_margin([measure(means) for means in self._without_each]))
