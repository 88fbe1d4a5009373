"""Shapley values of any cooperative game: exact where the budget allows, else by paired Kernel SHAP."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.special
import torch
from torch import Tensor

from hpcxai.device import to_host
from hpcxai.errors import UserError
from hpcxai.explain.engine import Attribution, Plan, Sums, estimate, relative
from hpcxai.limits import MOST_PLAYERS, MOST_SAMPLES
from hpcxai.parallel.world import World

Game = Callable[[np.ndarray], Any]
"""Coalitions, bool (m, players) → their worths, (m,)."""

ALWAYS_ENUMERATED = 512
BLOCK = 64
"""Samples are drawn and played in blocks of this many, each keyed on its number."""


def _play(game: Game, coalitions: np.ndarray) -> np.ndarray:
    return checked_worths(game(coalitions), len(coalitions))


def checked_worths(worths: Any, count: int) -> np.ndarray:
    worths = to_host(worths).astype(np.float64)
    if worths.size != count or not np.isfinite(worths).all():
        raise UserError(
            f"The game must give one finite number for each of {count} coalitions, but gave shape "
            f"{worths.shape} with {np.count_nonzero(~np.isfinite(worths))} values that are not finite."
        )
    return worths.ravel()


class Enumeration:
    """φᵢ = Σ over S ∌ i of |S|! (n − |S| − 1)! / n! × (v(S ∪ i) − v(S)). Sample j is coalition j, in binary."""

    def __init__(self, game: Game, players: int) -> None:
        self.game, self.players, self.plan = game, players, Plan(2**players, 2**players)
        self._weights = np.append(scipy.special.beta(np.arange(1, players + 1), np.arange(players, 0, -1)), 0)

    def evaluate(self, samples: range) -> Tensor:
        total = np.zeros(self.players)
        for start in range(0, len(samples) if self.players else 0, 16 * BLOCK):
            numbers = np.array(samples[start : start + 16 * BLOCK])
            members = (numbers[:, None] >> np.arange(self.players) & 1).astype(bool)
            sizes = members.sum(axis=1, keepdims=True)
            total += _play(self.game, members.copy()) @ np.where(
                members, self._weights[sizes - 1], -self._weights[sizes]
            )
        return torch.from_numpy(total)

    def relative_error(self, earlier: Sums, latest: Sums) -> float:
        return 0.0

    def finish(self, earlier: Sums, latest: Sums) -> Attribution:
        values = (earlier.total + latest.total).numpy()
        return Attribution(values, np.zeros_like(values), self.plan.limit, 0.0, completeness_gap=0.0)


def paired_regression(members: np.ndarray, differences: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """X (pair − 1, player) and y (pair − 1, ...) of y ≈ X φ, from coalitions and their v(S) − v(not S).

    The first coalition is everyone, with difference Δ. For another, which holds the share t of the players,
    X = (z − t) / √(t (1 − t)) and y = (difference / 2 − (t − ½) Δ) / √(t (1 − t)).
    """
    share = members[1:].mean(axis=1)
    root_weights = 1 / np.sqrt(share * (1 - share))
    observed = (differences[1:].T / 2 - np.multiply.outer(differences[0], share - 0.5)) * root_weights
    return (members[1:] - share[:, None]) * root_weights[:, None], observed.T


class PairedKernelShap:
    """Leverage SHAP (Musco and Witter): uniform sizes, each coalition with its complement, no lasso.

    A sample is a pair. The first is everyone and no one, which fixes the sum of the values.
    """

    def __init__(self, game: Game, players: int, plan: Plan, key: Sequence[int]) -> None:
        self.game, self.players, self.plan, self.key = game, players, plan, key
        self._fitted: tuple[int, Attribution | None] = (0, None)

    def coalitions(self, samples: range) -> np.ndarray:
        blocks = [np.zeros((0, self.players), bool)]
        for block in range(samples.start // BLOCK, -(-samples.stop // BLOCK)):
            random = np.random.default_rng([*self.key, block])
            sizes = random.integers(1, self.players, (BLOCK, 1))
            if block == 0:
                sizes[0] = self.players
            blocks.append(random.permuted(np.arange(self.players) < sizes, axis=1))
        return np.concatenate(blocks)[samples.start % BLOCK :][: len(samples)]

    def differences(self, pairs: range) -> np.ndarray:
        """v(S) − v(not S)."""
        members = self.coalitions(pairs)
        inside, outside = _play(self.game, np.concatenate([members, ~members])).reshape(2, -1)
        return inside - outside

    def evaluate(self, samples: range) -> Tensor:
        """The differences, at each sample's place in a vector that is otherwise zero."""
        differences = np.zeros(self.plan.limit)
        for start in range(samples.start, samples.stop, BLOCK):
            stop = min(start + BLOCK, samples.stop)
            differences[start:stop] = self.differences(range(start, stop))
        return torch.from_numpy(differences)

    def fit(self, earlier: Sums, latest: Sums) -> Attribution | None:
        """Weighted least squares with the sum imposed, or None if the coalitions do not determine it."""
        count, n = earlier.count + latest.count, self.players
        if self._fitted[0] == count:
            return self._fitted[1]
        differences = (earlier.total + latest.total).numpy()[:count]
        design, observed = paired_regression(self.coalitions(range(count)), differences)
        # The rows sum to zero, so this constant only gives the normal matrix its missing direction.
        eigenvalues, vectors = np.linalg.eigh(design.T @ design + count / n)
        result = None
        if eigenvalues[0] > 1e-11 * eigenvalues[-1]:
            influence = design @ (vectors / eigenvalues @ vectors.T)
            departures = observed @ influence
            values = differences[0] / n + departures
            # Between the HC2 sandwich, which is too small near the fewest pairs, and the jackknife.
            free = np.maximum(1 - np.einsum("ij,ij->i", influence, design), 1e-9)
            variance = (observed - design @ departures) ** 2 / free**1.5 @ influence**2
            error = np.sqrt(variance) if count > n else np.full(n, np.nan)
            size = relative(float(np.linalg.norm(error)), float(np.linalg.norm(values)))
            result = Attribution(values, error, 2 * count, size, completeness_gap=0.0)
        self._fitted = count, result
        return result

    def relative_error(self, earlier: Sums, latest: Sums) -> float:
        result = self.fit(earlier, latest)
        return result.relative_error if result else np.inf

    def finish(self, earlier: Sums, latest: Sums) -> Attribution:
        result = self.fit(earlier, latest)
        if result is None:
            raise _too_few(2 * self.plan.limit, self.players, fair_pairs(self.players))
        return result


def fair_pairs(players: int) -> int:
    """Enough that the residuals give a fair estimate of the error."""
    return players + max(players // 2, 24)


def _too_few(budget: int, players: int, pairs: int) -> UserError:
    return UserError(
        f"A budget of {budget} coalitions does not determine the Shapley values of {players} players. Raise the "
        f"budget to {min(2**players, 2 * pairs)} or more, or give a tolerance instead."
    )


class Sampling(NamedTuple):
    explainer: Callable[[Plan, Sequence[int]], PairedKernelShap]
    fewest_pairs: int
    first_pairs: int


def sample_or_enumerate(
    game: Game,
    players: int,
    sampling: Sampling,
    budget: int | None,
    seed: int | Sequence[int],
    tolerance: float,
    max_budget: int,
    world: World,
) -> Attribution:
    """Whichever of the two suits the budget. The arguments are those of `shapley_values`."""
    limit = int(max_budget if budget is None else budget)
    if not (0 <= players <= MOST_PLAYERS and limit <= MOST_SAMPLES and tolerance > 0):
        raise UserError(
            f"Shapley values take 0 to {MOST_PLAYERS} players, a budget of at most {MOST_SAMPLES} and a positive "
            f"tolerance, not {players}, {limit} and {tolerance}."
        )
    everything = 2 ** int(players)
    if players == 0 or everything <= (min(limit, ALWAYS_ENUMERATED) if budget is None else budget):
        return estimate(Enumeration(game, players), world)
    if limit < 2 * sampling.fewest_pairs:
        raise _too_few(limit, players, sampling.first_pairs)
    plan = Plan(limit // 2, limit // 2)
    if budget is None:
        # Past half of all coalitions, enumerating is the better buy.
        pairs = everything // 4 if everything <= limit else limit // 2
        plan = Plan(min(sampling.first_pairs, pairs), pairs, tolerance)
    result = estimate(sampling.explainer(plan, np.ravel(seed).tolist()), world)
    if result.converged or everything > limit:
        return result
    return replace(estimate(Enumeration(game, players), world), samples=result.samples + everything)


def shapley_values(
    game: Game,
    n_players: int,
    budget: int | None = None,
    seed: int | Sequence[int] = 0,
    *,
    tolerance: float = 0.01,
    max_budget: int = 65536,
    world: World | None = None,
) -> Attribution:
    """The Shapley values of `game`, which maps bool coalitions (m, n_players) to their worths (m,).

    A given `budget` of evaluations is spent, or 2ⁿ if that is less, which gives exact values. Otherwise the
    evaluations double, up to `max_budget`, until the estimated relative L2 error meets `tolerance`.
    With a `world`, its ranks share the coalitions.

    φᵢ = Σ |S|! (n − |S| − 1)! / n! [v(S ∪ i) − v(S)] over the coalitions S without i. `values` is (n_players,).
    """
    sampling = Sampling(partial(PairedKernelShap, game, n_players), n_players, fair_pairs(n_players))
    return sample_or_enumerate(game, n_players, sampling, budget, seed, tolerance, max_budget, world or World())
