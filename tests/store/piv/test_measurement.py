import numpy as np
import pytest

from hpcxai.errors import UserError
from hpcxai.store.piv.measurement import Measurement
from hpcxai.store.piv.settings import ImportSettings

X, Y = np.meshgrid(np.arange(15.0) - 4, np.arange(12.0) * 0.5 - 3)
SI = "x[mm] y[mm] u[m/s] v[m/s]"


def measure(folder, u, v, x=X, y=Y, header=SI, **keys):
    rows = np.random.default_rng(0).permutation(np.reshape([x, y, u, v], (4, -1)).T)
    np.savetxt(folder / "B1.txt", rows, header=header)
    defaults = {"diameter": 0.002, "exit_speed": 10, "streamwise": "+x", "frame_interval": 1e-3}
    return Measurement(ImportSettings(path=folder, **defaults | keys))


@pytest.mark.parametrize("streamwise", ["+x", "-x", "+y", "-y"])
@pytest.mark.parametrize("y_axis", ["up", "down"])
@pytest.mark.parametrize("v_axis", ["up", "down"])
def test_solid_rotation_keeps_its_vorticity_and_the_stream_runs_along_x(tmp_path, streamwise, y_axis, v_axis):
    y_sign, v_sign = (1 if axis == "up" else -1 for axis in (y_axis, v_axis))
    stream = {"+x": (1, 0), "-x": (-1, 0), "+y": (0, y_sign), "-y": (0, -y_sign)}[streamwise]
    u, v = stream[0] - 3 * Y, stream[1] + 3 * X  # 3000 radians a second
    keys = {"streamwise": streamwise, "y_axis": y_axis, "v_axis": v_axis}
    plane = measure(tmp_path, u, v_sign * v, y=y_sign * Y, **keys)
    velocity, flags = plane.frame(0)
    x, y = np.meshgrid(plane.grid.x.points, plane.grid.y.points)
    assert x[0, 0] < x[0, 1]
    assert y[0, 0] < y[1, 0]
    np.testing.assert_allclose(velocity[:, :, 0], [0.1 - 0.6 * y, 0.6 * x], atol=1e-6)
    assert (velocity.dtype, flags.dtype, flags.shape) == (np.float32, np.uint8, plane.grid.shape)
    assert not flags.any()


def test_pixels_are_scaled_and_each_unknown_is_asked_for(tmp_path):
    keys = {"length_unit": "px", "velocity_unit": "px/frame", "pixel_size": 1e-4, "pulse_separation": 2e-5}
    keys |= {"y_axis": "up", "v_axis": "up", "streamwise": "+x", "frame_interval": 1e-3}
    plane = measure(tmp_path, X * 0 + 2, Y * 0, header="", **keys)
    np.testing.assert_allclose(plane.frame(0)[0][0], 1)
    assert (plane.grid.x.points[0], plane.interval, plane.viscosity) == pytest.approx((-0.2, 5, 7.5e-4))
    for key in keys:
        with pytest.raises(UserError, match=f"import.{key}"):
            measure(tmp_path, X, Y, header="", **keys | {key: None})


def test_an_array_without_coordinates(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((6, 2, 4, 5)))
    keys = {"path": tmp_path, "diameter": 1, "exit_speed": 1, "streamwise": "+x", "frame_interval": 1}
    keys |= {"axes": "tcyx", "velocity_unit": "m/s", "y_axis": "down", "v_axis": "down"}
    with pytest.raises(UserError, match=r"import\.vector_spacing"):
        Measurement(ImportSettings(**keys))
    plane = Measurement(ImportSettings(**keys, vector_spacing=0.5))
    assert (len(plane), plane.grid.x.length, plane.frame(5)[0][1, 0, 0, 0]) == (6, 2, -1)


def test_contradictions_and_uneven_grids_are_refused(tmp_path):
    with pytest.raises(UserError, match="length_unit is m, but the files say mm"):
        measure(tmp_path, X, Y, length_unit="m")
    with pytest.raises(UserError, match="unevenly spaced"):
        measure(tmp_path, X, Y, x=X + (X > 2))


def test_outliers_and_holes_are_flagged_and_filled(tmp_path):
    u, expected = 5 + Y, np.zeros(X.shape)
    u[3, 3], u[0, 7], u[6:, 8:] = -5, 9, np.nan
    expected[3, 3], expected[0, 7], expected[6:, 8:] = 2, 2, 1
    velocity, flags = measure(tmp_path, u, 0 * u).frame(0)
    np.testing.assert_array_equal(flags[:, 0], expected)
    assert velocity[0, 3, 0, 3] == pytest.approx(0.35)
    assert 0.199 < velocity[0].min() < velocity[0].max() < 0.751
    assert measure(tmp_path, u, 0 * u, find_outliers=False).frame(0)[1].max() == 1


def test_the_speed_limit_catches_a_smoothed_outlier(tmp_path):
    u = 5 + 40 * np.exp(-(X**2 + (2 * Y) ** 2) / 2)
    velocity, flags = measure(tmp_path, u, 0 * u).frame(0)
    assert (flags[:, 0][u > 15] == 2).all()
    assert velocity.max() < 1.5


def test_the_median_test_equals_its_formula(tmp_path):
    field = np.random.default_rng(1).normal(0, 0.1, (2, *X.shape))
    field[:, 3::4, 3::4] *= 20
    windows = np.lib.stride_tricks.sliding_window_view(field, (3, 3), (1, 2))
    around = np.delete(windows.reshape(2, 10, 13, 9), 4, -1)
    median = np.median(around, -1)
    spread = np.median(np.abs(around - median[..., None]), -1)
    expected = np.hypot(*((field[:, 1:-1, 1:-1] - median) / (spread + 0.5))) > 2
    assert 0 < expected.sum() < 6
    np.testing.assert_array_equal(measure(tmp_path, *field).frame(0)[1][1:-1, 0, 1:-1] == 2, expected)


def test_a_frame_with_no_valid_vector(tmp_path):
    velocity, flags = measure(tmp_path, X * np.nan, Y).frame(0)
    assert (flags == 1).all()
    assert not velocity.any()


@pytest.mark.parametrize("find_outliers", [True, False])
def test_placeholders_are_outliers_and_a_wrong_scale_stops(tmp_path, find_outliers):
    u = np.where(X < 0, -9999, 10.0)
    velocity, flags = measure(tmp_path, u, 0 * u, find_outliers=find_outliers).frame(0)
    np.testing.assert_array_equal(flags[:, 0], 2 * (X < 0))
    np.testing.assert_allclose(velocity[0], 1)
    with pytest.raises(UserError, match=r"exit_speed and the units"):
        measure(tmp_path, u, 0 * u, exit_speed=0.01, find_outliers=find_outliers).frame(0)


def test_positions_in_diameters(tmp_path):
    header = "x/D y/D u[m/s] v[m/s]"
    for unit in (None, "mm"):
        with pytest.raises(UserError, match='length_unit = "D"'):
            measure(tmp_path, X, Y, header=header, length_unit=unit)
    np.testing.assert_allclose(measure(tmp_path, X, Y, header=header, length_unit="D").grid.x.points, X[0])
