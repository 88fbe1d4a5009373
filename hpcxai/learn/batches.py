"""Training batches. Every draw is keyed on the seed, the epoch and the pair, never on the rank."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

import numpy as np
import torch

from hpcxai.flow.statistics import reflections
from hpcxai.learn.data import Frame, Frames
from hpcxai.learn.settings import TrainSettings
from hpcxai.parallel.prefetch import prefetched
from hpcxai.parallel.world import World


class Batches:
    """`batches[step]` is this rank's part of that step's global batch, and may be empty.

    Its weights are scaled so that the ranks' sums of weight × error² add up to the batch's mean square error.
    """

    def __init__(self, frames: Frames, pairs: Sequence[int], settings: TrainSettings, seed: int, world: World) -> None:
        self.frames, self.pairs, self.settings, self.seed, self.world = frames, pairs, settings, seed, world
        self.steps_an_epoch = settings.steps_an_epoch(len(pairs))
        grid = frames.series.grid
        wanted = dict(zip((-1, -2), settings.crop or (), strict=False))
        self._window = {axis: min(wanted.get(axis, grid.shape[axis]), grid.shape[axis]) for axis in grid.homogeneous}
        self._reflections = reflections(grid) if settings.symmetries and frames.target.mirrors_as else {}

    def __getitem__(self, step: int) -> Frame:
        number, position = divmod(step, self.settings.steps_a_read)
        return self._read(number)[position]

    def stream(self, steps: range) -> Iterator[Frame]:
        """The batches of consecutive steps, read ahead."""
        each = self.settings.steps_a_read
        reads = prefetched(self._read, range(steps.start // each, -(-steps.stop // each)), self.world.device)
        return islice(chain.from_iterable(reads), steps.start % each, steps.start % each + len(steps))

    def _read(self, number: int) -> list[Frame]:
        """The batches that one reading of pairs gives."""
        settings = self.settings
        epoch, position = divmod(number, self.steps_an_epoch // settings.steps_a_read)
        order = np.random.default_rng([self.seed, epoch]).permutation(len(self.pairs))
        chosen = [self.pairs[i] for i in order[position * settings.batch :][: settings.batch]]
        mine = self.world.share(chosen)

        def stacked(samples: list[Frame]) -> Frame:
            velocity, target, weight = (
                torch.stack(part)[: len(mine) * settings.crops] for part in zip(*samples, strict=True)
            )
            return Frame(velocity, target, weight / (len(chosen) * settings.crops * samples[0].target.numel()))

        # A rank without a pair still needs the shapes of an empty batch.
        by_pair = [self._samples(index, epoch) for index in mine or chosen[:1]]
        return [stacked(list(chain(*of_step))) for of_step in zip(*by_pair, strict=True)]

    def _samples(self, index: int, epoch: int) -> list[list[Frame]]:
        """For each step, the windows."""
        pair, crops = self.frames.pair(index, self.settings.horizon), range(self.settings.crops)
        random = np.random.default_rng([self.seed, epoch, index])
        return [
            [self._reflect(self._cut(pair, random), random) for _ in crops] for _ in range(self.settings.steps_a_read)
        ]

    def _cut(self, pair: Frame, random: np.random.Generator) -> Frame:
        """A window at a random place, wrapping round. One of full length is a shift."""
        for axis, size in self._window.items():
            length = pair.velocity.shape[axis]
            if size == length and not self.settings.symmetries:
                continue
            cells = (torch.arange(size, device=pair.velocity.device) + int(random.integers(length))) % length
            pair = Frame(*(field.index_select(axis, cells) if field.shape[axis] > 1 else field for field in pair))
            if size < length:
                # The network wraps the window, so near its edges it sees neighbours that are not there.
                margin = min(self.settings.crop_margin, size // 4)
                inside = torch.zeros(size, *[1] * (-axis - 1), device=cells.device)
                inside[margin : size - margin] = size / (size - 2 * margin)
                pair = pair._replace(weight=pair.weight * inside)
        return pair

    def _reflect(self, pair: Frame, random: np.random.Generator) -> Frame:
        for component, axis in self._reflections.items():
            if random.integers(2):
                pair = Frame(*(field.flip(axis) for field in pair))
                pair.velocity[component] *= -1
                if self.frames.target.mirrors_as == "vector":
                    pair.target[component] *= -1
        return pair
