"""Whole studies from other people's snapshots, attributions and masks."""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from channels import write_hdf5
from support import TINY_CHANNEL, contents

import hpcxai as hx


def test_planted_masks_give_the_known_volumes_overlaps_and_verdicts(finished_channel, copy_of):
    """Boxes round both periodic edges of 16 × 18 points, from wall to wall."""
    study = copy_of(finished_channel, "models", "explanations", "structures", "trust", "report")
    boxes = {"production": (2, 3), "dissipation": (4, 6), "viscous_diffusion": (8, 3)}
    sections = "[train]\ntargets = []\n[structures]\nmin_size = 0\nclassical = []\n"
    for name, (half_x, half_z) in boxes.items():
        mask = np.zeros((16, 25, 18), bool)
        mask[np.ix_(range(-half_x, half_x), range(25), range(-half_z, half_z))] = True
        (study.parent / name).mkdir()
        for index in (2, 5, 9, 14):
            np.save(study.parent / name / f"mask_{index}.npy", np.roll(mask, index % 2, axis=0))
        sections += f'[own.{name}]\npath = "{name}"\nkind = "masks"\naxes = "xyz"\n'
    study.write_text(TINY_CHANNEL.split("[train]")[0] + sections)

    report = hx.write_report(study).parent
    table = hx.all_structures(study)["own", "production"].table
    assert table["volume"].tolist() == pytest.approx([2 * 1.5 * np.pi * 0.75 * np.pi / 12] * 4)
    assert table["x_extent"].tolist() == pytest.approx([1.5 * np.pi / 4] * 4)
    assert table["x_centroid"][0] == pytest.approx(1.5 * np.pi * 15.5 / 16)
    triple = pd.read_csv(report / "triple.csv").iloc[3]
    rest = "own-production & own-viscous_diffusion"
    assert triple["own-dissipation"] == pytest.approx(1 / 3)
    assert triple[f"own-dissipation inside {rest}"] == pytest.approx(1 / 4)
    assert triple[f"own-dissipation inside {rest}_by_chance"] == pytest.approx(1 / 12 * 1 / 3)
    claims = pd.read_csv(report / "claims.csv", dtype=str)
    inside = claims[claims["The paper's claim"].str.startswith("About 99%")]
    assert inside["This data"].str.split().str[0].astype(float).tolist() == [1, 0.5]
    assert inside[["By chance", "Verdict"]].to_numpy().tolist() == [["0.333", "agrees"], ["0.333", "differs"]]


def test_own_attributions_give_the_structures_that_the_same_maps_of_a_network_do(finished_channel, copy_of):
    study = copy_of(finished_channel)
    maps = hx.explain(study)["gradient_shap", "production"]
    (folder := study.with_name("mine")).mkdir()
    for index in maps.indices:
        np.save(folder / f"phi{index}.npy", maps.read(index).transpose(3, 2, 1, 0))
    found = hx.all_structures(study, f"own.mine.path={folder}", "own.mine.axes=xzyc")
    pd.testing.assert_frame_equal(found["own", "mine"].table, found["gradient_shap", "production"].table)

    shutil.rmtree(study.with_suffix("") / "explanations/own")
    for path, index in zip(folder.iterdir(), (1, 2), strict=True):
        path.rename(folder / f"other{index}.npy")
    with pytest.raises(hx.UserError, match="share no snapshot"):
        hx.all_structures(study, f"own.mine.path={folder}", "own.mine.axes=xzyc")


def test_imported_channel_runs_to_its_report_with_local_kernel_shap(finished_channel, tmp_path):
    ours = hx.open_series(finished_channel.with_suffix(""))
    y, z, x = ours.grid.axes
    for index, time in zip(ours.indices, ours.times, strict=True):
        fields = dict(zip("uvw", 0.06 * ours.read(index), strict=True)) | {
            "y": y.points,
            "mx": [16],
            "my": [25],
            "mz": [18],
        }
        numbers = {"Re": 125 / 0.06, "alp": 2 * np.pi / x.period, "bet": 2 * np.pi / z.period, "time": time / 0.06}
        write_hdf5(tmp_path / "theirs" / f"P125_83pi.{index}.h5.uvw", fields, **numbers)
    source = '[import]\nkind = "channel"\npath = "theirs"\nfriction_velocity = 0.06\n[train]'
    (study := tmp_path / "study.toml").write_text(f'device = "cpu"\n{source}{TINY_CHANNEL.split("[train]")[1]}')
    settings = "train.targets=[production] explain.methods=[gradient_shap,kernel_shap] explain.kernel_shap.min_cells=2"
    settings += (
        " explain.kernel_shap.players=q_events explain.kernel_shap.tolerance=0.05 structures.classical=[lambda2]"
    )
    report = hx.run(study, *settings.split()).parent

    theirs, mine = (
        pd.read_csv(f / "solver_test.csv")[:3] for f in (report, finished_channel.with_suffix("") / "report")
    )
    np.testing.assert_allclose(theirs["energy_removed"], mine["energy_removed"], rtol=0.15)
    assert (mine["energy_removed"] > 0).all()
    players = hx.all_structures(study, *settings.split())["kernel_shap", "production"]
    rows, predictor = (
        players.table.query("snapshot == 13"),
        hx.load_predictor(tmp_path / "study/models/production/model.pt"),
    )
    target = hx.tke_budget(ours.read(14), ours.grid, ours.viscosity, predictor.scaling.mean)["production"]
    labels = players.labels(13).clip(min=0)
    whole = hx.kernel_shap(predictor, ours.read(13), target, labels, baseline=predictor.mean_velocity)
    assert pd.read_csv(report / "explanations.csv")["Samples a snapshot"][1] < whole.samples / 2
    assert np.linalg.norm(rows["shapley_value"] - whole.values) < 0.05 * np.linalg.norm(whole.values)


def test_run_folder_of_the_first_release_opens_and_keeps_its_results(tmp_path):
    with tarfile.open(Path(__file__).with_name("released_0.1.0.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    study, table = tmp_path / "run/study.toml", "structures/gradient_shap-production/table.csv"
    before = {part: contents(study.with_name(part)) for part in ("flow", "models", "explanations")}
    structures = pd.read_csv(study.parent / table)
    assert "Findings" in hx.write_report(study).read_text()
    assert {part: contents(study.with_name(part)) for part in before} == before
    assert len(structures) > 1
    pd.testing.assert_frame_equal(pd.read_csv(study.parent / table), structures, rtol=1e-5)
