"""A projection, not a measurement, of the paper's study on many GPUs."""

import math
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace

from benchmarks.measure import Row
from benchmarks.scaling import model
from hpcxai.cli import TEMPLATES
from hpcxai.dns.channel import modes_of, steps_an_interval
from hpcxai.errors import UserError
from hpcxai.learn.unet import UNet
from hpcxai.parallel.world import World
from hpcxai.stages.forecast import GRADIENTS_TIMES_TOLERANCE
from hpcxai.stages.resources import Size
from hpcxai.stages.train import MOST_TEST_PAIRS
from hpcxai.study import Study


@dataclass(frozen=True)
class Assumed:
    """Seconds on one GPU, where the first three are the H100's targets, and bytes a second. `--assume` sets them."""

    dns_step: float = 0.014
    gradient: float = 0.0675
    training_field: float = 0.2
    terms: float = 0.1
    structures: float = 0.8
    """For one set in one snapshot, on one CPU core."""
    cores_a_gpu: float = 6
    """That find structures side by side."""
    gpus_a_node: float = 8
    within_node: float = 200e9
    between_nodes: float = 25e9
    latency: float = 10e-6
    disk_a_rank: float = 2e9
    disk_in_all: float = 50e9

    def network(self, ranks: int) -> model.Network:
        return model.Network(self.within_node if ranks <= self.gpus_a_node else self.between_nodes, self.latency)

    def disk_seconds(self, size: float, ranks: int) -> float:
        return size / min(ranks * self.disk_a_rank, self.disk_in_all)


def _simulate(size: Size, a: Assumed, ranks: int) -> float:
    flow, modes = size.study.flow, modes_of(size.study.flow)
    step = a.dns_step * model.dns_imbalance(modes, ranks) / ranks
    step += a.network(ranks).seconds(model.dns_step(modes, 8, ranks), ranks)
    written = flow.count * (16 * size.cells + 16 * modes.polynomials * 2 * len(modes))  # With the checkpoints.
    return step * steps_an_interval(flow) * (flow.transient_intervals + flow.count) + a.disk_seconds(written, ranks)


def _train(size: Size, a: Assumed, gpus: int) -> float:
    """Targets side by side, each on no more ranks than its batch has pairs. Reading overlaps the steps."""
    train, split = size.study.train, size.split
    assert split
    ranks, network = min(gpus, train.batch), UNet(3, 1, size.grid.kinds, train.width, train.levels)
    at_once = min(gpus // ranks, len(train.targets))

    def reading(snapshots: float) -> float:
        return a.disk_seconds(snapshots * at_once * 12 * size.cells, ranks * at_once)

    steps, sums = train.steps_a_read, a.network(ranks).seconds(model.training_step(network, ranks), ranks)
    computing = (steps * a.training_field * size.window_cells / size.cells + a.terms) * train.batch / ranks
    each_read = max(computing + steps * sums, reading(2 * train.batch))
    scored = (train.epochs + 1) * len(split.validation) + MOST_TEST_PAIRS
    scoring = max(scored * (a.gradient / 2 + a.terms) / ranks, reading(scored))
    reads = train.epochs * len(split.training) / train.batch
    return math.ceil(len(train.targets) / at_once) * (reads * each_read + scoring)


def stage_hours(size: Size, a: Assumed, gpus: int) -> dict[str, float]:
    study, snapshot = size.study, 16 * size.cells
    explanations = len(study.explained) * size.explained
    # The structures of streamed maps are found while the next is explained.
    sets = len(study.sets) * size.explained - len(study.explained) * (size.explained - size.kept)
    gradients = GRADIENTS_TIMES_TOLERANCE / study.explain.gradient_shap.tolerance
    explaining = (1 + 1 / 16) * gradients * a.gradient + a.terms  # With the completeness gap's passes.
    seconds = {
        "simulate": min(_simulate(size, a, ranks) for ranks in range(1, min(gpus, modes_of(study.flow).pairs) + 1)),
        "budget": size.snapshots * a.terms / gpus + a.disk_seconds(2 * size.snapshots * snapshot, gpus),
        "train": _train(size, a, gpus),
        "explain": max(explanations * explaining / gpus, a.disk_seconds(2 * explanations * snapshot, gpus)),
        "structures": max(
            sets * a.structures / (gpus * a.cores_a_gpu), a.disk_seconds(size.explained * snapshot, gpus)
        ),
    }
    return {stage: taken / 3600 for stage, taken in seconds.items()}


def projection(options: Namespace, world: World) -> Iterator[Row]:
    given = {key: float(value) for key, value in (item.split("=") for item in options.assume)}
    if unknown := given.keys() - (known := [field.name for field in fields(Assumed)]):
        raise UserError(f"--assume {min(unknown)}: choose from {', '.join(known)}.")
    study, assumed = Study.load(TEMPLATES / "channel.toml"), replace(Assumed(), **given)
    size = Size(study, modes_of(study.flow).grid, range(study.flow.count), 1 / study.flow.re_tau, 16)
    single = 3600 * sum(stage_hours(size, assumed, 1).values())
    for gpus in (1, 8, 64, 512):
        hours = {f"{stage}, hours": taken for stage, taken in stage_hours(size, assumed, gpus).items()}
        yield Row(
            f"PROJECTED: the paper's study on {gpus} GPUs",
            3600 * sum(hours.values()),
            "on one",
            single,
            "48 hours" if gpus == 1 else "none",
            None,
            hours,
        )
