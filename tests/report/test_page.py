import re

import numpy as np
import pandas as pd
import pytest

import hpcxai as hx
from hpcxai.learn.verdict import shortcomings
from hpcxai.report.claims import Claim, verdict
from hpcxai.report.jet_claims import half_interval
from hpcxai.report.plot import panels
from hpcxai.report.rendering import render

FIGURES = {
    "channel": (
        "profiles budget history learning_curves prediction_production "
        "attributions_1 percolation structures_3d jpdf quadrants volume coincidence classical faithfulness solver_test"
    ),
    "jet": (
        "mean_profiles flagged_vectors prediction_velocity percolation "
        "shapley_values_velocity shapley_jpdf_velocity conditional_velocity faithfulness"
    ),
}


@pytest.mark.parametrize("flow", FIGURES)
def test_page_holds_every_figure_and_asks_for_nothing(request, flow):
    study = request.getfixturevalue(f"finished_{flow}")
    folder = study.with_suffix("") / "report"
    page = (folder / "index.html").read_text()
    for name in FIGURES[flow].split():
        assert re.search(f'<figure id="{name}">\\s*<div[^>]*><img src="data:image/', page)
        assert (folder / f"{name}.pdf").read_bytes().startswith(b"%PDF")
        assert len(pd.read_csv(folder / f"{name}.csv")) > 1
    assert all((folder / link).exists() for link in re.findall(r'(?:href|src)="(?!data:|#)([^"]*)"', page))
    assert str(study.parent) not in page


def test_profiles_are_in_wall_units(finished_channel):
    folder = finished_channel.with_suffix("") / "report"
    first_point, wall = (
        pd.read_csv(folder / "profiles.csv").iloc[1],
        pd.read_csv(folder / "budget.csv").iloc[0],
    )
    assert first_point["U_plus"] == pytest.approx(first_point["y_plus"], rel=0.05)
    assert wall["viscous_diffusion"] == pytest.approx(-wall["dissipation"], rel=1e-4)


def test_report_is_skipped_unless_a_file_is_missing(finished_channel, copy_of, monkeypatch):
    study, drawn = copy_of(finished_channel), []
    monkeypatch.setattr("hpcxai.report.contents.write_report", lambda *_: drawn.append(1) or ["budget.pdf"])
    folder = hx.write_report(study).parent
    assert not drawn
    (folder / "history.csv").unlink()
    (folder / "mine.pdf").touch()
    hx.write_report(study)
    assert drawn
    assert {path.name for path in folder.iterdir()} == {"index.html", "record.json", "budget.pdf", "mine.pdf"}


def test_findings_agree_with_the_tables(finished_channel):
    folder = finished_channel.with_suffix("")
    findings = (folder / "report/index.html").read_text().split('<h2 id="explore">')[0]
    table = pd.read_csv(folder / "structures/gradient_shap-production/table.csv")
    share = table["volume"].sum() / 2 / (2 * 1.5 * np.pi * 0.75 * np.pi)
    assert f"{len(table) / 2:.1f} structures a snapshot fill {share:.1%}" in findings
    assert f"agrees with {(pd.read_csv(folder / 'report/claims.csv')['Verdict'] == 'agrees').sum()} " in findings


@pytest.mark.parametrize(
    ("scale", "limits"),
    [("log", (0.8, 125)), ("log", (1.1, 2.9)), ("log", (3e-9, 2e-2)), ("linear", (1e4 + 0.1, 1e4 + 0.2))],
)
def test_fixed_ticks_name_their_places(scale, limits):
    figure, (axes,) = panels(1)
    axes.set(xscale=scale, xlim=limits)
    render(figure)
    offset = float(axes.xaxis.get_offset_text().get_text() or 0)
    labels = [re.sub(r"\$10\^\{(.*)\}\$", r"1e\1", label.get_text()) for label in axes.get_xticklabels()]
    assert len(labels) > 1
    np.testing.assert_allclose(np.array(labels, float) + offset, axes.get_xticks(), rtol=1e-9)


def test_network_that_loses_to_a_baseline_is_called_out_at_the_top(finished_jet):
    page = (finished_jet.with_suffix("") / "report/index.html").read_text()
    assert page.index("does not beat the baseline") < page.index("<figure")
    assert shortcomings("u", {"relative_l2": {"network": 0.5, "persistence": 0.6, "mean": 1}}) is None


def test_intervals_allow_for_correlated_frames_and_decide_the_verdict():
    def margin(values):
        return half_interval(pd.DataFrame({"snapshot": np.arange(1000), "a": values}), lambda t: t["a"].mean())

    noise = np.random.default_rng(0).normal(size=1000)
    assert margin(noise) == pytest.approx(2.26 / np.sqrt(1000), rel=0.4)
    assert margin(np.repeat(noise[:10], 100)) > 5 * margin(noise)
    claim = Claim("", "", low=0)
    assert [verdict(claim, value, 0.1) for value in (0.2, -0.2, 0.05, np.nan)] == [
        "agrees",
        "differs",
        *["too little data"] * 2,
    ]
