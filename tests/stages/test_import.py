import os
import shutil

import numpy as np
import pytest
from channels import RE_TAU, Flow, write_authors, write_hdf5
from support import TINY_JET, contents, hpcxai, one_message, write_jet

import hpcxai as hx
from hpcxai.parallel.world import World
from hpcxai.slurm.plan import plan
from hpcxai.slurm.supervisor import _count_idle_starts
from hpcxai.stages import converting, own_maps, staging, state
from hpcxai.stages.pipeline import run_stages
from hpcxai.stages.status import status
from hpcxai.store.reader import read_arrays
from hpcxai.store.series import Series

CHANNEL = 'device = "cpu"\n[import]\nkind = "channel"\npath = "frames"\n'


def study_in(folder, text=CHANNEL):
    (folder / "study.toml").write_text(text)
    return folder / "study.toml"


@pytest.fixture
def written(monkeypatch):
    """The numbers of the snapshots that are written. After `limit` of them, the process is killed."""

    class Written(list):
        limit = np.inf

    numbers, write = Written(), converting.write_arrays

    def counted(path, *arguments):
        if len(numbers) >= numbers.limit:
            raise KeyboardInterrupt
        write(path, *arguments)
        numbers.append(int(path.stem))

    monkeypatch.setattr(converting, "write_arrays", counted)
    return numbers


def test_uneven_times_and_an_extension_that_keeps_the_scales(tmp_path, capsys):
    study, times = study_in(tmp_path), [0, 1, 2, 2, 2.5, 3, 4, 7.3, 8.3]
    write_authors(tmp_path / "frames", times)
    assert hx.import_flow(study, "flow.snapshots=3").indices == [0, 1, 2]
    identity, series = hx.Study.load(study).flow_identity, hx.import_flow(study)
    assert series.indices == [0, 1, 2, 3, 4, 7, 8]
    assert series.attributes(3)["source"] == "P125_83pi.1005.h5.uvw"
    assert series.viscosity == pytest.approx(1 / RE_TAU, rel=1e-5)
    np.testing.assert_allclose(series.read(7), Flow().exact(7.3)[:3], atol=1e-4)
    output = capsys.readouterr().out
    assert all(part in output for part in ("5 pairs", "repeat a time: 1", "within an interval: 1"))
    write_authors(tmp_path / "frames", 8.3 + 0.25 * np.arange(13), first=1009)  # now the most common step
    np.testing.assert_allclose(hx.import_flow(study).times[-4:], [8.3, 9.3, 10.3, 11.3], rtol=1e-5)
    assert hx.Study.load(study).flow_identity == identity
    write_authors(tmp_path / "frames", [0], Flow(speed=0.06, y=Flow().y * (1 + 1e-6)))
    with pytest.raises(hx.UserError, match="imported from other files"):
        hx.import_flow(study)


@pytest.mark.parametrize("kind", ["channel", "piv"])
def test_killed_import_resumes(tmp_path, written, kind):
    study = study_in(tmp_path, CHANNEL if kind == "channel" else TINY_JET)
    (write_authors if kind == "channel" else write_jet)(tmp_path / "frames", range(6))
    written.limit = 4
    with pytest.raises(KeyboardInterrupt):
        hx.import_flow(study)
    assert not state.flow(hx.Study.load(study))
    assert not list((tmp_path / "study").rglob("*.h5"))
    written.limit = np.inf
    sorted((tmp_path / "frames").iterdir())[2].touch()
    hx.import_flow(study)
    assert written == [0, 1, 2, 3, 2, 4, 5]
    hx.import_flow(study, f"folder={tmp_path / 'whole'}")
    assert contents(tmp_path / "study/flow") == contents(tmp_path / "whole/flow")


def test_import_killed_after_publishing_is_not_done_again(tmp_path, written, monkeypatch):
    study, publish = study_in(tmp_path), staging.Staging.publish
    write_authors(tmp_path / "frames", range(3))
    with monkeypatch.context() as patch:
        patch.setattr(staging.Staging, "publish", lambda self: publish(self) or 1 / 0)
        with pytest.raises(ZeroDivisionError):
            hx.import_flow(study)
    assert not state.flow(hx.Study.load(study))
    assert hx.import_flow(study).indices == written == [0, 1, 2]


def test_corrected_settings_do_not_mix_with_staged_snapshots(tmp_path, written):
    study, written.limit = study_in(tmp_path), 2
    write_authors(tmp_path / "frames", range(3))
    with pytest.raises(KeyboardInterrupt):
        hx.import_flow(study)
    written.limit = np.inf
    series = hx.import_flow(study, "import.friction_velocity=0.03")
    np.testing.assert_allclose(series.read(0), 2 * Flow().exact(0)[:3], atol=1e-4)


@pytest.mark.mpi
def test_two_ranks_fail_together_and_then_finish(tmp_path):
    study = study_in(tmp_path)
    write_authors(tmp_path / "frames", range(7))
    backwards = Flow(speed=0.06)
    backwards.x = -backwards.x
    write_authors(tmp_path / "frames", [5], backwards, first=1005)
    assert "1005.h5.uvw: the divergence" in one_message(hpcxai("import", study, ranks=2, check=False))
    write_authors(tmp_path / "frames", [5], first=1005)
    hpcxai("import", study, ranks=2)
    hx.import_flow(study, f"folder={tmp_path / 'one'}")
    assert contents(tmp_path / "study/flow") == contents(tmp_path / "one/flow")


def test_our_dns_in_other_units_and_without_pressure_gives_its_budget_and_trains(tmp_path):
    simulated = hx.Study.load(study_in(tmp_path, "[flow]\npoints = [12, 33, 16]\ntransient = 5\nsnapshots = 12"))
    run_stages(simulated, ["simulate", "budget"])
    series, h, speed = Series(simulated.snapshots_folder), 0.02, 0.7
    y, z, x = (axis.points * h for axis in series.grid.axes)
    for index, time in zip(series.indices, series.times, strict=True):
        datasets = {"flow/Velocity": speed * series.read(index)[:, ::-1].T, "x": x, "y": y[::-1] + h, "z": z}
        write_hdf5(
            tmp_path / f"frames/dns_{50 * index}.h5", datasets, t=time * h / speed, nu=series.viscosity * h * speed
        )
    train = '[train]\ntargets = ["velocity_pressure_gradient"]\nwidth = 4\nlevels = 2\nepochs = 1'
    study = hx.Study.load(study_in(tmp_path, f'folder = "other"\n{CHANNEL}friction_velocity = {speed}\n{train}'))
    run_stages(study, ["import", "budget", "train"])
    assert Series(study.snapshots_folder).names == ["u", "v", "w"]
    ours, theirs = (read_arrays(one.budget_record.folder / "statistics.h5")[0] for one in (simulated, study))
    for name, values in ours.items():
        tolerance = 0.1 if name in ("velocity_pressure_gradient", "instantaneous") else 1e-3
        np.testing.assert_allclose(theirs[name], values, atol=tolerance * np.abs(values).max() + 1e-5, err_msg=name)
    assert state.model(study, "velocity_pressure_gradient")["epochs"] == 1


@pytest.mark.parametrize("path", ["frames", "frames/*.uvw"])
def test_status_and_submit_notice_later_files(tmp_path, path):
    file = study_in(tmp_path, CHANNEL.replace("frames", path))

    def imports(*overrides):
        study = hx.Study.load(file, overrides)
        queued = plan(study, 1)[0].stage == "import"
        assert ("import     to do" in status(study, "")[1]) == queued
        return queued

    write_authors(tmp_path / "frames", [0, 1, 2])
    hx.import_flow(file)
    (tmp_path / "frames/notes.txt").write_text("Not of the series.")
    assert not imports()
    write_authors(tmp_path / "frames", [3], first=1003)
    assert imports()
    hx.import_flow(file, "flow.snapshots=3")
    write_authors(tmp_path / "frames", [4], first=1004)
    assert not imports("flow.snapshots=3")
    assert len(hx.import_flow(file)) == 5
    assert not imports()
    shutil.rmtree(tmp_path / "frames")
    assert not imports()


def test_other_frames_of_the_same_names_and_sizes_are_noticed(tmp_path):
    def record(speed):
        for number in range(2):
            rows = (f"{x},{y},{speed},0\n" for x in range(4) for y in range(3))
            (tmp_path / f"frames/B{number}.csv").write_text("x [mm],y [mm],u [m/s],v [m/s]\n" + "".join(rows))

    (tmp_path / "frames").mkdir()
    record(4)
    hx.import_flow(study := study_in(tmp_path, TINY_JET))
    record(5)
    with pytest.raises(hx.UserError, match="imported from other files"):
        hx.import_flow(study)


@pytest.mark.parametrize(("diameter", "span"), [(0.004, "2.75"), (4, "0.00275")])
def test_a_diameter_in_millimetres_shows_in_the_log(tmp_path, capsys, diameter, span):
    write_jet(tmp_path / "frames", range(2))
    hx.import_flow(study_in(tmp_path, TINY_JET), f"import.diameter={diameter}")
    output = capsys.readouterr().out
    assert f"span {span} diameters" in output
    assert ("WARNING" in output) == (diameter == 4)


def test_a_job_that_only_staged_snapshots_was_not_idle(tmp_path, written):
    write_authors(tmp_path / "frames", range(3))
    counter, written.limit = tmp_path / "import.0.idle", 2
    counter.write_text("2")
    os.utime(counter, (0, 0))
    with pytest.raises(KeyboardInterrupt):
        hx.import_flow(study_in(tmp_path))
    assert _count_idle_starts(counter, tmp_path / "study") == 0


def converted(study, *overrides):
    study = hx.Study.load(study, overrides)
    own_maps.run(study, World())
    return Series(study.own_record("mine").folder)


def test_own_maps_follow_the_flow_onto_our_grid(tmp_path, written):
    flow = Flow(y=np.linspace(1, -1, 41)[1::2], end_points=1)
    for number, time in [(100, 0), (110, 1), (120, 1.5), (130, 2), (140, 3), (150, 4)]:
        write_hdf5(tmp_path / f"frames/f{number}.h5", flow.variables(time))
    study = study_in(tmp_path, CHANNEL + '[own.mine]\npath = "maps"')
    series = hx.import_flow(study, "import.interval=1", "import.friction_velocity=1")
    study.write_text(CHANNEL + 'interval = 1\nfriction_velocity = 1\n[own.mine]\npath = "maps"')
    (tmp_path / "maps").mkdir()
    for number, time in [(110, 1), (120, 1.5), (140, 3)]:
        np.save(tmp_path / f"maps/phi_{number}.npy", flow.exact(time)[:3].T)
    written.clear()
    maps = converted(study)
    assert maps.indices == converted(study).indices == written == [1, 3]
    np.testing.assert_array_equal(maps.read(3), series.read(3))
    assert maps.attributes(3) == series.attributes(3)

    np.save(tmp_path / "maps/phi_140.npy", 2 * flow.exact(3)[:3].T)
    (tmp_path / "maps/phi_110.npy").unlink()
    assert converted(study).indices == [3]
    shutil.rmtree(tmp_path / "maps")
    np.testing.assert_array_equal(converted(study).read(3), 2 * series.read(3))

    write_hdf5(tmp_path / "m.130.h5.Q", {"labels": -256 * (flow.exact(2)[1] > 0.1)})
    masks = converted(study, "own.mine.kind=masks", f"own.mine.path={tmp_path / 'm.130.h5.Q'}")
    assert (masks.names, masks.read(2).dtype) == (["mask"], np.uint8)
    np.testing.assert_array_equal(masks.read(2)[0], series.read(2)[1] > 0.1)


def test_own_maps_on_a_plane_and_those_that_do_not_fit(tmp_path):
    write_jet(tmp_path / "frames", [11, 12, 14])
    study = study_in(tmp_path, TINY_JET + '[own.mine]\npath = "maps"')
    hx.import_flow(study)
    heat = np.random.default_rng(0).random((17, 23), np.float32)
    write_hdf5(tmp_path / "maps/heat3.h5", {"heat": heat.T})
    with pytest.raises(hx.UserError, match=r"heat3.h5: .*from 11 to 14"):
        converted(study)
    (tmp_path / "maps/heat3.h5").rename(tmp_path / "maps/heat14.h5")
    with pytest.raises(hx.UserError, match=r"heat14.h5: has 23 along y.*own.mine.axes"):
        converted(study, "own.mine.axes=yx")
    assert not hx.Study.load(study).own_record("mine").conflicts()
    np.testing.assert_array_equal(converted(study).read(3, ["map"])[0, :, 0], heat)
