"""The demo and the public jet, as a user runs them."""

import pandas as pd
import pytest
from installation import LONG
from support import hpcxai

import hpcxai as hx
from benchmarks.explanation import errors
from hpcxai.stages.methods import Subject

pytestmark = pytest.mark.slow

LIMITS = {"production": 0.65, "dissipation": 0.65, "viscous_diffusion": 1}
# Each further network takes over two minutes, for which CI has no room. `make test-long` trains them all.
TARGETS = list(LIMITS) if LONG else ["production"]


@pytest.fixture(scope="module")
def demo(installed, tmp_path_factory):
    """From the installed wheel, outside the checkout and without MPI."""
    folder = tmp_path_factory.mktemp("demo")
    installed.run("hpcxai", "demo", f"--set=train.targets={TARGETS}", cwd=folder)
    return hx.Study.load(folder / "runs/demo/study.toml")


def test_demo_flow_is_turbulent_with_the_usual_statistics(demo):
    flow = pd.read_csv(demo.folder / "report/flow_summary.csv").iloc[0]
    flow = flow.astype(str).str.extract(r"([\d.]+)")[0].astype(float)  # Without the intervals.
    assert flow["Re_τ"] == pytest.approx(125, rel=0.03)
    assert flow["Bulk U⁺"] == pytest.approx(14.8, rel=0.05)
    assert flow["Peak production"] == pytest.approx(0.194, rel=0.1)
    assert flow["Wall dissipation"] == pytest.approx(0.141, rel=0.25)


@pytest.mark.parametrize("target", TARGETS)
def test_demo_networks_beat_the_baselines_and_are_explained_on_unseen_snapshots(demo, target):
    skill = demo.model_record(target).read()["result"]["unseen"]["relative_l2"]
    assert skill["network"] < min(LIMITS[target], skill["persistence"], skill["mean"])
    explained = hx.open_series(demo.explanation_record("gradient_shap", target).folder).indices
    assert len(explained) >= 16
    assert min(explained) > max(demo.split_record.read()["result"]["validation"]) + 1


def test_demo_map_is_faithful_and_its_structures_act_on_the_flow(demo):
    removal = pd.read_csv(demo.folder / "report/faithfulness.csv").query("removed == 0.05").iloc[0]
    assert removal["attribution"] > removal["speed"] > removal["shifted"] > 0
    own, _, shifted = pd.read_csv(demo.folder / "report/solver_test.csv")["change"][:3]
    assert own > 1.5 * shifted > 0


@pytest.mark.skipif(not LONG, reason="2,800 gradients take over a minute: `make test-long` runs it")
def test_demo_map_of_64_gradients_beats_the_authors_2200_and_states_its_error(demo):
    subject = Subject(demo, hx.open_series(demo.folder), "gradient_shap", "production", hx.World.start("cpu"))
    result = errors(subject, hx.open_series(demo.explanation_record("gradient_shap", "production").folder).indices[0])
    assert result["error with 64 gradients"] < result["authors' error"]
    assert result["error"] < result["stated error"] < 2.5 * result["error"]


def test_public_jet(public_data, tmp_path):
    hpcxai("init", "jet", tmp_path / "jet.toml")
    source = [f"path={public_data / 'jet/vki_impinging_jet.nc'}", "diameter=0.004", "exit_speed=6.5", "streamwise=+y"]
    settings = [*(f"import.{setting}" for setting in source), "explain.snapshots=12", "train.epochs=3"]
    hpcxai("run", tmp_path / "jet.toml", set=settings, timeout=1800)
    skill = pd.read_csv(tmp_path / "runs/jet/report/skill.csv").iloc[0]
    assert skill["MSE over the mean's"] <= 0.20
    assert skill["Network"] < skill["Ridge"] < skill["Persistence"]
    assert 0.2 < pd.read_csv(tmp_path / "runs/jet/report/structures.csv")["H"][0] < 0.6
