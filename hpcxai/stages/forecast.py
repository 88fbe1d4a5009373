"""The time that each stage will take: its counts of work, times the trials."""

import math
from collections.abc import Callable

from hpcxai.explain.faithfulness import REMOVED
from hpcxai.explain.gradient import FEWEST_SAMPLES
from hpcxai.learn.data import scaling_snapshots
from hpcxai.parallel.world import World
from hpcxai.stages import state
from hpcxai.stages.methods import calibration_snapshots
from hpcxai.stages.resources import Size
from hpcxai.stages.sets import player_kind
from hpcxai.stages.train import MOST_TEST_PAIRS
from hpcxai.stages.trials import DnsTrial, Trial
from hpcxai.stages.trust import solver_settings
from hpcxai.structures.classical import classical_kind

GRADIENTS_TIMES_TOLERANCE = 1.8
"""A Sobol sequence's error falls as one over its length. Networks range from 1 to 5."""
USUAL_COALITIONS = {"plane": 250, "channel": 60}
SECONDS_TO_START = 3.0
"""A stage's imports and first calls."""
SECONDS_A_FIGURE = 0.45


def stage_seconds(size: Size, trial: Trial, world: World, convert: float) -> dict[str, float]:
    """From an empty folder. `convert` is the time to read one snapshot of an import."""
    study, ranks = size.study, world.size
    figures = 8 + 2.5 * len(study.sets) + 2 * len(study.train.targets)
    stages: dict[str, Callable[[], float]] = {
        "import": lambda: size.snapshots * (convert + trial.write) / ranks,
        "simulate": lambda: _simulate(size, trial, world),
        "budget": lambda: _budget(size, trial) / ranks,
        "train": lambda: sum(_train(size, trial, target, ranks) for target in study.train.targets),
        "explain": lambda: sum(_explain(size, trial, *pair) for pair in study.explained) / ranks,
        "structures": lambda: sum(_structures(size, trial, *pair) for pair in study.sets) / ranks,
        "trust": lambda: _trust(size, trial) / min(ranks, size.tested or 1),
        "report": lambda: SECONDS_A_FIGURE * figures / min(ranks if ranks > 1 else world.device.threads, 8),
    }
    del stages["simulate" if study.source else "import"]
    return {stage: SECONDS_TO_START + max(world.gather(seconds())) for stage, seconds in stages.items()}


def _simulate(size: Size, trial: Trial, world: World) -> float:
    flow = size.study.flow
    dns = DnsTrial(flow, world.alone() if world.by_torchrun else world)
    steps = dns.steps_an_interval * (flow.transient_intervals + flow.count)
    return steps * dns.step + flow.count * (dns.output + 1.5 * trial.write / world.size)  # With the checkpoint.


def _budget(size: Size, trial: Trial) -> float:
    terms = trial.terms() + 1.75 * trial.write * size.study.budget.keep_terms if size.grid.is_channel else trial.read
    return size.snapshots * (trial.moments + terms)


def _train(size: Size, trial: Trial, target: str, ranks: int) -> float:
    train, split, frame = size.study.train, size.split, trial.frame(target)
    assert split
    pairs = math.ceil(train.batch / ranks)
    steps = train.epochs * train.steps_an_epoch(len(split.training))
    scored = (train.epochs + 1) * len(split.validation) + min(size.unseen, MOST_TEST_PAIRS)
    scaling = len(scaling_snapshots(split.training, size.grid)) * (trial.moments + frame)
    cached = min(size.snapshots, train.cache_gib * 2**30 / size.frame_bytes(target))
    missed = 1 - min(1, cached / (len(split.training) + len(split.validation)))
    loads = cached + missed * (steps // train.steps_a_read * pairs + scored / ranks)
    stepping = steps * trial.training_step(pairs, pairs * size.window_cells)
    return stepping + (scaling + scored * trial.forward) / ranks + loads * frame


def _explain(size: Size, trial: Trial, method: str, target: str) -> float:
    settings, once = size.study.explain, 0.0
    spent = size.study.explanation_record(method, target).stored_result().get("mean_samples")
    if method == "gradient_shap":
        own = settings.gradient_shap
        count = (
            spent or own.samples or min(own.max_samples, max(FEWEST_SAMPLES, GRADIENTS_TIMES_TOLERANCE / own.tolerance))
        )
        passes = count * trial.gradient + 2 * max(2, count // 16) * trial.forward
    elif method == "kernel_shap":
        count = settings.kernel_shap.budget or USUAL_COALITIONS["channel" if size.grid.is_channel else "plane"]
        baselines = settings.baselines if settings.choices(method)["baseline"] == "snapshots" else 1
        if spent:  # The local fit counts passes, and the global one coalitions.
            count = spent / baselines if settings.kernel_shap.is_local(size.grid.is_channel) else spent
        passes = count * baselines * trial.forward
        calibration = min(size.snapshots, calibration_snapshots(size.grid))
        once = calibration * (2 * trial.field(player_kind(size.study)) + 2 * trial.percolation)
    else:
        passes = trial.gradient * (size.outputs(target) if method == "grad_cam" else settings.captum.repeats)
    return once + size.explained * (passes + trial.frame(target) + 1.5 * trial.write)


def _structures(size: Size, trial: Trial, method: str, target: str) -> float:
    """The scale and the percolation, then each snapshot's labels, their storing, and reading them for the overlap."""
    field, signs = 1.5 * trial.read, 1
    count = size.surveyed if method in ("own", "classical") else size.explained
    if method == "classical":
        kind = classical_kind(target, size.grid.is_channel)
        field, signs = trial.field(kind), 1 + kind.signed
    calibration = min(count, size.study.structures.percolation_snapshots) * (method != "kernel_shap")
    each = field + trial.survey * (1 + signs) / 2 + trial.write + trial.read
    return calibration * (3 * field + signs * trial.percolation) + count * each


def _trust(size: Size, trial: Trial) -> float:
    study, pairs = size.study, state.tested(size.study)
    if not pairs:
        return 0.0
    removals = ((3 + size.grid.is_channel) * len(REMOVED) + 6) * trial.forward
    gradients = sum(FEWEST_SAMPLES if method == "gradient_shap" else 2 for method, _ in pairs)
    seconds = len(pairs) * removals + gradients * trial.gradient
    if size.grid.is_channel and study.trust.solver:
        flow = solver_settings(study, size.grid, size.viscosity)
        dns, runs = DnsTrial(flow, trial.world), 2 + len(pairs) * (1 + study.trust.shifts)
        # Loading a field costs about as much as four outputs.
        seconds += runs * (1.1 * study.train.horizon * dns.steps_an_interval * dns.step + 6 * dns.output)
        seconds += sum(2 * (2 + study.trust.shifts) * trial.frame(target) for _, target in pairs)
    return size.tested * seconds
