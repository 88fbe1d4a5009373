import numpy as np
import pandas as pd
import pytest
from support import hpcxai, one_message

import hpcxai as hx
from hpcxai.report.channel_flow import headline_numbers
from hpcxai.store.published import read_published


@pytest.mark.parametrize(
    ("files", "expected", "credit"),
    [
        (
            "chan180.kbal chan180.velp chan180.means chan180.reystress",
            [178.12, 15.68, 18.30, 2.658, 0.2179, 0.1715],
            "Moser",
        ),
        ("CH12__PG.WL6", [109.43, 14.71, 17.53, 2.625, 0.1930, 0.1399], "ILR-0201"),
    ],
)
def test_published_files_give_their_published_numbers(public_data, files, expected, credit):
    published = read_published([public_data / "channel" / name for name in files.split()])
    numbers = headline_numbers(published.profiles, published.re_tau)
    names = ["Re_τ", "Bulk U⁺", "Centre U⁺", "Peak rms u⁺", "Peak production", "Wall dissipation"]
    assert numbers[names].tolist() == pytest.approx(expected, rel=2e-3)
    assert published.profiles["uv_plus"].min() < -0.5
    assert credit in " ".join(published.credit)


def write_reference(path, report, faster=1.0, separator=" "):
    flow, terms = (pd.read_csv(report / f"{name}.csv") for name in ("profiles", "budget"))
    columns = {"Y+": flow["y_plus"], "Umean": faster * flow["U_plus"], "R_uv": flow["uv_plus"]}
    columns |= {f"R_{c}{c}": flow[f"{c}_rms_plus"] ** 2 for c in "uvw"}
    columns |= zip(["produc", "t-diff", "p-diff", "v-diff", "dissip"], terms.to_numpy().T[1:], strict=False)
    text = pd.DataFrame(columns | {"bal": terms["sum"]}).to_csv(index=False, sep=separator)
    path.write_text(f"A title\n\n# {text}\n")
    return path


def test_validation_page_tells_what_is_within_the_limits(finished_channel, copy_of, tmp_path, monkeypatch):
    study = copy_of(finished_channel)
    reference = write_reference(tmp_path / "<b>.txt", study.with_suffix("") / "report", faster=1.04, separator=";")
    monkeypatch.setattr("hpcxai.stages.validate.SAME_CASE", 0.2)  # This short run is far from its nominal Re_tau.
    page = hx.validate(study, [reference])
    table = pd.read_csv(page.with_name("comparison.csv"), index_col=0)
    np.testing.assert_allclose(
        table["Difference"][:8].str[:-1].astype(float), [0, -3.85, -3.85, 0, 0, 0, 0, 0], atol=0.01
    )
    assert table["Within it"][:8].tolist() == ["yes", "no", "no", *["yes"] * 5]
    assert "Outside the limits: Bulk U⁺, Centre U⁺" in page.read_text()
    assert "<b>" not in page.read_text()


def test_wrong_references_are_refused_before_a_simulation(finished_channel, tmp_path):
    reference = write_reference(tmp_path / "a.txt", finished_channel.with_suffix("") / "report")
    settings = [f"folder={tmp_path / 'run'}", "flow.re_tau=180"]
    assert "flow.re_tau" in one_message(hpcxai("validate", finished_channel, reference, set=settings, check=False))
    assert not (tmp_path / "run").exists()
    (other := tmp_path / "b.txt").write_text("# y+ Umean\n0 0\n1 1\n2 2\n3 3\n")
    for paths, cause in [
        ([other], "no column is named"),
        ([reference, other], "another case"),
        ([tmp_path], "no table"),
    ]:
        with pytest.raises(hx.UserError, match=cause):
            read_published(paths)
