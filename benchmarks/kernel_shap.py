"""The time that Kernel SHAP takes to reach 1% error on frames of a finished jet study."""

import time
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import shap
import torch
from captum.attr import KernelShap

from benchmarks.measure import Row, seconds
from benchmarks.networks import plain_predictor
from benchmarks.runs import finished
from hpcxai.explain.games import RegionGame
from hpcxai.explain.problem import Problem
from hpcxai.explain.shapley import shapley_values
from hpcxai.learn.split import spread
from hpcxai.parallel.world import World
from hpcxai.stages import state
from hpcxai.stages.methods import Subject
from hpcxai.store.series import Series

FRAMES = 4
GOAL = 0.01
BUDGETS = [round(32 * 2 ** (step / 2)) for step in range(21)]

Case = tuple[Problem, np.ndarray]
Method = Callable[[Problem, np.ndarray, int], np.ndarray]


def _ours(problem: Problem, labels: np.ndarray, budget: int) -> np.ndarray:
    return shapley_values(RegionGame(problem, labels), labels.max(), budget, seed=budget).values


def _captum(batch: int) -> Method:
    def values(problem: Problem, labels: np.ndarray, budget: int) -> np.ndarray:
        torch.manual_seed(budget)
        mask = torch.from_numpy(labels).to(problem.x.device).long().expand_as(problem.x)[None]
        # Cells of no structure must stay, so they are their own baseline, and join the first player.
        baseline = torch.where(mask > 0, problem.baselines, problem.x)
        options = {"n_samples": budget, "perturbations_per_eval": batch, "return_input_shape": False}
        result = KernelShap(problem.error).attribute(
            problem.x[None], baseline, feature_mask=(mask - 1).clamp(min=0), **options
        )
        return result.cpu().numpy().ravel()

    return values


def _shap(problem: Problem, labels: np.ndarray, budget: int) -> np.ndarray:
    np.random.seed(budget)  # noqa: NPY002 - shap draws from the global generator.
    game = RegionGame(problem, labels)
    explainer = shap.KernelExplainer(lambda z: game(z > 0).cpu().double().numpy(), np.zeros((1, game.players)))
    return explainer.shap_values(np.ones(game.players), nsamples=budget, l1_reg=False, silent=True)


def _time_to_goal(method: Method, cases: list[Case], exact: list[np.ndarray], first: int) -> tuple[float, dict]:
    """Seconds a frame, interpolated between the budgets round the goal, for the rms error over the frames."""
    trials = []
    for budget in (budget for budget in BUDGETS if budget >= first):
        started = time.perf_counter()
        results = [method(*case, budget) for case in cases]
        taken = (time.perf_counter() - started) / len(cases)
        squares = [np.sum((a - b) ** 2) / np.sum(b**2) for a, b in zip(results, exact, strict=True)]
        trials.append((float(np.sqrt(np.mean(squares))), taken, budget))
        if trials[-1][0] <= GOAL:
            break
    error, taken, budget = np.log(trials[-2:][::-1]).T
    at_goal = [float(np.exp(np.interp(np.log(GOAL), error, values))) for values in (taken, budget)]
    return at_goal[0], {"coalitions": round(at_goal[1]), "last error": trials[-1][0]}


def kernel_shap(options: Namespace, world: World) -> Iterator[Row]:
    study = finished(options.jet, "jet")
    subject = Subject(study, Series(study.snapshots_folder), "kernel_shap", "velocity", world)
    stored, model = Series(study.explanation_record("kernel_shap", "velocity").folder), subject.fast_model()
    indices = spread(state.explained(study, "kernel_shap", "velocity"), FRAMES)
    fast = [(subject.problem(model, i), stored.read(i, ["labels"])[0].clip(min=0)) for i in indices]
    plain = [(replace(problem, model=plain_predictor(subject.predictor)), labels) for problem, labels in fast]
    exact = [_ours(*case, 6000) for case in fast]
    players = [int(labels.max()) for _, labels in fast]
    warnings.filterwarnings("ignore", module="captum|shap")
    batch = min((4, 8, 16, 32, 64), key=lambda size: seconds(lambda: _captum(size)(*plain[0], 128), 1))
    ours, details = _time_to_goal(_ours, fast, exact, 2 * max(players) + 16)
    work = f"Kernel SHAP to 1% error, jet frames of {min(players)} to {max(players)} structures"
    for name, method, first, factor in (
        (f"Captum's KernelShap, batches of {batch}", _captum(batch), 512, 20),
        ("shap's KernelExplainer", _shap, 2 * max(players) + 16, None),
    ):
        theirs, their_details = _time_to_goal(method, plain, exact, first)
        yield Row.speed_up(
            work, ours, name, theirs, factor, **details, **{f"their {k}": v for k, v in their_details.items()}
        )
