"""What finished studies hold, and how they extend."""

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from support import contents, hpcxai, python

import hpcxai as hx
from hpcxai.learn.data import Frame
from hpcxai.learn.ridge import Ridge
from hpcxai.learn.split import Split


def test_snapshots_are_at_whole_intervals_in_the_stated_layout(finished_channel):
    series = hx.open_series(finished_channel.with_suffix(""))
    np.testing.assert_allclose(series.times * 125, 10 + 5 * np.arange(16), rtol=1e-14)
    with h5py.File(series.path(3)) as file:
        assert {(file[name].shape, file[name].dtype.name) for name in "uvwp"} == {((25, 18, 16), "float32")}


def test_running_again_changes_nothing_also_from_the_folders_own_study_file(finished_channel, copy_of):
    study = copy_of(finished_channel)
    before = contents(study.parent)
    hx.run(study)
    hx.run(study.with_suffix("") / "study.toml")
    assert contents(study.parent) == before


def test_larger_counts_extend_and_keep_what_is_there(finished_channel, copy_of, tmp_path):
    study = copy_of(finished_channel)
    folder, more = (
        study.with_suffix(""),
        ["flow.snapshots=20", "explain.snapshots=5", "budget.keep_terms=true"],
    )
    before = contents(folder / "models") | contents(folder / "explanations", "*.h5")
    hx.run(study, *more)
    assert before.items() < (contents(folder / "models") | contents(folder / "explanations", "*.h5")).items()
    assert contents(folder / "flow/snapshots") == contents(
        hx.simulate(study, *more, f"folder={tmp_path / 'new'}").folder
    )
    assert hx.find_structures(study, *more)["gradient_shap", "production"].table["snapshot"].nunique() == 5
    series, terms = hx.open_series(folder), hx.open_series(folder / "budget/terms")
    snapshot, mean = series.snapshot(19, with_pressure=True), hx.MeanFlow.read(folder / "budget")
    expected = hx.tke_budget(snapshot.velocity, series.grid, series.viscosity, mean, snapshot.pressure)
    np.testing.assert_array_equal(terms.read(19, list(expected)), list(expected.values()))


def test_more_epochs_never_mix_with_the_old_explanations(finished_channel, copy_of):
    study = copy_of(finished_channel)
    models = contents(study.with_suffix("") / "models")
    with pytest.raises(hx.UserError, match=r"explains a model that train\.epochs = 4 would replace"):
        hx.run(study, "train.epochs=4")
    assert contents(study.with_suffix("") / "models") == models
    other = [
        "train.epochs=4",
        "explain.tag=longer",
        "explain.baseline=snapshots",
        "explain.reference=prediction",
    ]
    hx.train(study, *other)
    assert contents(study.with_suffix("") / "models")["production/model-2-epochs.pt"] == models["production/model.pt"]
    assert hx.explain(study, *other)["gradient_shap", "production"].attributes(13)["baseline"] == "snapshots"


def test_stored_explanation_is_the_array_functions(finished_channel):
    folder = finished_channel.with_suffix("")
    series, predictor = hx.open_series(folder), hx.load_predictor(folder / "models/production/model.pt")
    target = hx.tke_budget(series.read(14), series.grid, series.viscosity, predictor.scaling.mean)["production"]
    converged = hx.gradient_shap(predictor, series.read(13), target, baseline=predictor.mean_velocity, samples=128)
    stored = hx.explain(finished_channel)["gradient_shap", "production"]
    error, stated = stored.read(13) - converged.values, stored.read(13, ["u_error", "v_error", "w_error"])
    assert np.linalg.norm(error) < np.linalg.norm(stated) < 0.5 * np.linalg.norm(converged.values)


def test_structures_follow_the_criterion(finished_channel):
    maps = hx.explain(finished_channel)["gradient_shap", "production"]
    found = hx.find_structures(finished_channel)["gradient_shap", "production"]
    squares = np.array([(maps.read(index).astype(float) ** 2).sum(axis=0) for index in maps.indices])
    scale = squares.mean(axis=(0, 2, 3))
    masks = (squares > found.threshold**2 * (scale + scale[::-1])[:, None, None] / 2)[:, 1:-1]
    np.testing.assert_array_equal([found.labels(index)[1:-1] != 0 for index in maps.indices], masks)
    assert (found.table["volume_plus"] >= 10**3).all()
    planes = masks.mean(axis=(0, 2, 3))
    np.testing.assert_allclose(
        hx.coincidence(finished_channel)["gradient_shap-production"][1:], (planes + planes[::-1])[:12] / 2
    )


def test_restart_from_a_snapshot_on_another_grid(finished_channel, tmp_path):
    old = hx.open_series(finished_channel.with_suffix(""))
    settings = (
        f"flow.start_from={old.path(15)}",
        "flow.points=[32,25,36]",
        "flow.transient=0",
        "flow.snapshots=2",
    )
    new = hx.simulate(finished_channel, f"folder={tmp_path}", *settings)
    np.testing.assert_allclose(new.read(0)[..., ::2, ::2], old.read(15), atol=1e-4)


def test_own_quantity_is_a_target(finished_channel, copy_of):
    hx.register_quantity(hx.Quantity("shear_stress", lambda flow: flow.u * flow.v, "uv", (2, 0)))
    predictor = hx.train(copy_of(finished_channel), "train.targets=[shear_stress]")["shear_stress"]
    assert predictor.target_mean[0, 5] < 0 < predictor.target_mean[0, -6]


def test_own_network_is_wrapped_with_the_flows_scales(finished_channel):
    series = hx.open_series(finished_channel.with_suffix(""))
    predictor = hx.wrap_network(torch.nn.Identity(), series, "velocity")
    x = torch.from_numpy(series.read(3))[None]
    torch.testing.assert_close(predictor(x), x - predictor.mean_velocity, atol=1e-4, rtol=0)


def test_gap_in_the_frames_is_no_pair(finished_jet):
    assert hx.Study.load(finished_jet).split_record.read()["result"]["training"][17:21] == [17, 18, 21, 22]


def test_bad_vectors_stay_out_of_means_losses_and_structures(finished_jet):
    folder = finished_jet.with_suffix("")
    series, masked, wild = hx.open_series(folder), (2, 0, 3), (12, 0, 18)
    assert [series.read(n, ["flags"])[0][cell] for n, cell in [(4, masked), (4, wild), (5, wild)]] == [
        1,
        0,
        2,
    ]
    assert np.abs(series.read(5)).max() < 2
    good = [series.read(n)[0][wild] for n in series.indices if series.valid(n)[wild]]
    assert hx.MeanFlow.read(folder / "budget").velocity[0][wild] == pytest.approx(np.mean(good))
    for found in hx.find_structures(finished_jet).values():
        assert not any(found.labels(n)[~series.valid(n)].any() for n in found.label_series.indices)


def test_shapley_values_of_vortices_add_up_to_the_error_that_they_remove(finished_jet):
    folder = finished_jet.with_suffix("")
    series, predictor = hx.open_series(folder), hx.load_predictor(folder / "models/velocity/model.pt")
    found = hx.find_structures(finished_jet)["kernel_shap", "velocity"]
    index = found.label_series.indices[0]
    rows = found.table[found.table["snapshot"] == index]
    assert rows["mean_vorticity"].min() < -0.5 < 0.5 < rows["mean_vorticity"].max()
    x, mean = series.read(index), predictor.mean_velocity.numpy()
    predictions = (
        predictor(torch.from_numpy(np.stack([x, np.where(found.labels(index) > 0, mean, x)]))).detach().numpy()
    )
    intact, without = ((predictions + mean - series.read(index + 1))[:, :, series.valid(index + 1)] ** 2).mean(
        axis=(1, 2)
    )
    assert rows["shapley_value"].sum() == pytest.approx(intact - without, rel=1e-3)


def test_ridge_baseline_recovers_a_linear_rule(finished_jet):
    """Each frame is the one before, shifted round by a cell: eleven frames span all that there are."""
    predictor = hx.load_predictor(finished_jet.with_suffix("") / "models/velocity/model.pt")
    wave = torch.randn(2, 17, 1, 11, generator=torch.Generator().manual_seed(0))

    def frame(index):
        fluctuation = wave.roll(index, -1).repeat(1, 1, 1, 3)[..., :23]
        return Frame(predictor.mean_velocity + fluctuation, predictor.target_mean + fluctuation, torch.ones(1, 1, 1, 1))

    class Convected:
        __getitem__ = staticmethod(frame)

        def pair(self, index, horizon):
            return frame(index + horizon)._replace(velocity=frame(index).velocity)

    ridge = Ridge.fit(predictor, Convected(), Split(list(range(30)), [30, 31], 32, 1))
    torch.testing.assert_close(ridge(frame(40).velocity[None])[0], frame(41).target, atol=0.01, rtol=0)


def test_mask_does_not_distort_the_fluctuation_and_an_empty_frame_is_a_gap(finished_jet, copy_of):
    series, masked = hx.open_series(finished_jet.with_suffix("")), (0, 2, 0, 3)
    mean = hx.MeanFlow.read(finished_jet.with_suffix("") / "budget").velocity
    assert mean[masked] == pytest.approx(np.mean([series.read(n)[masked] for n in series.indices]), rel=1e-5)
    study = copy_of(finished_jet, ".")
    path = study.with_name("frames") / "frame3.csv"
    pd.read_csv(path).assign(**{"u [m/s]": np.nan}).to_csv(path, index=False)
    assert hx.import_flow(study).indices[:5] == [0, 1, 2, 4, 5]


def test_more_frames_extend_an_import(finished_jet, tmp_path):
    assert len(hx.import_flow(finished_jet, f"folder={tmp_path}", "flow.snapshots=30")) == 30
    assert contents(hx.import_flow(finished_jet, f"folder={tmp_path}").folder) == contents(
        finished_jet.with_suffix("") / "flow/snapshots"
    )


def test_paper_variant_and_frames_without_players(finished_jet, copy_of):
    paper = (
        "train.optimizer=rmsprop train.schedule=constant train.split=random "
        "train.validation=0.4 train.learning_rate=1e-4"
    )
    rest = (
        "explain.kernel_shap.baseline=zero explain.reference=prediction "
        "explain.kernel_shap.threshold=50 explain.grad_cam.region.x=[0,1]"
    )
    page = hx.run(
        copy_of(finished_jet, "models", "explanations", "structures"), *paper.split(), *rest.split()
    ).read_text()
    assert "The split is random" in page
    assert page.count(">zero velocity</td>") == 1


def test_status_follows_the_stages(finished_channel, tmp_path):
    settings = [f"folder={tmp_path / 'a b'}"]
    assert "or only: hpcxai simulate" in hpcxai("status", finished_channel, set=settings).stdout
    assert "Run `hpcxai simulate`" in hpcxai("train", finished_channel, set=settings, check=False).stderr
    hpcxai("simulate", finished_channel, set=settings)
    assert (
        f"hpcxai budget {finished_channel} --set '{settings[0]}'"
        in hpcxai("status", finished_channel, set=settings).stdout
    )
    finished = hpcxai("status", finished_channel).stdout
    assert "to do" not in finished
    assert "index.html" in finished


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.mpi)])
def test_check_reports_the_machine_and_leaves_nothing(finished_channel, tmp_path, ranks):
    lines = hpcxai("check", finished_channel, set=[f"folder={tmp_path / 'run'}"], ranks=ranks).stdout.splitlines()
    assert [line.split()[0] for line in lines] == [
        "Settings",
        "Device",
        "MPI",
        "HDF5",
        "Memory",
        "Disk",
        "Time",
    ]
    assert not list(tmp_path.iterdir())


def test_init_writes_studies_that_load_and_never_overwrites(tmp_path):
    for kind in ("demo", "channel", "jet"):
        hpcxai("init", kind, tmp_path / f"{kind}.toml")
    assert hx.Study.load(tmp_path / "demo.toml").folder == tmp_path / "runs/demo"
    assert hx.Study.load(tmp_path / "channel.toml").flow.points == (384, 201, 288)
    with pytest.raises(hx.UserError, match=r"import\.path must be given.*import\.exit_speed must be given"):
        hx.Study.load(tmp_path / "jet.toml")
    assert "exists already" in hpcxai("init", "demo", tmp_path / "jet.toml", check=False).stderr


def test_paper_variant_needs_only_uncommenting(tmp_path):
    hpcxai("init", "jet", path := tmp_path / "jet.toml")
    ours, papers = path.read_text().split("flatters the network.")
    path.write_text(ours + papers.replace("\n# ", "\n"))
    study = hx.Study.load(path, ["import.path=piv", "import.diameter=1", "import.exit_speed=1"])
    assert (study.train.optimizer, study.train.split) == ("rmsprop", "random")
    assert [study.explain.choices(method)["baseline"] for method in ("kernel_shap", "gradient_shap")] == [
        "zero",
        "mean",
    ]


def test_inspect_describes_frames_and_series(finished_jet):
    output = hpcxai("inspect", finished_jet.with_name("frames"), finished_jet.with_suffix("")).stdout
    assert "frame_interval" in output
    assert "79 snapshots, numbered 0 to 79" in output


def test_help_loads_nothing_heavy():
    imported = python("-X", "importtime", "-m", "hpcxai", "--help").stderr
    assert "typer" in imported
    assert not any(name in imported for name in ("numpy", "torch", "mpi4py"))


def test_every_public_name_exists():
    assert all(callable(getattr(hx, name)) for name in hx.__all__)


def test_target_added_after_the_flow_has_grown_gets_the_same_snapshots(finished_channel, copy_of):
    study = copy_of(finished_channel, "explanations/gradient_shap/production")
    hx.simulate(study, "flow.snapshots=22")
    assert [maps.indices for maps in hx.explain(study, "flow.snapshots=22").values()] == [[13, 14]] * 2
