"""What defines each set of structures: its field, the field's scale, and the threshold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hpcxai.flow.fluctuations import Fluctuations
from hpcxai.flow.statistics import MeanFlow, WallUnits
from hpcxai.learn.split import spread
from hpcxai.parallel.world import World
from hpcxai.stages import state
from hpcxai.stages.norms import Norms
from hpcxai.stages.resources import REMEMBERED_BYTES
from hpcxai.store.reader import read_arrays
from hpcxai.store.series import Series
from hpcxai.store.writer import write_arrays
from hpcxai.structures.classical import KINDS, Kind, classical_kind
from hpcxai.structures.criteria import Criterion, magnitude, measure_scale
from hpcxai.structures.percolation import Percolation
from hpcxai.structures.segmentation import Segmenter
from hpcxai.study import Study

FieldOf = Callable[[int], np.ndarray]


class Remembered:
    """A `FieldOf` that keeps its first fields, since the scale, the percolation and the labels each ask for them."""

    def __init__(self, field_of: FieldOf) -> None:
        self._field_of = field_of
        self.fields: dict[int, np.ndarray] = {}

    def __call__(self, index: int) -> np.ndarray:
        if (field := self.fields.get(index)) is None:
            field = self._field_of(index)
            if (len(self.fields) + 1) * field.nbytes <= REMEMBERED_BYTES:
                self.fields[index] = field
        return field


class Found(NamedTuple):
    labels: np.ndarray
    fields: dict[str, np.ndarray]
    """Further fields to average over the structures."""
    columns: dict[str, np.ndarray]
    """Further columns of their table."""


class Definition(NamedTuple):
    """A user's masks have no threshold and no percolation."""

    find: Callable[[int, Fluctuations], Found]
    threshold: float | None = None
    percolation: Percolation | None = None
    uses_pressure: bool = False


@dataclass(frozen=True)
class Context:
    """A flow with its mean, and the ranks that work on it."""

    study: Study
    series: Series
    mean: MeanFlow
    world: World

    def flow(self, index: int, with_pressure: bool = False) -> Fluctuations:
        return Fluctuations.of(self.series.snapshot(index, with_pressure), self.series, self.mean, self.world.device)

    def masked(self, values: np.ndarray, index: int) -> np.ndarray:
        """Zero, and so below any threshold, where a vector is not valid."""
        valid = self.series.valid(index)
        return values if valid is None else values * valid

    def field_of(self, kind: Kind) -> FieldOf:
        return lambda index: self.masked(kind(self.flow(index, kind.uses_pressure)), index)

    @property
    def segmenter(self) -> Segmenter:
        grid, settings = self.series.grid, self.study.structures
        if not grid.is_channel:
            return Segmenter.of_cells(grid, settings.min_cells)
        unit = WallUnits.of(self.mean.velocity, grid, self.series.viscosity).length
        return Segmenter(grid, (settings.min_size * unit) ** 3)


def calibrate(
    folder: Path,
    field_of: FieldOf,
    measure: Callable[[], np.ndarray | float],
    signed: bool,
    segmenter: Segmenter,
    indices: Sequence[int],
    world: World,
) -> tuple[Criterion, Percolation]:
    """Measure the field's scale and its percolation over these snapshots, unless the folder has them already."""
    scale_path, sweep_path = folder / "scale.h5", folder / "percolation.h5"
    if not world.on_root(scale_path.exists):
        criterion = Criterion(measure(), signed)
        sweep = segmenter.percolation(lambda index: criterion(field_of(index)), indices, world)
        world.on_root(lambda: sweep.write(sweep_path))
        world.on_root(lambda: write_arrays(scale_path, {"scale": np.array(criterion.scale, np.float32, ndmin=3)}))
    return Criterion(read_arrays(scale_path)[0]["scale"], signed), Percolation.read(sweep_path)


def calibrate_kind(
    context: Context,
    kind: Kind,
    segmenter: Segmenter,
    indices: Sequence[int],
    folder: Path,
    field_of: FieldOf | None = None,
) -> tuple[Criterion, Percolation]:
    grid, world, field_of = context.series.grid, context.world, field_of or Remembered(context.field_of(kind))

    def measure() -> np.ndarray | float:
        return measure_scale(field_of, indices, grid, world, grid.is_channel, centred=True) if kind.standardised else 1

    return calibrate(folder, field_of, measure, kind.signed, segmenter, indices, world)


def heat_of(context: Context, method: str, target: str) -> FieldOf:
    norms = Norms(context.study, method, target)
    return lambda index: context.masked(norms(index), index)


def calibrate_maps(context: Context, method: str, target: str, folder: Path) -> tuple[Criterion, float, Percolation]:
    """‖φ‖ > H √⟨‖φ‖²⟩, with the mean square and H from the maps that are stored whole."""
    settings, grid, world = context.study.structures, context.series.grid, context.world
    heat = Remembered(heat_of(context, method, target))
    kept = world.on_root(lambda: state.kept(context.study, method, target))

    def measure() -> np.ndarray:
        return measure_scale(heat, kept, grid, world, grid.is_channel and settings.scale == "height")

    chosen = spread(kept, settings.percolation_snapshots)
    criterion, sweep = calibrate(folder, heat, measure, False, context.segmenter, chosen, world)
    return criterion, settings.threshold or sweep.best, sweep


def define(context: Context, method: str, target: str, indices: Sequence[int], scratch: Path) -> Definition:
    """Collective. `scratch` keeps the calibration until the set is finished."""
    if method == "classical":
        return _classical(context, target, indices, scratch)
    if method == "kernel_shap":
        return _players(context, target)
    if method == "own" and context.study.own[target].kind == "masks":
        return _masks(context, target)
    return _hot_regions(context, method, target, scratch)


def _hot_regions(context: Context, method: str, target: str, scratch: Path) -> Definition:
    study, segmenter, heat = context.study, context.segmenter, heat_of(context, method, target)
    is_streamed = context.world.on_root(lambda: bool(state.streamed(study, method, target)))
    folder = study.stream_record(method, target).folder if is_streamed else scratch
    criterion, threshold, sweep = calibrate_maps(context, method, target, folder)
    return Definition(lambda index, flow: hot_regions(heat(index), criterion, threshold, segmenter), threshold, sweep)


def hot_regions(norm: np.ndarray, criterion: Criterion, threshold: float, segmenter: Segmenter) -> Found:
    return Found(segmenter.labels(criterion(norm), threshold), {"attribution": norm}, {})


def _masks(context: Context, name: str) -> Definition:
    segmenter, heat = context.segmenter, heat_of(context, "own", name)
    return Definition(lambda index, flow: Found(segmenter.labels([heat(index)], 0.5), {}, {}))


def _classical(context: Context, name: str, indices: Sequence[int], scratch: Path) -> Definition:
    settings, segmenter = context.study.structures, context.segmenter
    kind = classical_kind(name, context.series.grid.is_channel)
    known, some = Remembered(context.field_of(kind)), spread(indices, settings.percolation_snapshots)
    criterion, sweep = calibrate_kind(context, kind, segmenter, some, scratch, known)
    chosen = settings.thresholds.get(name, kind.usual)
    threshold = chosen if isinstance(chosen, float) else sweep.best

    def find(index: int, flow: Fluctuations) -> Found:
        field = known.fields.pop(index) if index in known.fields else context.masked(kind(flow), index)
        return Found(segmenter.labels(criterion(field), threshold), {}, {})

    return Definition(find, threshold, sweep, kind.uses_pressure)


def player_kind(study: Study) -> Kind:
    """A quantity's players are where it passes H in its own units."""
    name = study.explain.kernel_shap.players
    kind = classical_kind(name, study.is_channel)
    return kind if kind is KINDS.get(name) else replace(kind, standardised=False)


def player_threshold(study: Study, sweep: Percolation) -> float:
    return study.explain.kernel_shap.threshold or player_kind(study).usual or sweep.best


def _players(context: Context, target: str) -> Definition:
    """Kernel SHAP's structures are its players. The other methods' whole maps are averaged over them, to compare."""
    study = context.study
    players = Series(study.explanation_record("kernel_shap", target).folder)
    sweep = Percolation.read(players.folder / "percolation.h5")
    others: dict[str, Series] = {
        m: Series(study.explanation_record(m, target).folder) for m in study.explain.methods if m != "kernel_shap"
    }

    def find(index: int, flow: Fluctuations) -> Found:
        arrays, _ = read_arrays(players.path(index))
        unknown = np.broadcast_to(np.nan, players.grid.shape)
        fields = {name: magnitude(m.read(index)) if index in m.indices else unknown for name, m in others.items()}
        columns = {"shapley_value": arrays["values"], "standard_error": arrays["standard_error"]}
        return Found(players.read(index, ["labels"])[0], fields, columns)

    return Definition(find, player_threshold(study, sweep), sweep)
