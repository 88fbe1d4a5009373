import numpy as np
import pytest

import hpcxai as hx
from hpcxai.device import Device
from hpcxai.dns.experiment import Experiment, settings_to_hold
from hpcxai.flow.derivatives import derivative
from hpcxai.flow.statistics import volume_mean


@pytest.fixture(scope="module")
def case(finished_channel):
    study = hx.Study.load(finished_channel)
    series, mean = hx.open_series(study.folder), hx.MeanFlow.read(study.folder / "budget")
    return series, mean, Experiment(study.flow, series.grid, mean, Device())


def test_undamped_run_arrives_at_the_next_snapshot(case):
    series, _, experiment = case
    velocity, later = series.read(13), series.read(14)
    arrived = experiment.run(velocity, 0, 0.04, experiment.steps_for(velocity, 0.04)).flow.total
    assert np.linalg.norm(arrived - later) < 0.005 * np.linalg.norm(velocity - later)


def test_damped_field_is_the_nearest_one_with_continuity_and_no_slip(case):
    series, mean, experiment = case
    grid, velocity = series.grid, series.read(13)
    damping = 0.5 * (np.random.default_rng(0).random(grid.shape) < 0.2)
    start = experiment.run(velocity, damping, 0, 0).flow.total
    assert np.abs(sum(derivative(u, grid, d) for u, d in zip(start, "xyz", strict=True))).max() < 1e-9
    assert np.abs(start[:, [0, -1]]).max() < 1e-10
    # What the projection drops is orthogonal to every field that the solver can hold.
    dropped, other = velocity - damping * (velocity - mean.velocity) - start, series.read(5) - series.read(9)
    norms = np.sqrt([volume_mean((field**2).sum(axis=0), grid) for field in (dropped, other)])
    assert abs(volume_mean((dropped * other).sum(axis=0), grid)) < 1e-5 * norms.prod()


@pytest.mark.parametrize("imported", [False, True])
def test_damping_everywhere_removes_the_known_energy(case, imported):
    series, mean, experiment = case
    if imported:
        experiment = Experiment(settings_to_hold(series.grid, series.viscosity), series.grid, mean, Device())
    velocity = series.read(13)
    energy = volume_mean(((velocity - mean.velocity) ** 2).sum(axis=0), series.grid) / 2
    found = [experiment.run(velocity, share, 0, 0).energy for share in (0, 0.2)]
    assert found == pytest.approx([energy, 0.64 * energy], rel=2e-3)
