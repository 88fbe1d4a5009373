"""One explanation with default settings, from the disk to stored structures, against the authors' recipe."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import Row, in_turn, relative_error, seconds
from benchmarks.networks import captum_gradients, plain_predictor
from benchmarks.runs import copy_of, trained
from hpcxai.explain.engine import Plan, estimate
from hpcxai.explain.gradient import Draw, GradientShap, sample_plan
from hpcxai.explain.settings import GradientShapSettings
from hpcxai.learn.split import spread
from hpcxai.parallel.world import World
from hpcxai.stages import state
from hpcxai.stages.methods import Subject
from hpcxai.stages.pipeline import run_stages
from hpcxai.store.series import Series
from hpcxai.study import Study

SHIFTS = 11
AUTHORS_GRADIENTS = 2200
CONVERGED = 512


class AuthorsRecipe(GradientShap):
    """200 random α at each of 11 random shifts. The tests show that our gradients are Captum's."""

    def draws(self, samples: range) -> list[Draw]:
        random = np.random.default_rng(0)
        shifts, alphas = random.integers(0, 64, (SHIFTS, 2)).tolist(), random.random(AUTHORS_GRADIENTS)
        return [Draw(alphas[i], tuple(shifts[i % SHIFTS]), 0) for i in samples]


def errors(subject: Subject, index: int) -> dict[str, float]:
    """On one snapshot, against another scrambling with far more samples."""
    study, world = subject.study, World(subject.world.device)
    problem, shifts = (
        subject.problem(subject.fast_model(), index),
        (subject.series.grid.periodic, 2 ** (study.train.levels - 1)),
    )
    exact = estimate(GradientShap(problem, Plan(CONVERGED, CONVERGED), *shifts, [1, 1]), world)
    problem = replace(problem, model=subject.fast_model(half=True))
    authors = AuthorsRecipe(problem, Plan(AUTHORS_GRADIENTS, AUTHORS_GRADIENTS), *shifts, [0])
    default = GradientShap(problem, sample_plan(**GradientShapSettings().model_dump()), *shifts, [study.seed, index])
    ours, with_64 = (
        estimate(default, world),
        estimate(GradientShap(problem, Plan(64, 64), *shifts, [study.seed, index]), world),
    )

    error = partial(relative_error, expected=exact.values)
    return {
        "gradients": ours.samples,
        "error": error(ours.values),
        "stated error": ours.relative_error,
        "error with 64 gradients": error(with_64.values),
        "authors' error": error(authors.evaluate(range(AUTHORS_GRADIENTS)).cpu().numpy() / AUTHORS_GRADIENTS),
    }


def _seconds_each(study: Study, target: str, scratch: Path) -> dict[str, float]:
    """The two stages, whole, over their snapshots, in a copy of the run folder without explanations."""
    alone = [f"train.targets=[{target}]", "structures.classical=[]", "explain.methods=[gradient_shap]"]
    times = {}
    for snapshots in (1, study.explain.snapshots):  # The first round compiles.
        with copy_of(study, scratch, *alone, f"explain.snapshots={snapshots}") as copy:
            for stage in ("explain", "structures"):
                times[stage] = seconds(partial(run_stages, copy, [stage]), 1, warm_up=0) / snapshots
            summary = state.explanation(copy, "gradient_shap", target)
    return times | {"mean gradients": summary["mean_samples"]}


def explanation(options: Namespace, world: World) -> Iterator[Row]:
    study, gpu = trained(options, world), world.device.is_gpu
    series = Series(study.snapshots_folder)
    for target in study.train.targets:
        subject = Subject(study, series, "gradient_shap", target, world)
        plain = subject.problem(plain_predictor(subject.predictor, 15 * gpu), series.indices[0])
        peers = [
            partial(captum_gradients, plain.model, plain.x, plain.target, plain.baselines[0], 20, batch)
            for batch in ((1,) if gpu else (2, 4))
        ]
        theirs = AUTHORS_GRADIENTS * min(in_turn(peers, 1, world.device)) / 20
        details = _seconds_each(study, target, options.scratch)
        checked = spread(state.explained(study, "gradient_shap", target), 1 if gpu else 4)
        each = pd.DataFrame([errors(subject, index) for index in checked])
        details |= each.mean().to_dict() | {"each snapshot": each.round(4).to_dict("list")}
        work = f"One explanation of {target}, {' x '.join(map(str, series.grid.shape))}, {world.device}"
        factor, ways = 250 if gpu else 40, {"default settings": "error", "64 gradients": "error with 64 gradients"}
        for (way, error), gradients in zip(ways.items(), (details["gradients"], 64), strict=True):
            # The time is for as many gradients as the snapshots whose error is known took.
            ours = details["explain"] * gradients / details["mean gradients"] + details["structures"]
            row = Row.speed_up(f"{work}, {way}", ours, "the authors' recipe through Captum", theirs, factor, **details)
            is_accurate = details[error] <= details["authors' error"]
            yield replace(row, target=f"{factor}x at no higher error", met=row.met and is_accurate)
