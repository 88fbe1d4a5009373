"""Which snapshots train, validate and stay unseen."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hpcxai.errors import UserError
from hpcxai.learn.settings import TrainSettings


def pairs_in(indices: Sequence[int], horizon: int) -> list[int]:
    """The snapshots whose successor, `horizon` later, is among them too with no gap on the way."""
    return [first for first, last in zip(indices, indices[horizon:], strict=False) if last - first == horizon]


def spread(items: Sequence[int], count: int) -> list[int]:
    """At most `count` items, evenly spread. A larger count keeps those of a smaller one."""
    bits = len(items).bit_length()
    places = (int(f"{step:0{bits}b}"[::-1], 2) * len(items) >> bits for step in range(2**bits) if items)
    return [items[place] for place in list(dict.fromkeys(places))[:count]]


@dataclass(frozen=True)
class Split:
    """Each pair is named by its first snapshot."""

    training: list[int]
    validation: list[int]
    unseen_from: int | None
    """Snapshots from here on are unseen, later additions too. A random split has none."""
    horizon: int

    @classmethod
    def choose(cls, indices: Sequence[int], settings: TrainSettings, seed: int) -> Split:
        horizon = settings.horizon
        if settings.split == "random":
            pairs = np.random.default_rng(seed).permutation(pairs_in(indices, horizon)).tolist()
            held = round(settings.validation * len(pairs))
            split = cls(sorted(pairs[held:]), sorted(pairs[:held]), None, horizon)
        else:
            gap = max(1, min(settings.gap, len(indices) // 40))
            start = max(0, len(indices) - max(horizon + 1, round(settings.unseen * len(indices))))
            end = max(0, start - gap)
            middle = max(0, end - max(horizon + 1, round(settings.validation * end)))
            training, validation = indices[: max(0, middle - gap)], indices[middle:end]
            split = cls(pairs_in(training, horizon), pairs_in(validation, horizon), indices[start], horizon)
        if not split.has_every_part(indices):
            raise UserError(
                f"{len(indices)} snapshots do not give pairs {horizon} apart for training, for validation and for "
                f"explaining. Raise flow.snapshots to {max(3 * horizon + 5, 2 * len(indices))} or more, import as "
                "many, or change train.horizon, train.unseen or train.validation."
            )
        return split

    def has_every_part(self, indices: Sequence[int]) -> bool:
        return bool(self.training and self.validation and self.unseen(indices))

    def within(self, indices: Sequence[int]) -> Split:
        """Without the pairs that have lost a snapshot since."""
        whole = set(pairs_in(indices, self.horizon))
        training, validation = ([i for i in part if i in whole] for part in (self.training, self.validation))
        return Split(training, validation, self.unseen_from, self.horizon)

    def unseen(self, indices: Sequence[int]) -> list[int]:
        """The pairs to test on and to explain. After a random split, those are the validation pairs."""
        if self.unseen_from is None:
            return self.within(indices).validation
        return pairs_in([index for index in indices if index >= self.unseen_from], self.horizon)
