"""The scripts in examples/ and the code in docs/python.md, on the shared tiny channel."""

import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.interpolate import BarycentricInterpolator

import hpcxai as hx
from hpcxai.flow.quantities import QUANTITIES

ROOT = Path(__file__).parents[1]


@pytest.fixture
def example(finished_channel, copy_of, monkeypatch):
    """Run a script as a user would, beside a copy of the study without these parts, and return its variables."""
    known = set(QUANTITIES)

    def run(name, *without):
        study = copy_of(finished_channel, *without)
        monkeypatch.chdir(study.parent)
        monkeypatch.setattr("sys.argv", [name, study.name])
        return runpy.run_path(ROOT / "examples" / name)

    yield run
    for name in QUANTITIES.keys() - known:
        del QUANTITIES[name]


def test_own_model(example):
    scope = example("own_model.py")
    phi, last, structures = scope["phi"], scope["unseen"][-1], scope["structures"]
    assert abs(phi.completeness_gap) < 0.1
    np.testing.assert_array_equal(hx.open_run(scope["study"]).maps("own", "mine").read(last), phi.values)
    norm, labels = np.linalg.norm(phi.values, axis=0), structures.labels(last)
    assert norm[labels > 0].mean() > 2 * norm[labels == 0].mean()


def test_own_dns_and_network(finished_channel, tmp_path, monkeypatch):
    """The files have other units, another axis order and other numbers, and their y falls."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "examples/own_dns.toml", tmp_path)
    flow = hx.open_series(finished_channel.with_suffix(""))
    y, z, x = (axis.points for axis in flow.grid.axes)
    Path("dns").mkdir()
    for index in flow.indices[:8]:
        velocity = 0.06 * flow.read(index).transpose(0, 3, 1, 2)[:, :, ::-1]
        numbers = {"time": flow.times[index] / 0.06, "nu": 0.06 * flow.viscosity}
        np.savez(f"dns/field_{900 + 50 * index}.npz", velocity=velocity, x=x, y=y[::-1], z=z, **numbers)
    torch.manual_seed(0)
    layers = torch.nn.Conv3d(3, 8, 3, padding=1), torch.nn.Tanh(), torch.nn.Conv3d(8, 3, 1)
    torch.save(torch.nn.Sequential(*layers).state_dict(), "weights.pt")

    scope = runpy.run_path(ROOT / "examples/own_dns.py")
    assert "My DNS and my network" in scope["report"].read_text()
    run = hx.open_run("own_dns.toml")
    assert run.structures("own", "mine").table["snapshot"].unique().tolist() == [4, 5, 6]
    assert_allclose(run.maps("own", "mine").read(6), scope["phi"].values.transpose(0, 2, 3, 1)[:, ::-1])


def test_wall_shear_stress(example):
    scope = example("wall_shear_stress.py", "structures")
    run, patches = hx.open_run(scope["study"]), scope["patches"]
    u = run.flow.read(13)[0] - run.profiles()["U"].values[:, None, None]
    lower, upper = BarycentricInterpolator(run.flow.grid.y.points, u, axis=0).derivative([-1, 1]) * run.flow.viscosity
    stress = run.fields("wall_shear_stress", 13)["wall_shear_stress"]
    assert stress.units == "u_tau^2"
    assert_allclose(stress[0, [0, 3, -4, -1]], [lower, lower, -upper, -upper], atol=1e-3)
    inside = patches.labels(13) != 0
    assert np.abs(stress[0].values[inside]).min() > np.abs(stress[0].values[~inside]).mean()
    assert len(scope["drivers"].table)


def test_captum_method(example):
    scope = example("captum_method.py")
    stored = scope["maps"]["captum", "production"].read(scope["n"])
    assert scope["correlation"] > 0.5
    assert np.linalg.norm(scope["phi"].values - stored) < 1e-3 * np.linalg.norm(stored)


def test_label_field(example):
    scope = example("label_field.py")
    best = scope["sweep"].thresholds.tolist().index(scope["sweep"].best)
    assert scope["count"] == scope["sweep"].counts[best] > 1
    assert scope["volumes"].sum() == pytest.approx(scope["sweep"].volume[best])


def test_redraw_figure(example):
    scope = example("redraw_figure.py")
    scope["plt"].close(scope["figure"])
    assert Path("budget.pdf").read_bytes().startswith(b"%PDF")
    profiles = hx.open_run("study.toml").profiles()
    production = profiles["production"].values * profiles.viscosity / profiles.friction_velocity**4
    assert_allclose(scope["axes"].lines[0].get_ydata(), (production + production[::-1])[:13] / 2, atol=1e-6)


@pytest.mark.parametrize("page", ["python.md", "export.md"])
def test_code_in_the_manual_runs(page, finished_channel, copy_of, monkeypatch):
    monkeypatch.chdir(copy_of(finished_channel).parent)
    Path("frame.txt").write_text("x y u v\n" + "".join(f"{x} {y} 1 {x}\n" for x in range(4) for y in range(3)))
    blocks = re.findall(r"```python\n(?!--8<--)(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    scope = {}
    exec("\n".join(blocks), scope)
    if page == "python.md":
        assert scope["phi"].values.shape == scope["velocity"].shape
        assert scope["field"].v[0].tolist() == [0, 1, 2, 3]
    else:
        rows = pd.read_csv("study/structures/gradient_shap-production/table.csv").query("snapshot == 13")
        assert scope["cells"] == rows["cells"].sum()


def test_every_example_is_in_the_manual():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    names = {path.name for path in (ROOT / "examples").glob("*.*")}
    assert set(re.findall(r'--8<-- "examples/(.+?)"', manual)) == names
