"""Find every set of structures, and measure each set and how the sets overlap."""

from functools import partial

import numpy as np

from hpcxai.errors import UserError
from hpcxai.flow.statistics import MeanFlow
from hpcxai.parallel.world import World
from hpcxai.progress import log
from hpcxai.stages import own_maps, state
from hpcxai.stages.parts import Measured, Parts, fill_together, finish, scratch
from hpcxai.stages.scene import Scene
from hpcxai.stages.sets import Context, define
from hpcxai.stages.streaming import Early
from hpcxai.store.files import write_file
from hpcxai.store.series import Series, snapshot_path
from hpcxai.store.writer import write_arrays
from hpcxai.structures.overlap import AND, intersections, occupancy
from hpcxai.study import Study


def run(study: Study, world: World) -> None:
    world.on_root(lambda: state.require(state.budget(study), study, "budget"))
    world.on_root(
        lambda: state.require(all(state.explanation(study, *pair) for pair in study.explained), study, "explain")
    )
    own_maps.run(study, world)
    if world.on_root(lambda: state.overlap(study)):
        return log.info("structures: already done")
    shared = world.on_root(lambda: _shared_snapshots(study))
    context = Context(study, Series(study.snapshots_folder), MeanFlow.read(study.budget_record.folder), world)
    waiting = world.on_root(lambda: [pair for pair in study.sets if not state.structures(study, *pair)])
    groups: dict[tuple[int, ...], list[_Set]] = {}
    for each in (_Set(context, method, target) for method, target in waiting):
        groups.setdefault(tuple(each.indices), []).append(each)
    for group in groups.values():
        _find(context, group)
    _overlap(context, shared)


def _shared_snapshots(study: Study) -> list[int]:
    chosen = {pair: state.structure_snapshots(study, *pair) for pair in study.sets}
    shared = sorted(set.intersection(*map(set, chosen.values())))
    if not shared:
        spans = "; ".join(f"{'-'.join(pair)} has {str(indices[:4])[1:-1]}, ..." for pair, indices in chosen.items())
        raise UserError(
            f"{study.folder}: the sets of structures share no snapshot, so they cannot be compared: {spans}. Give "
            "your own maps for the explained snapshots, or leave the networks out with train.targets = []."
        )
    return shared


class _Set:
    """One set of structures, calibrated. To make it is collective."""

    def __init__(self, context: Context, method: str, target: str) -> None:
        self.study, world = context.study, context.world
        self.record = record = self.study.structure_record(method, target)
        self.inputs, self.indices = world.on_root(
            lambda: (
                state.structure_inputs(self.study, method, target),
                state.structure_snapshots(self.study, method, target),
            )
        )
        world.on_root(record.write)
        folder = scratch(record, self.inputs)
        self.definition = define(context, method, target, self.indices, folder)
        self.parts = Parts(folder, self.indices, context.series.grid)
        self.early = Early(record, self.inputs, self.definition.threshold)

    def measure(self, scene: Scene) -> Measured:
        labels = snapshot_path(self.record.folder / "labels", scene.index)
        if measured := self.early.take(scene.index, labels):
            return measured
        return scene.store(self.definition.find(scene.index, scene.flow), labels, bool(self.study.explain.keep))

    def save(self) -> None:
        folder, (_, threshold, sweep, _) = self.record.folder, self.definition
        write_file(folder / "table.csv", self.parts.csv())
        sums, title = self.parts.total().sums, f"structures of {folder.name}"
        count = int(sums["kept"][:, 0].sum())
        if sweep:
            sweep.write(folder / "percolation.h5")
        write_arrays(folder / "statistics.h5", sums)
        finish(self.record, self.inputs, {"threshold": threshold, "snapshots": self.indices, "structures": count})
        log.info(f"{title}: {f'H = {threshold:.3g}, ' if sweep else ''}{count / len(self.indices):.1f} a snapshot")
        if sweep and threshold == sweep.best and not sweep.has_peak:
            log.info(f"WARNING: {title}: their count has no maximum, so H keeps the top tenth")


def _find(context: Context, sets: list[_Set]) -> None:
    """Sets on the same snapshots share each one's flow and averaged quantities."""
    load = partial(Scene, context, with_pressure=any(each.definition.uses_pressure for each in sets))
    fill_together("structures", {each.parts: each.measure for each in sets}, load, context.world, threaded=True)
    for each in sets:
        context.world.on_root(each.save)


def _overlap(context: Context, indices: list[int]) -> None:
    """On the snapshots that all sets share, and with the structures too small to keep."""
    study, grid, record = context.study, context.series.grid, context.study.overlap_record
    folders = [study.structure_record(*pair).folder for pair in study.sets]
    sets = {folder.name: Series(folder / "labels") for folder in folders}
    inputs = context.world.on_root(lambda: state.overlap_inputs(study))

    def measure(index: int) -> tuple[dict[str, np.ndarray], None]:
        return {"shares": occupancy({name: labels.read(index)[0] != 0 for name, labels in sets.items()}, grid)}, None

    parts = Parts(scratch(record, inputs), indices, grid).fill("overlap", measure, context.world, threaded=True)

    def save() -> None:
        write_arrays(record.folder / "overlap.h5", parts.total().sums)
        names = [AND.join(group) for group in intersections(list(sets))]
        whole = {index for pair in study.explained if pair[0] != "kernel_shap" for index in state.kept(study, *pair)}
        order = sorted(filter(set(indices).__contains__, state.explaining_order(study)), key=lambda i: i not in whole)
        finish(record, inputs, {"sets": names, "snapshots": indices, "order": order})

    context.world.on_root(save)
