import json
import os
from pathlib import Path

import numpy as np
import pytest

from hpcxai.store.piv.frames import describe, open_frames
from hpcxai.store.piv.measurement import Measurement
from hpcxai.store.piv.reader import read_field
from hpcxai.store.piv.settings import ImportSettings

DATA = Path(os.environ.get("HPCXAI_TEST_DATA", ""))
pytestmark = pytest.mark.skipif(not DATA.name, reason="HPCXAI_TEST_DATA is unset")
EXPECTED = json.loads((DATA / "piv/expected.json").read_text()) if DATA.name else {"none": {}}


@pytest.mark.parametrize("name", EXPECTED)
def test_file_reads_as_expected(name):
    if name.endswith("VC7"):
        pytest.importorskip("lvpyio")
    expected, field = EXPECTED[name], read_field(DATA / "piv" / name)
    assert field.u.shape == field.valid.shape == (expected["ny"], expected["nx"])
    assert field.x[[0, -1]] == pytest.approx(expected["x_range"], rel=1e-4)
    assert field.y[[0, -1]] == pytest.approx(expected["y_range"], rel=1e-4)
    assert (field.length_unit, field.velocity_unit) == (expected["length_unit"], expected["velocity_unit"])
    assert (~field.valid).sum() == expected["n_invalid"]
    assert field.unknown_flags == ()
    for point in expected["points"]:
        node = np.abs(field.y - point["y"]).argmin(), np.abs(field.x - point["x"]).argmin()
        assert (field.u[node], field.v[node]) == pytest.approx((point["u"], point["v"]), rel=1e-5)
    assert describe(DATA / "piv" / name)[0].startswith(f"format: {field.format}")


@pytest.mark.parametrize(
    ("name", "count", "interval"),
    [("matlab", 11, None), ("netcdf_hdf5", 8, pytest.approx(0.1)), ("plain_columns", 2, None)],
)
def test_series(name, count, interval):
    with open_frames(DATA / "piv" / name) as frames:
        assert (list(frames.numbers), frames.interval) == (list(range(count)), interval)


def test_the_jets_wild_vectors_are_flagged_and_little_else():
    path = DATA / "jet/vki_impinging_jet.nc"
    jet = Measurement(ImportSettings(path=path, diameter=0.004, exit_speed=6.5, streamwise="+y"))
    assert jet.grid.shape == (114, 1, 60)
    assert jet.interval == pytest.approx(0.0005 * 6.5 / 0.004)
    wild, flagged = 0, np.zeros((114, 60))
    for position, field in enumerate(open_frames(path)):
        flags = jet.frame(position)[1][:, 0]
        fast = (np.hypot(field.u, field.v) > 10).T[::-1]
        assert (flags[fast] == 2).all()
        wild += fast.sum()
        flagged += flags > 0
    assert wild == 68
    assert flagged.mean() / len(jet) < 0.005
