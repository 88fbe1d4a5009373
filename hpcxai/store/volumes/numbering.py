"""Number snapshots so that consecutive numbers are one interval apart, whatever the steps between them."""

from dataclasses import dataclass

import numpy as np

SAME_TIME = 1e-3
"""In intervals."""


@dataclass(frozen=True)
class Numbering:
    chosen: list[int]
    """Indices into the times, by rising time."""
    numbers: list[int]
    repeated: int
    """How many were left out for having the time of an earlier one."""
    thinned: int
    """How many were left out for lying within an interval."""


def common_step(times: np.ndarray, tolerance: float) -> float:
    """The step that most steps are within the tolerance of; of equally common ones, the shortest. 0 with none."""
    steps = np.sort(np.diff(np.sort(times)))
    steps = steps[steps > 1e-9 * np.abs(times).max()]
    if not steps.size:
        return 0.0
    stops = np.searchsorted(steps, steps * (1 + tolerance) / (1 - tolerance), "right")
    start = np.argmax(stops - np.arange(len(steps)))
    alike = steps[start : stops[start]]
    # The median is exact where most steps are. The middle of the range covers steps that jitter.
    median = float(np.median(alike))
    return median if np.abs(alike / median - 1).max() <= tolerance else float(alike[0] + alike[-1]) / 2


def number_snapshots(times: np.ndarray, interval: float, tolerance: float) -> Numbering:
    """From each snapshot, go to the one an interval later. With none there, the next begins a run after a gap.

    Later times never change the numbers of earlier ones, so an import can be extended.
    """
    distinct, copies = _distinct(times, SAME_TIME * interval)
    turns = (times[distinct] - times[distinct[0]]) / interval
    kept, numbers = [0], [0]
    while (first := int(np.searchsorted(turns, turns[here := kept[-1]] + 1 - tolerance))) < len(turns):
        near = turns[first : np.searchsorted(turns, turns[here] + 1 + tolerance, "right")]
        following = first + int(np.argmin(np.abs(near - turns[here] - 1))) if near.size else here + 1
        # A restart that went back over several snapshots has drifted from the run whose copies were kept.
        drifted = len(kept) > 1 and copies[kept[-2]] and copies[here] and not copies[following]
        numbers.append(
            numbers[-1] + (1 if near.size and not drifted else max(2, round(turns[following] - turns[here])))
        )
        kept.append(following)
    return Numbering([distinct[i] for i in kept], numbers, len(times) - len(distinct), len(distinct) - len(kept))


def _distinct(times: np.ndarray, slack: float) -> tuple[list[int], list[bool]]:
    """The first index of each distinct time, by rising time, and whether that time comes again."""
    order = np.argsort(times, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(times[order]) > slack) + 1)
    return [int(group.min()) for group in groups], [len(group) > 1 for group in groups]
