"""Local Kernel SHAP: the loss is a sum over tiles, each of which depends on few players."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from torch import Tensor

from hpcxai.device import to_host
from hpcxai.errors import UserError
from hpcxai.explain.engine import Attribution, Plan, Sums
from hpcxai.explain.games import RegionGame
from hpcxai.explain.local_fit import widening_fit
from hpcxai.explain.local_tiles import Tiles, block_sums
from hpcxai.explain.problem import Problem
from hpcxai.explain.shapley import PairedKernelShap, Sampling, checked_worths, fair_pairs, sample_or_enumerate
from hpcxai.parallel.world import World

FEWEST_PAIRS = 8
FIRST_PAIRS = 16
MOST_KEPT = 2**26
"""Tile losses. Later pairs serve only the global fit."""


class LocalKernelShap(PairedKernelShap):
    """The global fit's pairs, fitted tile by tile. Once they suffice for that fit too, the better one counts.

    A sum would need room for every pair's tiles up to the limit, so `evaluate` hands them to the first rank
    itself. All ranks of `world` must therefore call it together, as the engine's do.
    """

    def __init__(self, game: RegionGame, wraps: tuple[bool, ...], world: World, plan: Plan, key: Sequence[int]) -> None:
        super().__init__(game, game.players, plan, key)
        self.regions, self.world = game, world
        grid = game.problem.x.shape[-len(wraps) :]
        self.tiles = Tiles.of(np.broadcast_to(game.labels, (*game.labels.shape[: -len(grid)], *grid)), wraps)
        self._kept: list[np.ndarray] = []
        self._mine: list[np.ndarray] = []
        self._local: tuple[int, Attribution] | None = None

    def _tile_losses(self, inputs: Tensor) -> Tensor:
        """(batch, tile), which add up to `Problem.error`."""
        problem, axes = self.regions.problem, len(self.tiles.shape)
        squares = problem.residuals(inputs) ** 2
        squares = squares if problem.weight is None else squares * problem.weight
        fields = squares.reshape(len(inputs), -1, *problem.x.shape[-axes:]).sum(dim=1)
        return block_sums(fields, self.tiles.edge, axes).flatten(1) / problem.target.numel()

    def differences(self, pairs: range) -> np.ndarray:
        members = self.coalitions(pairs)
        losses = to_host(self.regions.measure(np.concatenate([members, ~members]), self._tile_losses))
        tiles = losses[: len(members)] - losses[len(members) :]
        if (room := MOST_KEPT // len(self.tiles) - pairs.start) > 0:
            self._mine.append(tiles[:room])
        return checked_worths(tiles.sum(axis=1, dtype=np.float64), len(members))

    def evaluate(self, samples: range) -> Tensor:
        self._mine = []
        totals = super().evaluate(samples)
        everyones = self.world.gather(self._mine)
        if self.world.is_root:
            self._kept += [block for blocks in everyones for block in blocks]
        return totals

    def _local_fit(self) -> Attribution:
        self._kept = [np.concatenate(self._kept)]
        count = len(self._kept[0])
        if self._local is None or self._local[0] != count:
            # A fixed budget has no tolerance, and asks for the best fit.
            tolerance = self.plan.tolerance if np.isfinite(self.plan.tolerance) else 0.0
            self._local = count, widening_fit(self.tiles, self.coalitions(range(count)), self._kept[0], tolerance)
        return self._local[1]

    def fit(self, earlier: Sums, latest: Sums) -> Attribution:
        count, best = earlier.count + latest.count, self._local_fit()
        if count >= fair_pairs(self.players) and (whole := super().fit(earlier, latest)):
            best = min(best, whole, key=lambda fit: fit.relative_error)
        return replace(best, samples=2 * count)

    def finish(self, earlier: Sums, latest: Sums) -> Attribution:
        return self.world.on_root(lambda: self.fit(earlier, latest))


def _wraps(problem: Problem, periodic: Sequence[bool]) -> tuple[bool, ...]:
    """For each axis of the grid, which is up to three of x's last, or as many as `periodic` names."""
    shape, target = tuple(problem.x.shape), tuple(problem.target.shape)
    if np.ndim(periodic) != 1 or len(periodic) > len(shape):
        raise UserError(f"periodic needs an entry for each of the last axes of x {shape}, as in (False, True, True).")
    axes = max(len(periodic), min(len(shape) - 1, 3), 1)
    grid = [length for length in shape[-axes:] if length > 1]
    if [length for length in target if length > 1][::-1][: len(grid)] != grid[::-1]:
        raise UserError(
            f"Local Kernel SHAP needs a target on x's grid {shape[-axes:]}, but the target has shape {target}. "
            "Use the global fit: local=False."
        )
    return (False,) * (axes - len(periodic)) + tuple(map(bool, periodic))


def local_shapley_values(
    problem: Problem,
    labels: np.ndarray,
    periodic: Sequence[bool],
    *,
    tolerance: float = 0.01,
    budget: int | None = None,
    max_budget: int = 65536,
    seed: int | Sequence[int] = 0,
    world: World | None = None,
) -> Attribution:
    """The Shapley values of `RegionGame(problem, labels)`, from few passes if each region acts on its surroundings.

    `periodic` marks those of x's last axes that wrap. The options are those of `shapley_values`, so budgets count
    coalitions. The result's `samples` counts forward passes: one for each coalition and baseline.
    """
    world, game = world or World(), RegionGame(problem, labels)
    wraps = _wraps(problem, periodic)
    sampling = Sampling(partial(LocalKernelShap, game, wraps, world), FEWEST_PAIRS, FIRST_PAIRS)
    result = sample_or_enumerate(game, game.players, sampling, budget, seed, tolerance, max_budget, world)
    return replace(result, samples=result.samples * len(problem.baselines))
