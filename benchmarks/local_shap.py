"""The forward passes that local Kernel SHAP needs for 1% error on Q events, beside the global fit's."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.local_shap_cases import case
from benchmarks.measure import Unavailable
from hpcxai.explain.engine import Attribution
from hpcxai.explain.games import RegionGame
from hpcxai.explain.local import local_shapley_values
from hpcxai.explain.problem import Problem
from hpcxai.explain.shapley import shapley_values
from hpcxai.parallel.world import World

GOAL = 0.01
PERIODIC = (False, True, True)
SEEDS = (1, 2, 3)
"""Of the local fit. The references use 0, so they share only everyone and no one with it."""
LOCAL_BUDGETS = (16, 20, 24, 28, 32, 40, 48, 64, 96, 128, 192, 256)
REFERENCE_PASSES = 5
"""For each player."""
SUBSET = 64


@dataclass
class PassRow:
    work: str
    passes: float
    baseline: str
    baseline_passes: float
    target: str
    met: bool | None
    details: dict[str, Any]

    def __str__(self) -> str:
        outcome = {True: "met", False: "MISSED", None: "-"}[self.met]
        return (
            f"{self.work}: {self.passes:.4g} passes; {self.baseline}: {self.baseline_passes:.4g}; "
            f"target {self.target}: {outcome}" + "".join(f"\n    {k}: {v}" for k, v in self.details.items())
        )


class Reference(NamedTuple):
    """The values of some players, each of which stands for `weights` players in a norm."""

    players: np.ndarray
    values: np.ndarray
    weights: np.ndarray
    standard_error: np.ndarray

    def relative(self, errors: np.ndarray) -> float:
        return float(np.sqrt(self.weights @ errors**2 / (self.weights @ self.values**2)))

    def error(self, result: Attribution) -> float:
        return self.relative(result.values[self.players] - self.values)


def global_reference(game: RegionGame) -> Reference:
    result = shapley_values(game, game.players, REFERENCE_PASSES * game.players)
    return Reference(np.arange(game.players), result.values, np.ones(game.players), result.standard_error)


def marginal_reference(game: RegionGame) -> Reference:
    """φᵢ = ∫ E[v(S ∪ i) − v(S ∖ i)] dt by Gauss's rule on two complementary pairs, for a random subset.

    Large structures hold most of the norm and of the error, so a player's chance grows with its cells.
    """
    random, cells = np.random.default_rng(0), np.bincount(game.labels.ravel())[1:]
    chances = cells / cells.sum()
    for _ in range(100):
        chances = np.minimum(chances * SUBSET / chances.sum(), 1)
    players = np.flatnonzero(random.random(game.players) < chances)
    flips = np.vstack([np.zeros(game.players, bool), np.eye(game.players, dtype=bool)[players]])

    def marginals(members: np.ndarray) -> np.ndarray:
        worths = _in_double(game, members ^ flips)
        return np.where(members[players], -1, 1) * (worths[1:] - worths[0])

    nodes, weights = np.polynomial.legendre.leggauss(4)
    draws = random.random((2, game.players)) < (1 + nodes[:2, None]) / 2
    pairs = np.array([(marginals(members) + marginals(~members)) / 2 for members in draws])
    return Reference(players, weights[:2] @ pairs, 1 / chances[players], np.abs(pairs[0] - pairs[1]) / 2)


def _in_double(game: RegionGame, coalitions: np.ndarray) -> np.ndarray:
    """One small structure changes the mean over a large box by little more than float32 rounds it."""
    problem = game.problem
    return game.measure(coalitions, lambda inputs: problem.average(problem.residuals(inputs).double() ** 2)).numpy()


class Outcome(NamedTuple):
    stops: float
    """The passes after which a method stops by its own tolerance, as the mean over the seeds."""
    fewest: float
    """The first budget at which the rms of the true error over the seeds meets the goal."""
    details: dict[str, Any]


def _outcome(methods: list[Callable[..., Attribution]], budgets: list[int], reference: Reference) -> Outcome:
    stopped, ladder = [method(tolerance=GOAL) for method in methods], {}
    for budget in budgets:
        errors = [reference.error(method(budget=budget)) for method in methods]
        ladder[budget] = float(np.sqrt(np.mean(np.square(errors))))
        if ladder[budget] <= GOAL:
            break
    details = {
        "passes at the stop": [result.samples for result in stopped],
        "true errors then": [round(reference.error(result), 5) for result in stopped],
        "stated errors then": [round(result.relative_error, 5) for result in stopped],
        "true error by budget": {budget: round(error, 5) for budget, error in ladder.items()},
        "the reference's own error": round(reference.relative(reference.standard_error), 5),
        "players in the reference": len(reference.players),
    }
    fewest = budget if ladder[budget] <= GOAL else float("inf")
    return Outcome(float(np.mean([result.samples for result in stopped])), fewest, details)


def _local(problem: Problem, labels: np.ndarray, reference: Reference) -> Outcome:
    methods = [partial(local_shapley_values, problem, labels, PERIODIC, seed=seed) for seed in SEEDS]
    return _outcome(methods, list(LOCAL_BUDGETS), reference)


def _both(problem: Problem, labels: np.ndarray) -> tuple[Outcome, Outcome]:
    """The global fit's passes are the first of the reference's, which can only flatter it."""
    game = RegionGame(problem, labels)
    reference, n = global_reference(game), game.players
    budgets = [2 * n + extra for extra in (0, 2, 4, 8, 16, 32, 64, n, 2 * n)]
    return _local(problem, labels, reference), _outcome([partial(shapley_values, game, n)], budgets, reference)


def _rows(work: str, ours: Outcome, baseline: str, theirs: Outcome, most: float | None) -> Iterator[PassRow]:
    details = ours.details | {f"baseline: {name}": value for name, value in theirs.details.items()}
    for view, a, b, shown in (
        ("until it stops", ours.stops, theirs.stops, details),
        ("fewest for a true 1%", ours.fewest, theirs.fewest, {}),
    ):
        target = f"at most {most} times as many" if most else "none"
        yield PassRow(f"{work}, {view}", a, baseline, b, target, bool(a / b <= most) if most else None, shown)


def local_shap(options: Namespace, world: World) -> Iterator[PassRow]:
    if not (options.demo / "report").exists():
        raise Unavailable(f"{options.demo} holds no finished demo: run `make demo`, or pass --demo")

    def named(scale: int, target: str, index: int = 0) -> tuple[str, Problem, np.ndarray]:
        problem, labels = case(options.demo, options.scratch, scale, target, index)
        shape = " x ".join(map(str, labels.shape))
        return f"Local Kernel SHAP of {target}, {labels.max()} Q events on {shape} points", problem, labels

    work, problem, labels = named(1, "viscous_diffusion", 380)
    ours, theirs = _both(problem, labels)
    yield from _rows(work, ours, "the global fit", theirs, None)
    work, problem, labels = named(2, "production")
    ours, theirs = _both(problem, labels)
    yield from _rows(work, ours, "the global fit", theirs, 1 / 8)
    work, problem, labels = named(4, "production")
    large = _local(problem, labels, marginal_reference(RegionGame(problem, labels)))
    yield from _rows(work, large, "a quarter of the box", ours, 1.5)
