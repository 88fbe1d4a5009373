"""The public names, and results as xarray and pandas objects."""

import inspect

import numpy as np
import pytest
import xarray as xr
from channels import Flow, stretched, write_hdf5
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import python

import hpcxai as hx


def test_every_public_name_loads_and_has_a_docstring():
    import hpcxai.explain.gradient  # noqa: F401 - The subpackage must not hide the function.

    assert inspect.isfunction(hx.explain)
    # A dataclass without a docstring gets its signature as one.
    assert not [name for name in hx.__all__ if (getattr(hx, name).__doc__ or f"{name}(").startswith(f"{name}(")]


def test_help_imports_nothing_heavy():
    lines = python("-X", "importtime", "-m", "hpcxai", "--help").stderr.splitlines()
    imported = {line.split("|")[-1].strip() for line in lines}
    assert "typer" in imported
    assert not imported & {"numpy", "h5py", "torch", "mpi4py", "pydantic", "xarray"}


def along(size):
    place = st.integers(-size, size - 1)
    return place | st.slices(size).filter(lambda part: range(size)[part]) | st.lists(place, min_size=1, max_size=3)


@pytest.fixture(scope="module")
def lazy_and_whole(finished_channel):
    flow = hx.open_series(finished_channel.with_suffix(""))
    whole = xr.DataArray([flow.read(index)[1] for index in flow.indices], dims=("time", "y", "z", "x"))
    return flow.to_xarray()["v"], whole


@given(st.fixed_dictionaries({"time": along(16), "y": along(25), "z": along(18), "x": along(16)}))
def test_lazy_indexing_is_that_of_the_whole_array(lazy_and_whole, places):
    lazy, whole = lazy_and_whole
    assert_array_equal(lazy.isel(places).values, whole.isel(places).values, strict=True)


def test_only_the_chosen_snapshots_are_read_and_a_lost_one_is_an_error(finished_jet, copy_of):
    flow = hx.open_series(copy_of(finished_jet).with_suffix(""))
    fields = flow.to_xarray()
    flow.path(21).unlink()
    assert_array_equal(fields["u"].sel(snapshot=[19, 22]), [flow.read(19)[0], flow.read(22)[0]])
    assert_array_equal(fields["v"].sel(time=22 * 0.25, method="nearest"), flow.read(22)[1])
    with pytest.raises(hx.UserError, match=r"000021\.h5: is missing"):
        fields["u"].mean()


def test_channel_results_agree_with_sums_over_the_fields(finished_channel):
    run = hx.open_run(finished_channel.with_suffix(""))
    fields, profiles = run.fields(["velocity", "fluctuation", "dissipation"]).astype(float), run.profiles()
    means = {"U": fields.u, "uv": fields.fluctuation_u * fields.fluctuation_v, "dissipation": fields.dissipation}
    for name, field in means.items():
        assert_allclose(profiles[name], field.mean(["time", "z", "x"]), rtol=1e-4, atol=1e-5)
    bulk = fields.u.mean(["z", "x"]) @ xr.DataArray(run.flow.grid.y.weights / 2, dims="y")
    assert_allclose(run.flow_history()["bulk_velocity"].loc[fields.time], bulk, rtol=1e-5)
    assert run.training_history("production").index.tolist() == [1, 2]

    sweep, found = run.percolation("classical", "streaks"), run.structures("classical", "streaks")
    assert sweep["count"][found.threshold] == len(found.table)
    assert sweep["volume"][found.threshold] == pytest.approx(found.table["volume"].sum())
    maps = run.maps("gradient_shap", "production").to_xarray()
    assert (maps["samples"].values.tolist(), maps.method) == ([8, 8], "gradient_shap")
    with pytest.raises(hx.UserError, match=r"Did you mean \('classical', 'chong'\)"):
        run.structures("classical", "chung")


def test_plane_results(finished_jet):
    run = hx.open_run(finished_jet)
    fields = run.fields("velocity,flags").squeeze("z", drop=True)
    mean = fields.u.where(fields["flags"] == 0).mean("time")
    xr.testing.assert_allclose(run.profiles()["U"].where(mean.notnull()), mean, atol=1e-5)
    assert list(run.maps("kernel_shap", "velocity").to_xarray()) == ["labels"]
    with pytest.raises(hx.UserError, match="production needs"):
        run.fields("production")


def test_saved_maps_come_back_through_an_import_that_reverses_cuts_and_adds_points(tmp_path):
    flow = Flow(stretched(np.linspace(1, -1, 33)[1::2]), nz=8, end_points=1)
    for step in range(3):
        write_hdf5(tmp_path / "dns" / f"field_{700 + 5 * step}.h5", flow.variables(step / 4))
    (study := tmp_path / "study.toml").write_text(
        'device = "cpu"\ntrain.targets = []\nstructures = {classical = [], min_size = 0}\n'
        'import = {kind = "channel", path = "dns", axes = "yzx"}\n'
        'own = {vector.path = "vector", mask = {path = "mask", kind = "masks"}, bare = {path = "bare", axes = "xyz"}}\n'
    )
    values = np.random.default_rng(0).normal(size=(3, *hx.import_flow(study).grid.shape)).astype(np.float32)
    for arguments, message in [
        (("other", 1, values), r"no section \[own.other\]"),
        (("bare", 1, values), "files that you write yourself"),
        (("vector", 3, values), "no snapshot 3"),
        (("vector", 1, values.T), "in \\(y, z, x\\) order"),
        (("vector", 1, values * np.nan), "finite numbers"),
        (("mask", 1, values), "this flow needs"),
    ]:
        with pytest.raises(hx.UserError, match=message):
            hx.save_map(study, *arguments)
    assert hx.save_map(study, "vector", 1, values).name == "map_000705.h5"
    hx.save_map(study, "mask", 1, values[0] > 1)
    study.write_text(study.read_text().replace(', bare = {path = "bare", axes = "xyz"}', ""))
    found = hx.all_structures(study)
    values[:, [0, -1]] = 0
    assert_array_equal(hx.open_run(study).maps("own", "vector").read(1), values)
    assert_array_equal(found["own", "mask"].labels(1) > 0, values[0] > 1)
