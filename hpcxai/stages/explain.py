"""Explain each network's predictions on unseen snapshots, with each method."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from hpcxai.errors import UserError
from hpcxai.explain.engine import Attribution, shard
from hpcxai.flow.statistics import MeanFlow
from hpcxai.parallel.prefetch import behind
from hpcxai.parallel.stopping import stop_if_asked
from hpcxai.parallel.threads import cores_for_torch
from hpcxai.parallel.world import World
from hpcxai.progress import log, progress
from hpcxai.stages import state
from hpcxai.stages.locks import Assignment, in_turn
from hpcxai.stages.methods import METHODS, Explain, Subject
from hpcxai.stages.sets import Context
from hpcxai.stages.streaming import streamer
from hpcxai.store.series import Series, snapshot_path
from hpcxai.store.writer import write_arrays
from hpcxai.study import Study

MEASURES = ("samples", "relative_error", "converged", "completeness_gap")

Thinning = Callable[[int, np.ndarray], dict[str, np.ndarray]]
"""Gives what is stored of a snapshot's map that is not kept whole."""


def run(study: Study, world: World, part: Assignment | None = None) -> None:
    wanted = [pair for pair in study.explained if not part or pair[1] == part.target]
    waiting = world.on_root(lambda: [pair for pair in wanted if _is_waiting(study, *pair)])
    if not waiting:
        return log.info("explain: already done")
    series = Series(study.snapshots_folder)
    for method, target in waiting:
        stop_if_asked(world)
        _explain(Subject(study, series, method, target, world), part)


def _is_waiting(study: Study, method: str, target: str) -> bool:
    state.require(state.model(study, target), study, "train")
    if not (state.unexplained(study, method, target) or state.explained(study, method, target)):
        raise UserError(f"{study.snapshots_folder}: has no unseen pair left. Restore some, or raise flow.snapshots.")
    if state.to_explain(study, method, target)[1]:  # The threshold needs wall units.
        state.require(state.budget(study), study, "budget")
    return not state.explanation(study, method, target)


def share_of(study: Study, method: str, target: str, part: Assignment | None) -> tuple[list[int], list[int]]:
    """`state.to_explain` for one task. Shares are dealt from all unseen snapshots, so progress never shifts them."""
    whole, rest = state.to_explain(study, method, target)
    if not part:
        return whole, rest
    if part.streamed:  # The threshold comes from all the whole maps.
        state.require(not (whole and rest), study, "explain")
    mine = set(state.explaining_order(study)[part.share :: part.shares])
    chosen = [index for index in (rest if part.streamed else whole) if index in mine]
    return ([], chosen) if part.streamed else (chosen, [])


def _explain(subject: Subject, part: Assignment | None) -> None:
    study, world, pair = subject.study, subject.world, (subject.method, subject.target)
    record, turn = study.explanation_record(*pair), partial(in_turn, study.folder, ".".join(pair), world)
    inputs, (whole, rest) = world.on_root(
        lambda: (state.explanation_inputs(study, subject.target), share_of(study, *pair, part))
    )
    with turn():  # The first task stores the calibration, and the others read it.
        world.on_root(lambda: record.write(inputs))
        explain = METHODS[subject.method](subject)
    _store(subject, explain, whole, record.folder)
    if rest:
        with turn():
            thinned = _thinning(subject)
        _store(subject, explain, rest, study.stream_record(*pair).folder, thinned)
    with turn():
        world.on_root(lambda: _finish(subject, inputs))


def _finish(subject: Subject, inputs: Any) -> None:
    """Of an array's tasks, the last one finds nothing left, and records the result."""
    study, pair = subject.study, (subject.method, subject.target)
    if not state.unexplained(study, *pair):
        summary = _summarise(study, *pair)
        study.explanation_record(*pair).write(inputs, summary)
        _log(study, subject.title, summary)


def _store(
    subject: Subject, explain: Explain, indices: Sequence[int], folder: Path, thinned: Thinning | None = None
) -> None:
    """While one snapshot is explained, the next is read, and the last is labelled if it is streamed, and written."""
    series, world = subject.series, subject.world
    choices = {"method": subject.method, "target": subject.target, **subject.choices}
    subject.pairs.following = dict(pairwise(world.share(indices)))

    def write(index: int, result: Attribution, arrays: dict[str, np.ndarray]) -> None:
        attributes = series.attributes(index) | choices | {name: getattr(result, name) for name in MEASURES}
        arrays = thinned(index, result.values) if thinned else arrays
        write_arrays(snapshot_path(folder, index), arrays, attributes, series.grid)

    cores = nullcontext() if world.device.is_gpu else cores_for_torch()
    with progress(subject.title, len(indices)) as advance, cores, behind(world.device) as later:
        for index, group in shard(indices, world, subject.study.folder / "logs"):
            explained = explain(index, group)
            if group.is_root:
                later(partial(write, index, *explained))
            advance(world.size)
    world.barrier()


def _thinning(subject: Subject) -> Thinning:
    study, world = subject.study, subject.world
    world.on_root(study.stream_record(subject.method, subject.target).write)
    context = Context(study, subject.series, MeanFlow.read(study.budget_record.folder), world)
    return streamer(context, subject.method, subject.target)


def _summarise(study: Study, method: str, target: str) -> dict[str, float | None]:
    rows: list[dict] = []
    for record, stored in ((study.explanation_record, state.kept), (study.stream_record, state.streamed)):
        if indices := stored(study, method, target):
            rows += map(Series(record(method, target).folder).attributes, indices)
    samples, errors, converged, gaps = (np.array([row[name] for row in rows], float) for name in MEASURES)
    return {
        "snapshots": len(rows),
        "mean_samples": float(samples.mean()),
        "largest_error": None if np.isnan(errors).any() else float(errors.max()),
        "mean_gap": None if np.isnan(gaps).any() else float(np.abs(gaps).mean()),
        "unconverged": int((converged == 0).sum()),
    }


def _log(study: Study, title: str, summary: dict) -> None:
    error = f", estimated error at most {summary['largest_error']:.1%}" if summary["largest_error"] else ""
    log.info(f"{title}: {summary['snapshots']} snapshots, {summary['mean_samples']:.0f} samples each{error}")
    if summary["snapshots"] < study.explain.snapshots:
        log.info(f"{title}: that is every unseen pair. For {study.explain.snapshots}, raise flow.snapshots")
    if summary["unconverged"]:
        log.info(f"WARNING: {title}: {summary['unconverged']} snapshots ran out of samples before their tolerance")
