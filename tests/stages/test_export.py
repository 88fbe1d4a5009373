"""Exports, read back by VTK and xarray."""

import pickle
import resource
import shutil
import tarfile
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from channels import Flow, stretched, write_hdf5
from numpy.testing import assert_allclose, assert_array_equal
from support import contents, hpcxai, one_message
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkCommonExecutionModel import vtkStreamingDemandDrivenPipeline
from vtkmodules.vtkFiltersParallel import vtkIntegrateAttributes
from vtkmodules.vtkIOXdmf2 import vtkXdmfReader

import hpcxai as hx
from hpcxai.stages.locks import locked

LOPSIDED = stretched(2 * np.linspace(0, 1, 15) ** 1.15 - 1)
TIMES = {0: 0.25, 1: 0.5, 2: 0.75, 4: 1.25, 5: 1.5}


def read_xdmf(path):
    """{time: its fields, and its points under x, y and z}, sorted by those points into (y, z, x) order."""
    reader = vtkXdmfReader()
    reader.SetFileName(str(path))
    reader.UpdateInformation()
    steps = {}
    for time in reader.GetOutputInformation(0).Get(vtkStreamingDemandDrivenPipeline.TIME_STEPS()):
        reader.UpdateTimeStep(time)
        grid = reader.GetOutputDataObject(0)
        points, data = np.array([grid.GetPoint(i) for i in range(grid.GetNumberOfPoints())]), grid.GetPointData()
        arrays = {data.GetArrayName(i): vtk_to_numpy(data.GetArray(i)) for i in range(data.GetNumberOfArrays())}
        x, y, z = points.T
        order = np.lexsort((x, z, y)).reshape([len(np.unique(axis)) for axis in (y, z, x)])
        steps[time] = {name: values[order] for name, values in (arrays | {"x": x, "y": y, "z": z}).items()}
        integral = vtkIntegrateAttributes()
        integral.SetInputData(grid)
        integral.Update()
        steps[time]["size"] = integral.GetOutput().GetCellData().GetArray(0).GetValue(0)
    return steps


def assert_formats_agree(folder):
    """Every field at every time, and a field that a snapshot lacks is in neither."""
    steps, fields = read_xdmf(folder / "fields.xmf"), xr.load_dataset(folder / "fields.nc")
    assert list(steps) == fields["time"].values.tolist()
    for time, step in steps.items():
        for name, field in fields.sel(time=time).items():
            assert_array_equal(step.get(name, np.nan), field, name)
        for axis, points in zip("yzx", xr.broadcast(fields.y, fields.z, fields.x), strict=True):
            assert_allclose(step[axis], points, atol=1e-6)
    return steps, fields


@pytest.fixture(scope="module")
def lopsided(tmp_path_factory):
    """An analytic flow on 15 × 6 × 8 points with no symmetry in y, a gap in time, and only its budget done."""
    path, flow = tmp_path_factory.mktemp("lopsided") / "study.toml", Flow(LOPSIDED)
    for number, time in TIMES.items():
        write_hdf5(path.with_name("dns") / f"{number}.h5", flow.variables(time) | {"p": flow.exact(time)[3]})
    path.write_text('name = "<a & b>"\ndevice = "cpu"\n[import]\nkind = "channel"\npath = "dns"\nfriction_velocity = 1')
    hx.import_flow(path)
    hx.all_structures(path, "train.targets=[]", "structures.classical=[q_events]", "structures.min_size=0")
    shutil.rmtree(path.with_suffix("") / "structures")
    return path


@pytest.mark.parametrize("link", [False, True])
def test_values_axes_and_times_are_the_analytic_ones_after_a_move(lopsided, copy_of, link):
    study, flow = copy_of(lopsided), Flow(LOPSIDED)
    hx.export(study, link=link)
    folder = study.with_suffix("").rename(study.with_name("moved & renamed")) / "export"
    steps, fields = assert_formats_agree(folder)
    assert (folder / "xdmf/velocity").exists() != link
    assert fields["snapshot"].values.tolist() == list(TIMES)
    assert_allclose(fields["time"], list(TIMES.values()))
    assert_allclose(fields["y"], LOPSIDED, atol=1e-12)
    mean = np.mean([flow.exact(time)[:3] for time in TIMES.values()], axis=(0, 3, 4))
    for time, step in zip(TIMES.values(), steps.values(), strict=True):
        exact = flow.exact(time)
        assert_allclose([step[name] for name in "uvwp"], exact, atol=1e-5)
        assert_allclose(np.moveaxis(step["velocity"], -1, 0), exact[:3], atol=1e-5)
        shear = 15 * (0.2 - 2 * step["y"] - 0.6 * step["y"] ** 2)
        assert_allclose(step["production"], -(exact[0] - mean[0, :, None, None]) * exact[1] * shear, atol=2e-3)
        assert step["size"] == pytest.approx((-1 if link else 1) * 2 * flow.x[-1] * flow.z[-1])
    units = {name: fields[name].units for name in ("time", "y", "u", "p", "dissipation")}
    assert list(units.values()) == ["u_tau^-1 h", "h", "u_tau", "u_tau^2", "u_tau^3 h^-1"]
    assert (fields.title, fields.viscosity) == ("<a & b>", pytest.approx(1 / 30))


def test_attributions_labels_and_tables_are_the_stored_ones(finished_channel, tmp_path):
    run, before = hx.open_run(finished_channel), contents(finished_channel.parent)
    steps, fields = assert_formats_agree(hx.export(finished_channel, output=tmp_path, snapshots="12:"))
    assert contents(finished_channel.parent) == before
    xr.testing.assert_identical(fields.set_xindex("snapshot"), run.fields(snapshots="12:"))
    maps, found, step = run.maps("gradient_shap", "production"), hx.all_structures(run.study), [*steps.values()][2]
    assert_array_equal(np.moveaxis(step["phi_gradient_shap_production"], -1, 0), maps.read(14))
    assert_allclose(step["phi_gradient_shap_production_norm"], np.linalg.norm(maps.read(14), axis=0), rtol=1e-6)
    # VisIt needs the second for fields that come and go, and ParaView's Xdmf3 readers need the domain first.
    assert [each.tag for each in ElementTree.parse(tmp_path / "fields.xmf").getroot()] == ["Domain", "Information"]
    assert fields["phi_gradient_shap_production_u"].units == "u_tau^6 h^-2"
    assert fields["labels_classical_chong"].isnull().all(["y", "z", "x"]).values.tolist() == [True, False, False, True]
    for (method, target), structures in found.items():
        assert_array_equal(step[f"labels_{method}_{target}"], structures.labels(14))
        table = pd.read_csv(tmp_path / "tables" / f"{method}-{target}.csv")
        assert_allclose(table.pop("time"), run.flow.times[table["snapshot"]])
        pd.testing.assert_frame_equal(table, structures.table)

    hx.export(finished_channel, output=tmp_path, fields="labels_*chong", snapshots=[14])
    written = {name for name in contents(tmp_path) if not name.startswith(".")}
    assert written == {"fields.nc", "fields.xmf", "xdmf/grid.h5", "xdmf/labels/000014.h5", "tables/classical-chong.csv"}
    assert set(pd.read_csv(tmp_path / "tables/classical-chong.csv")["snapshot"]) == {14}


def test_plane_is_linked_inside_its_run_folder_and_copied_outside(finished_jet, copy_of):
    study = copy_of(finished_jet)
    run, outside = hx.open_run(study), study.with_name("outside")
    players = run.structures("kernel_shap", "velocity")
    index, chosen = players.label_series.indices[0], [19, 21, *players.label_series.indices]
    for folder in (hx.export(study, snapshots=chosen), hx.export(study, snapshots=chosen, output=outside)):
        steps, fields = assert_formats_agree(folder)
        assert (folder / "xdmf/velocity").exists() == (folder == outside)
        step = steps[run.flow.attributes(index)["time"]]
        assert_array_equal(np.moveaxis(step["velocity"], -1, 0), [*run.flow.read(index), 0 * step["u"]])
        assert_array_equal(step["flags"] == 0, run.flow.valid(index))
        assert step["size"] == pytest.approx(11 * 8 / 4**2)
    for row in players.table.query(f"snapshot == {index}").itertuples():
        inside = step["labels_kernel_shap_velocity"] == row.label
        assert_allclose(step["phi_kernel_shap_velocity_value"][inside], row.shapley_value, rtol=1e-6)
    assert (fields["vorticity"].units, fields.source_diameter) == ("V D^-1", 0.004)


def test_streamed_maps_give_their_norm_and_packed_labels_are_unpacked(finished_channel, copy_of):
    study = copy_of(finished_channel, "explanations", "structures")
    settings = ("explain.keep=1", "train.targets=[production]", "structures.classical=[]")
    (whole,) = hx.explain(study, *settings)["gradient_shap", "production"].indices
    unfinished = xr.load_dataset(hx.export(study, *settings, formats="netcdf") / "fields.nc")
    assert not [name for name in unfinished if "labels" in name]
    found = hx.find_structures(study, *settings)["gradient_shap", "production"]
    steps, fields = assert_formats_agree(hx.export(study, *settings, link=True))
    for index, step in zip(fields["snapshot"].values, steps.values(), strict=True):
        assert_array_equal(step["labels_gradient_shap_production"], found.labels(index))
        assert ("phi_gradient_shap_production_u" in step) == (index == whole)
        if index != whole:
            assert_array_equal(step["phi_gradient_shap_production_norm"] > 0, found.labels(index) != 0)
    smallest = hx.export(study, *settings, limit_gb=1.5e-3)
    assert xr.load_dataset(smallest / "fields.nc")["snapshot"].values.tolist() == [whole]


def test_kept_terms_are_linked(lopsided, copy_of):
    study = copy_of(lopsided)
    computed = hx.open_run(study).fields("terms").load()
    hx.all_structures(study, "train.targets=[]", "structures.classical=[q_events]", "budget.keep_terms=true")
    folder = hx.export(study, fields="terms", link=True)
    assert list(contents(folder / "xdmf")) == ["grid.h5"]
    xr.testing.assert_allclose(assert_formats_agree(folder)[1], computed, atol=1e-3)


def test_first_release_exports(tmp_path):
    with tarfile.open(Path(__file__).with_name("released_0.1.0.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    assert "labels_gradient_shap_production" in assert_formats_agree(hx.export(tmp_path / "run"))[1]


@pytest.mark.parametrize("formats", ["xdmf", "netcdf"])
def test_default_is_thinned_to_the_limit(finished_channel, tmp_path, capsys, formats):
    hx.export(finished_channel, output=tmp_path, fields="velocity", formats=formats, limit_gb=5e-4)
    assert 3.5e5 < sum(map(len, contents(tmp_path).values())) <= 5e5
    assert "as many of 16 as fit" in capsys.readouterr().out
    if formats == "netcdf":
        assert xr.load_dataset(tmp_path / "fields.nc")["snapshot"].values.tolist() == [0, 2, 4, 8, 12]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"snapshots": "all", "limit_gb": 1e-4}, "over the limit.*--limit-gb 1"),
        ({"limit_gb": float("nan")}, "must be positive"),
        ({"fields": "presure"}, "Did you mean pressure"),
        ({"fields": ""}, "no field named"),
        ({"fields": "labels"}, "Run `hpcxai structures`"),
        ({"formats": "csv"}, "Run `hpcxai structures`"),
        ({"formats": "vtk"}, "no format named 'vtk'"),
        ({"snapshots": "3"}, "no snapshot 3"),
        ({"snapshots": "0:9:0"}, "names no snapshots"),
        ({"snapshots": "explained"}, "none of the chosen"),
        ({"output": "study/flow"}, "neither empty nor an earlier export"),
        ({"output": "study.toml"}, "neither empty nor an earlier export"),
    ],
)
def test_refusals_write_nothing(lopsided, monkeypatch, options, message):
    monkeypatch.chdir(lopsided.parent)
    before = sorted(Path().rglob("*"))
    with pytest.raises(hx.UserError, match=message):
        hx.export(lopsided, **options)
    hx.export(lopsided, dry_run=True)
    assert sorted(Path().rglob("*")) == before


def test_lack_of_room_or_a_second_export_keeps_the_earlier_one(lopsided, tmp_path, monkeypatch):
    before = contents(hx.export(lopsided, output=tmp_path, snapshots=0))
    with locked(tmp_path / ".hpcxai-export"), pytest.raises(hx.UserError, match="another export"):
        hx.export(lopsided, output=tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10_000))
    with pytest.raises(hx.UserError, match="the disk has"):
        hx.export(lopsided, output=tmp_path)
    assert contents(tmp_path) == before


def test_failures_keep_the_earlier_export_and_leave_nothing_else(lopsided, copy_of):
    study = copy_of(lopsided)
    before = contents(folder := hx.export(study))
    limits = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))}
    assert "the disk is full" in one_message(hpcxai("export", study, check=False, **limits))
    with (folder.parent / "flow/snapshots/000004.h5").open("r+b") as file:
        file.seek(-5000, 2)
        file.write(b"damage")
    with pytest.raises(hx.UserError, match=r"000004\.h5: is damaged"):
        hx.export(study)
    assert contents(folder) == before


def test_only_files_of_earlier_exports_are_replaced(finished_channel, tmp_path):
    hx.export(finished_channel, output=tmp_path, formats="xdmf,csv", snapshots="all")
    tables, mine = sorted(tmp_path.glob("tables/*")), [tmp_path / "xdmf/velocity/2024.h5", tmp_path / "fields.nc"]
    for path in mine:
        path.write_text("mine")
    with pytest.raises(hx.UserError, match=r"fields\.nc: is not from an export"):
        hx.export(finished_channel, output=tmp_path)
    hx.export(finished_channel, output=tmp_path, formats="xdmf,csv", fields="velocity", snapshots=0)
    assert sorted(path.name for path in tmp_path.glob("xdmf/*/*")) == ["000000.h5", "2024.h5"]
    assert [path.read_text() for path in mine] == ["mine", "mine"]
    assert sorted(tmp_path.glob("tables/*")) == tables != []


def test_a_lazy_dataset_can_go_to_another_process(finished_channel):
    fields = hx.open_run(finished_channel).fields().sel(snapshot=[14])
    xr.testing.assert_identical(pickle.loads(pickle.dumps(fields)).load(), fields.load())


@pytest.mark.mpi
def test_three_ranks_write_what_one_does(finished_channel, tmp_path):
    options = {"fields": "velocity,fluctuation,production,labels", "snapshots": "13,14"}
    one = hx.export(finished_channel, output=tmp_path / "one", **options)
    arguments = [f"--{key}={value}" for key, value in options.items()]
    done = hpcxai("export", finished_channel.with_suffix(""), "--output", tmp_path / "three", *arguments, ranks=3)
    assert done.stdout.count("fields of 2 snapshots") == 1
    xr.testing.assert_allclose(assert_formats_agree(tmp_path / "three")[1], xr.load_dataset(one / "fields.nc"))
    assert contents(tmp_path / "three", "*.csv") == contents(one, "*.csv")
