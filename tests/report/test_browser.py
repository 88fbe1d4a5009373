"""The page as a reader meets it, in headless Chromium."""

import math
import shutil
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import hpcxai as hx
from hpcxai.flow.statistics import MeanFlow, WallUnits
from hpcxai.parallel.world import World
from hpcxai.stages import report

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the PATH")
NAME = '</script></title></pre><img src=x onerror="alert(1)"><!-- $\\nocommand{ $ {{ 7 * 7 }} &amp;'


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        # WebGL without a GPU.
        yield driver.chromium.launch(executable_path=CHROMIUM, args=["--enable-unsafe-swiftshader"])


def settled(page):
    page.wait_for_selector("#explorer[aria-busy=false]")


@contextmanager
def reading(browser, folder, elsewhere, width=1000):
    """Open the page away from its other files, and at the end require that it was quiet and asked for nothing."""
    address = shutil.copy(folder / "report/index.html", elsewhere / "alone.html").as_uri()
    page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
    page.set_default_timeout(60_000)
    faults, requests = [], []
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url.startswith(("data:", "blob:")) or requests.append(request.url))
    page.goto(address)
    settled(page)
    pictures = page.evaluate(
        "[...document.querySelectorAll('figure img')].map(i => [i.closest('figure').id, i.naturalWidth])"
    )
    assert {name for name, pixels in pictures if pixels > 500} == {path.stem for path in folder.glob("report/*.pdf")}
    assert page.locator("figure").count() == len(list(folder.glob("report/*.csv")))
    yield page
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert faults == []
    assert requests == [address]
    page.close()


def trace(page, panel, key="z", place=0):
    return np.array(page.evaluate(f"document.querySelector('#panel-{panel} .plot').data[{place}].{key}"), float)


def assert_shows(page, panel, values):
    """To the step of a byte that holds the root of the value."""
    peak = np.nanmax(np.abs(values))
    np.testing.assert_allclose(trace(page, panel), values, rtol=0, atol=peak / 120)


def choose(page, **labels):
    for name, label in labels.items():
        page.select_option(f"#choose-{name}", label=label)
    settled(page)


def snapshot_shown(page):
    return int(page.text_content("#when").split()[1].rstrip(","))


def pixels(page, panel):
    return page.locator(f"#panel-{panel} .plot").screenshot()


def drag(page, panel, start, end):
    plot = page.locator(f"#panel-{panel} .plot")
    plot.evaluate("plot => plot.scrollIntoView({block: 'center'})")
    box = SimpleNamespace(**plot.bounding_box())
    page.mouse.move(box.x + start[0] * box.width, box.y + start[1] * box.height)
    page.mouse.down()
    page.mouse.move(box.x + end[0] * box.width, box.y + end[1] * box.height, steps=3)
    page.mouse.up()


def test_channel_steps_through_its_stored_fields_and_turns(browser, finished_channel, tmp_path):
    folder = finished_channel.with_suffix("")
    series, mean = hx.open_series(folder), MeanFlow.read(folder / "budget")
    wall = WallUnits.of(mean.velocity, series.grid, series.viscosity)
    with reading(browser, folder, tmp_path) as page:
        assert page.locator("h2").first.text_content() == "Findings"
        first, before = snapshot_shown(page), pixels(page, "flow")
        page.click("#next")
        settled(page)
        index = snapshot_shown(page)
        assert index > first
        assert pixels(page, "flow") != before

        before = trace(page, "attribution")
        choose(page, set="gradient SHAP of velocity pressure gradient")
        assert not np.allclose(trace(page, "attribution"), before)
        choose(page, set="gradient SHAP of production", view="z = 0", component="w")
        maps = hx.open_series(folder / "explanations/gradient_shap/production")
        labels = hx.open_series(folder / "structures/gradient_shap-production/labels").read(index)[0]
        production = hx.tke_budget(series.read(index + 1), series.grid, series.viscosity, mean)["production"]
        assert_shows(page, "flow", (series.read(index) - mean.velocity)[2, :, 0] / wall.velocity)
        assert_shows(page, "target", production[:, 0] / wall.power)
        assert_shows(page, "attribution", np.linalg.norm(maps.read(index).astype(float), axis=0)[:, 0])
        assert_shows(page, "structures", np.sign(labels[:, 0]))

        drag(page, "flow", (0.3, 0.2), (0.6, 0.6))
        settled(page)
        low, high = page.evaluate("document.querySelector('#panel-target .plot').layout.xaxis.range")
        assert 0 < low < high < 0.8 * series.grid.x.length / wall.length

        # The surface's middle is that of the kept cells, and no triangle is longer than a cell's diagonal.
        x, z, y = vertices = np.array([trace(page, "surface", key, 1) for key in "xyz"])
        corners = vertices[:, np.array([trace(page, "surface", key, 1) for key in "ijk"], int)]
        cells = np.array([axis.weights.max() for axis in series.grid.axes[::-1]]) / wall.length
        assert (np.ptp(corners, axis=1).max(axis=1) < 1.05 * cells).all()
        kept = np.nonzero(labels[:13] > 0)
        for shown, axis, places, cell in zip((y, z, x), series.grid.axes, kept, cells[::-1], strict=True):
            assert shown.mean() == pytest.approx((axis.points[places] - axis.points[0]).mean() / wall.length, abs=cell)

        eye = "document.querySelector('#panel-surface .plot')._fullLayout.scene._scene.camera.eye.slice()"
        start, before = page.evaluate(eye), pixels(page, "surface")
        drag(page, "surface", (0.4, 0.5), (0.5, 0.5))
        assert pixels(page, "surface") != before
        assert math.dist(page.evaluate(eye), start) > 0.3
        choose(page, set="streaks")
        assert math.dist(page.evaluate(eye), start) > 0.3
        assert page.is_hidden("#panel-attribution")
        page.set_viewport_size({"width": 380, "height": 700})
        page.wait_for_function("() => document.querySelector('#panel-surface .plot').layout.width < 380")


def test_jet_shows_each_method_and_leaves_bad_vectors_out(browser, finished_jet, tmp_path):
    folder = finished_jet.with_suffix("")
    with reading(browser, folder, tmp_path, width=380) as page:
        assert "does not beat the baseline" in page.text_content("aside.warnings")
        page.locator("#choose-frame").press("End")
        settled(page)
        rows = pd.read_csv(folder / "structures/kernel_shap-velocity/table.csv")
        index = snapshot_shown(page)
        assert index == rows["snapshot"].max()
        values = rows.query(f"snapshot == {index}").eval("abs(shapley_value) / volume")
        labels = hx.open_series(folder / "structures/kernel_shap-velocity/labels").read(index)[0, :, 0]
        assert_shows(page, "attribution", np.append(0, values)[labels.clip(min=0)])
        np.testing.assert_array_equal(np.isnan(trace(page, "flow")), ~hx.open_series(folder).valid(index)[:, 0])
        before = pixels(page, "attribution")
        choose(page, set="Grad-CAM of velocity")
        assert pixels(page, "attribution") != before


def test_unfinished_study_with_markup_in_its_name(browser, finished_channel, copy_of, tmp_path):
    """One network is untrained, and the other has one whole map and one streamed one."""
    study = hx.Study.load(copy_of(finished_channel, "explanations", "structures", "trust"), ["explain.keep=1"])
    shutil.rmtree(study.folder / "models/velocity_pressure_gradient")
    hx.explain(study, "train.targets=[production]")
    report.run(study.model_copy(update={"name": NAME}), World.start("cpu"))
    assert not (study.folder / "report/structures_3d.pdf").exists()
    with reading(browser, study.folder, tmp_path) as page:
        assert page.title() == page.text_content("h1") == NAME
        assert "onerror" in page.text_content("pre")
        assert "train, explain, structures, trust" in page.text_content("aside.warnings")
        assert page.locator("#choose-set option").all_text_contents() == ["gradient SHAP of production"]
        assert np.isfinite(trace(page, "attribution")).all()
        page.click("#next")
        settled(page)
        assert "streamed" in page.text_content("#panel-attribution h3")
        assert 0 < np.isnan(trace(page, "attribution")).mean() < 1
