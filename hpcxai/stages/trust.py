"""Test the explanations: against the network, against a shuffled network, and in the solver itself."""

from collections.abc import Sequence

import numpy as np
import torch

from hpcxai.dns.experiment import Experiment, Outcome, settings_to_hold
from hpcxai.dns.settings import FlowSettings
from hpcxai.explain.faithfulness import REMOVED, likeness, removal_errors, shuffled
from hpcxai.explain.gradient import FEWEST_SAMPLES
from hpcxai.flow.quantities import Quantity, quantity
from hpcxai.flow.statistics import MeanFlow, plane_mean, volume_mean
from hpcxai.grid import Grid
from hpcxai.learn.split import pairs_in, spread
from hpcxai.parallel.world import World
from hpcxai.progress import log
from hpcxai.stages import state
from hpcxai.stages.methods import METHODS, Subject
from hpcxai.stages.parts import Measure, Parts, finish, scratch
from hpcxai.stages.sets import Context, heat_of
from hpcxai.store.series import Series, snapshot_indices
from hpcxai.store.writer import write_arrays
from hpcxai.structures.classical import KINDS, Q_EVENTS
from hpcxai.structures.criteria import Criterion, finite_scale, magnitude
from hpcxai.study import Study


def run(study: Study, world: World) -> None:
    pairs = state.tested(study)
    if not pairs:
        return log.info("trust: there is nothing to test")
    world.on_root(lambda: state.require(state.overlap(study), study, "structures"))
    if world.on_root(lambda: state.trust(study)):
        return log.info("trust: already done")
    series, record = Series(study.snapshots_folder), study.trust_record
    context = Context(study, series, MeanFlow.read(study.budget_record.folder), world)
    inputs, indices = world.on_root(lambda: (state.trust_inputs(study), _snapshots(study)))
    world.on_root(record.write)
    folder, parts = scratch(record, inputs), {}
    for pair in pairs:
        name = study.structure_record(*pair).folder.name
        measure = faithfulness(context, *pair)
        parts[name] = Parts(folder / name, indices, series.grid).fill(f"faithfulness of {name}", measure, world)
    if series.grid.is_channel and study.trust.solver:
        torch.cuda.empty_cache()  # CuPy needs the room for a whole DNS.
        measure = solver_test(context, pairs)
        parts["solver"] = Parts(folder / "solver", indices, series.grid).fill("solver test", measure, world)

    def save() -> None:
        for name, each in parts.items():
            write_arrays(record.folder / f"{name}.h5", each.total().sums)
        finish(record, inputs, {"snapshots": indices, "tests": list(parts), "removed": REMOVED})

    world.on_root(save)


def _snapshots(study: Study) -> list[int]:
    whole_pairs = set(pairs_in(snapshot_indices(study.snapshots_folder), study.train.horizon))
    kept = whole_pairs.intersection(*(state.kept(study, *pair) for pair in state.tested(study)))
    return sorted(spread(state.require(sorted(kept), study, "explain"), study.trust.snapshots))


def _shifted(field: np.ndarray, grid: Grid, random: np.random.Generator) -> np.ndarray:
    """Moved by a quarter to three quarters of each periodic length: the same shapes and heights, elsewhere."""
    offsets = [random.integers(grid.shape[axis] // 4, 3 * grid.shape[axis] // 4 + 1) for axis in grid.homogeneous]
    return np.roll(field, offsets, grid.homogeneous)


def faithfulness(context: Context, method: str, target: str) -> Measure:
    study, series, grid, alone = context.study, context.series, context.series.grid, context.world.alone()
    subject = Subject(study, series, method, target, alone)
    model, heat = subject.fast_model(), heat_of(context, method, target)
    # A shuffled network's map may converge slowly, and its likeness needs no accuracy.
    quick = study.with_overrides([f"explain.gradient_shap.samples={FEWEST_SAMPLES}"])
    random_subject = Subject(quick, series, method, target, alone)
    random_subject.predictor = shuffled(subject.predictor, study.seed)
    explain_random = METHODS[method](random_subject)

    def by_place(sizes: np.ndarray, index: int) -> np.ndarray:
        """In a channel all maps vary alike with height, which says nothing of the network."""
        if grid.is_channel:
            return (sizes / finite_scale(plane_mean(np.square(sizes, dtype=np.float64), grid)))[1:-1].ravel()
        return sizes[context.masked(np.ones(grid.shape, bool), index)]

    def measure(index: int) -> tuple[dict[str, np.ndarray], None]:
        problem, random = subject.problem(model, index), np.random.default_rng([study.seed, index])
        speed = magnitude((problem.x - subject.predictor.mean_velocity).cpu().numpy())
        scores = {"attribution": heat(index), "speed": speed, "random": random.random(grid.shape, np.float32)}
        if grid.homogeneous:
            scores["shifted"] = _shifted(scores["attribution"], grid, random)
        sums = removal_errors(problem, {name: context.masked(score, index) for name, score in scores.items()})
        own = by_place(scores["attribution"], index)
        others = {"shuffled": magnitude(explain_random(index, alone)[0].values), "speed": speed}
        return sums | {f"like_{name}": likeness(own, by_place(sizes, index)) for name, sizes in others.items()}, None

    return measure


def _effect(term: Quantity, damped: Outcome, intact: Outcome, region: np.ndarray, grid: Grid) -> np.ndarray:
    """Volume means: of the change's size, of the change, of the energy removed, and of the region."""
    change, solver_grid = term(damped.flow) - term(intact.flow), intact.flow.grid
    size = intact.flow.xp.sqrt((change**2).sum(axis=0))
    means = volume_mean(size, solver_grid), volume_mean(change[0], solver_grid)
    return np.array([*means, intact.energy - damped.energy, volume_mean(region, grid)])


def solver_settings(study: Study, grid: Grid, viscosity: float) -> FlowSettings:
    """The study's own, or for an imported flow, those of a solver that holds its grid."""
    return settings_to_hold(grid, viscosity) if study.source else study.flow


def solver_test(context: Context, pairs: Sequence[tuple[str, str]]) -> Measure:
    """For each set, `_effect` of its structures, of Q events, and of its structures shifted."""
    study, series, grid = context.study, context.series, context.series.grid
    experiment = Experiment(solver_settings(study, grid, series.viscosity), grid, context.mean, context.world.device)
    labels = {pair: Series(study.structure_record(*pair).folder / "labels") for pair in pairs}
    q_events = context.field_of(KINDS["q_events"])

    def measure(index: int) -> tuple[dict[str, np.ndarray], None]:
        velocity, random = series.read(index), np.random.default_rng([study.seed, index])
        duration = series.attributes(index + study.train.horizon)["time"] - series.attributes(index)["time"]
        steps = experiment.steps_for(velocity, duration)

        def damp(region: np.ndarray | bool) -> Outcome:
            return experiment.run(velocity, study.trust.damping * region, duration, steps)

        events = context.segmenter.labels(Criterion(signed=True)(q_events(index)), Q_EVENTS) > 0
        intact, without_events, sums = damp(False), damp(events), {}
        for (_, target), stored in labels.items():
            term, own = quantity(target), stored.read(index)[0] > 0
            regions = [own, *(_shifted(own, grid, random) for _ in range(study.trust.shifts))]
            structures, *shifts = (_effect(term, damp(region), intact, region, grid) for region in regions)
            of_events = _effect(term, without_events, intact, events, grid)
            sums[stored.folder.parent.name] = np.stack([structures, of_events, np.mean(shifts, axis=0)])
        return sums, None

    return measure
