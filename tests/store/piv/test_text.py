import numpy as np
import pytest

from hpcxai.errors import UserError
from hpcxai.store.piv.frames import describe, open_frames
from hpcxai.store.piv.reader import read_field

X, Y = np.arange(4) * 0.5 - 1, np.arange(3) * 0.5 + 2
U, V = np.arange(12).reshape(3, 4) + 0.25, np.arange(12).reshape(3, 4) * -2.5
BAD = U == 5.25


def rows(template, good=1, bad=0, shift=0):
    """Rows with y descending. The vector at BAD has the bad flag."""
    return "".join(
        template.format(x=X[i], y=Y[j], u=U[j, i] + shift, v=V[j, i], f=bad if BAD[j, i] else good, i=i, j=j) + "\n"
        for j in (2, 1, 0)
        for i in range(4)
    )


def read(folder, text, **layout):
    (folder / "a.txt").write_text(text, encoding="utf-8")
    return read_field(folder / "a.txt", **layout)


PLAIN = rows("{x} {y} {u} {v}")
DAVIS = '#DaVis 8.1.6 2D-vector 32 3 4 "position" "mm" "position" "mm" "velocity" "m/s"\n'
DANTEC = ">>*HEADER*<<\nGridSize:{Width=4, Height=3}\nTimeStamp:#1, 0,5 s\n\n>>*DATA*<<\n"
FLAGGED = {
    "DaVis text": (
        DAVIS + rows("{x}\t{y}\t{u}\t{v}").replace("5.25\t-12.5", "0\t-0").replace(".", ","),
        "mm",
    ),
    "DaVis text ": (
        "x [mm];y [mm];Velocity u [m/s];Velocity v [m/s];isValid\n" + rows("{x};{y};{u};{v};{f}"),
        "mm",
    ),
    "DaVis Tecplot": (
        'TITLE = "B00001"\nVARIABLES = "x", "y", "Vx", "Vy", "isValid"\nZONE T="Frame 0", I=4, J=3\n'
        + rows("{x} {y} {u} {v} {f}"),
        None,
    ),
    "Insight": (
        'TITLE="a" VARIABLES="X mm", "Y mm", "Z mm", "U m/s", "V m/s", "W m/s", "CHC", ZONE I=4, J=3, K=1\n'
        + rows("{x}, {y}, 0, {u}, {v}, 1, {f}", 5, -1),
        "mm",
    ),
    "OpenPIV": ("# x\ty\tu\tv\tflags\tmask\n" + rows("{x}\t{y}\t{u}\t{v}\t{f}\t0", 0, 1), None),
    "unnamed columns": (rows("  {x}  {y} {u} {v} 1.5").replace(" 5.25", " nan"), None),
    "PIVlab text": (
        "PIVlab, ASCII chart output\nFRAME: 1, filenames: A: 1.tif & B: 2.tif, conversion factor xy: 1\n"
        "x [px] y [px] u [px/frame] v [px/frame] Vector type [-]\n" + rows("{x} {y} {u} {v} {f}", 1, 2),
        "px",
    ),
    "Tecplot": (
        "# var 1: 'x' - X in [mm]\n# var 5: 'flag' - status: 0=Disabled, 2=Outlier, 3=ValidData\n"
        'VARIABLES = "x"\n"y"\n"u"\n"v"\n"flag"\nZONE I=4, J=3\n' + rows("{x} {y} {u} {v} {f} ", 3, 2),
        "mm",
    ),
    "Dantec": (
        DANTEC
        + "x;y;x (pix)[pix];y (pix)[pix];x (mm)[mm];y (mm)[mm];U pix[px];V pix[px];U[m/s];V[m/s];Status\n"
        + rows("{i};{j};{i}0;{j}0;{x};{y};7;7;{u};{v};{f}", 0, 16).replace(".", ","),
        "mm",
    ),
    "Dantec ": (
        DANTEC
        + '"X (m)[m]","Y (m)[m]","Z (m)[m]","Status[-]","U[m/s]","V[m/s]"\n'
        + rows('{x},{y},0,"{f}",{u},{v}', "Valid", "Rejected"),
        "m",
    ),
    "named columns": (
        "\ufeffv,u,y_mm,x_mm\r\n" + rows("{v},{u},{y},{x}\r").replace(",5.25", ",") + ",,,\r\n",
        "mm",
    ),
}


@pytest.mark.parametrize("format", FLAGGED)
def test_formats(tmp_path, format):
    text, unit = FLAGGED[format]
    field = read(tmp_path, text)
    assert (field.format, field.length_unit, field.unknown_flags) == (format.strip(), unit, ())
    for found, expected in ((field.x, X), (field.y, Y), (field.valid, ~BAD)):
        np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal([field.u[~BAD], field.v[~BAD]], [U[~BAD], V[~BAD]])


@pytest.mark.parametrize(("header", "name"), [("x y u v flag\n", "flag"), ("", "column 5")])
def test_an_unknown_flag_is_named_and_applied_once_explained(tmp_path, header, name):
    text = header + rows("{x} {y} {u} {v} {f}", 7, 1)
    field = read(tmp_path, text)
    assert field.unknown_flags == (name,)
    assert field.valid.all()
    np.testing.assert_array_equal(read(tmp_path, text, good_flags={name: [7]}).valid, ~BAD)


def test_zeros_are_vectors_unless_said_otherwise(tmp_path):
    text = PLAIN.replace("5.25 -12.5", "0 0")
    assert read(tmp_path, text).valid.all()
    np.testing.assert_array_equal(read(tmp_path, text, zeros_invalid=True).valid, ~BAD)


def test_a_temperature_is_not_the_time(tmp_path):
    np.testing.assert_array_equal(read(tmp_path, "x y u v T\n" + rows("{x} {y} {u} {v} 29{j}")).u, U)


def test_columns_can_be_named(tmp_path):
    text = "r,s,axial,radial\n" + rows("{x},{y},{v},{u}")
    field = read(tmp_path, text, variables={"x": "r", "y": "s", "u": "radial", "v": "axial"})
    np.testing.assert_array_equal(field.u, U)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        (PLAIN[:-7], "line 12: 3 values in place of 4"),
        (PLAIN.replace(" 5.25", ""), "line 6: 3 values"),
        (rows("{x},{y},{u},{v}").replace(",5.25", ""), "line 6: 3 values"),
        (PLAIN.replace(" 5.25", " 5 25"), "line 6: 5 values"),
        ("x y u v\n" + PLAIN.replace(" 5.25", " five"), "line 7: five is not a number"),
        (PLAIN.replace("-0.5 2.5 5.25 -12.5\n", ""), "missing, the first at x = -0.5, y = 2.5"),
        (DAVIS + "".join(PLAIN.splitlines(True)[:8]), "8 rows, but the header promises 12"),
        (DAVIS.replace(" 3 4 ", " 999999999 999999999 ") + PLAIN, "header promises"),
        (PLAIN + PLAIN, "more than one vector"),
        (PLAIN.replace(" 5.25", " 5,250"), "commas and points"),
        (rows("{x} {y} 0 {u} {v} 1.5"), "may be z"),
        ("a b c d\n" + PLAIN, "import.variables"),
        ("y x u v extra\n" + PLAIN, "names 5 columns"),
        ("x[mm] y[m] u v\n" + PLAIN, "one direction is in mm"),
        ("VARIABLES = x y u v\nZONE I=4, J=3, F=BLOCK\n" + PLAIN, "POINT"),
    ],
    ids=lambda value: value[-25:],
)
def test_damage_is_named(tmp_path, text, message):
    with pytest.raises(UserError, match=rf"a\.txt.*{message}"):
        read(tmp_path, text)


@pytest.mark.parametrize("zones", [False, True])
def test_all_frames_in_one_table(tmp_path, zones):
    text = "VARIABLES = x y u v\n" if zones else "t [ms],x,y,u,v\n"
    for time in (0, 2, 6):
        text += f"ZONE I=4, J=3\nSOLUTIONTIME={time}\n" * zones
        text += rows(("" if zones else f"{time},") + "{x},{y},{u},{v}", shift=time)
    np.testing.assert_array_equal(read(tmp_path, text, frame=2).u, U + 6)
    with open_frames(tmp_path / "a.txt") as frames:
        assert (list(frames.numbers), frames.interval) == ([0, 1, 3], None if zones else 0.002)


@pytest.mark.parametrize("seed", range(30))
def test_any_order_delimiter_and_rounding_give_the_same_field(tmp_path, seed):
    random = np.random.default_rng(seed)
    nx, ny = random.integers(2, 12, 2)
    x, y = np.meshgrid(np.arange(nx) / 3 - 1, np.arange(ny) / 7)
    u, v = random.normal(size=(2, ny, nx))
    u[random.random(u.shape) < 0.2] = np.nan
    table = np.stack([x + random.normal(0, 1e-5, x.shape), y, u, v]).reshape(4, -1).T
    order, (delimiter, mark) = random.permutation(4), random.choice([",.", ";,", "\t,", " ,", " .", "\t."])
    lines = [np.array(["x [mm]", "y [mm]", "u [m/s]", "v [m/s]"])[order]]
    lines += [[f"{value:.5e}".replace(".", mark) for value in row[order]] for row in random.permutation(table)]
    text = "\n".join(delimiter.join(line) for line in lines)
    field = read(tmp_path, text)
    np.testing.assert_allclose([field.u, field.v], [u, v], rtol=1e-5)
    np.testing.assert_array_equal(field.valid, np.isfinite(u))


@pytest.mark.parametrize(
    "names",
    [
        "Vx,Vy,|V|,a",
        "Vx,Vy,V,a",
        "Ux,Uy,U,a",
        "u,v,V [m/s],a",
        "U,V,u',v'",
        "u,v,u (rms),v (rms)",
        "u,v,u (rms) [m/s],v (rms) [m/s]",
        "u,v,Δu [m/s],Δv [m/s]",
        "Velocity u [m/s],Velocity v [m/s],Velocity |V| [m/s],a",
    ],
)
def test_a_speed_or_an_uncertainty_is_no_component(tmp_path, names):
    field = read(tmp_path, f"x,y,{names}\n" + rows("{x},{y},{u},{v},7,7"))
    np.testing.assert_array_equal([field.u, field.v], [U, V])
    assert "columns: x = x, y = y, u = {}, v = {}".format(*names.split(",")) in describe(tmp_path)


@pytest.mark.parametrize("names", ["U,V,u,v", "u,v,Vx,Vy", "Vx,Vz,V,a"])
def test_two_pairs_or_none_are_asked_about(tmp_path, names):
    with pytest.raises(UserError, match=r"import\.variables"):
        read(tmp_path, f"x,y,{names}\n" + rows("{x},{y},{u},{v},7,7"))


@pytest.mark.parametrize("token", ["-nan(ind)", "1.#QNAN", "-1.#IND00"])
@pytest.mark.parametrize("value", [5.25, 8.25])
def test_windows_nan(tmp_path, token, value):
    field = read(tmp_path, "x y u v\n" + PLAIN.replace(f" {value}", f" {token}"))
    np.testing.assert_array_equal(field.valid, value != U)
