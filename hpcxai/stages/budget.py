"""The mean flow and its Reynolds stresses; in a channel, also the averaged TKE budget."""

import io

import numpy as np
import pandas as pd

from hpcxai.device import Device, to_host
from hpcxai.flow.budget import TERMS, each_term
from hpcxai.flow.fluctuations import Fluctuations
from hpcxai.flow.statistics import MeanFlow, WallUnits, moments, plane_mean, volume_mean
from hpcxai.parallel.world import World
from hpcxai.progress import log
from hpcxai.stages import state
from hpcxai.stages.parts import Measure, Parts, finish, scratch
from hpcxai.store.series import Series, snapshot_path
from hpcxai.store.writer import write_arrays
from hpcxai.study import Study


def run(study: Study, world: World) -> None:
    world.on_root(lambda: state.require(state.flow(study), study, state.flow_stage(study)))
    if world.on_root(lambda: state.budget(study)):
        return log.info("budget: already done")
    series, record, inputs = Series(study.snapshots_folder), study.budget_record, state.budget_inputs(study)
    world.on_root(record.write)
    folder = scratch(record, [inputs, study.budget.keep_terms])
    first = Parts(folder / "mean", series.indices, series.grid)
    first.fill("mean flow", _moments(series, world.device), world, threaded=True)
    mean = world.on_root(lambda: MeanFlow.of_moments(first.total().means))
    second = Parts(folder / "terms", series.indices, series.grid)
    if series.grid.is_channel:
        second.fill("budget", term_profiles(study, series, mean, world.device), world, threaded=True)

    def save() -> None:
        blocks = first.total()
        arrays, sums = {"velocity": mean.velocity, "stresses": mean.stresses}, dict(blocks.sums)
        if series.grid.is_channel:
            history, terms = pd.read_csv(io.BytesIO(b"".join(second.csv()))), second.total()
            arrays |= {name: terms.means[name] for name in TERMS} | {"history": history.to_numpy()}
            sums |= terms.sums
            re_tau = series.grid.y.length / 2 / WallUnits.of(mean.velocity, series.grid, series.viscosity).length
            log.info(f"budget: Re_tau = {re_tau:.1f} over {len(series)} snapshots")
        if sums.pop("flagged", None) is not None:
            arrays["flagged"] = blocks.means["flagged"]
            invalid, outliers = arrays["flagged"].mean(axis=(1, 2, 3))
            log.info(f"budget: {invalid:.2%} of the vectors are invalid in the files, and {outliers:.2%} are outliers")
        write_arrays(record.folder / "statistics.h5", arrays)
        write_arrays(record.folder / "blocks.h5", sums)
        finish(record, inputs, {"snapshots": len(series), "kept_terms": study.budget.keep_terms})

    world.on_root(save)


def _moments(series: Series, device: Device) -> Measure:
    """With, for a measurement, which vectors are invalid in the file and which are outliers."""

    def measure(index: int) -> tuple[dict[str, np.ndarray], None]:
        sums = moments(series, index, device)
        if "flags" in series.names:
            sums["flagged"] = series.read(index, ["flags"]) == np.reshape([1, 2], (2, 1, 1, 1))
        return sums, None

    return measure


def term_profiles(study: Study, series: Series, mean: MeanFlow, device: Device) -> Measure:
    """Each term's plane means, and a row of the history."""
    grid = series.grid

    def measure(index: int) -> tuple[dict[str, np.ndarray], pd.DataFrame]:
        snapshot = series.snapshot(index, with_pressure=True)
        flow = Fluctuations.of(snapshot, series, mean, device)
        if study.budget.keep_terms:
            terms = each_term(flow)
            fields = {name: to_host(field) for name, field in terms.items()}
            write_arrays(
                snapshot_path(study.budget_record.folder / "terms", index), fields, series.attributes(index), grid
            )
            profiles = {name: plane_mean(field, grid) for name, field in terms.items()}
        else:
            profiles = each_term(flow, lambda field: plane_mean(field, grid))
        planes, energy = flow.by_slabs(
            lambda slab: [plane_mean(field, grid) for field in (slab.total[0], slab.along_velocity(slab.velocity))]
        )
        row = {
            "time": snapshot.time,
            "friction_velocity": WallUnits.of(planes[None], grid, series.viscosity).velocity,
            "bulk_velocity": volume_mean(planes, grid),
            "energy": volume_mean(energy, grid) / 2,
        }
        return profiles, pd.DataFrame([row])

    return measure
