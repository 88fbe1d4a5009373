import numpy as np
import pytest

from hpcxai.errors import UserError
from hpcxai.store.piv.frames import describe, open_frames
from hpcxai.store.piv.stamps import count_steps


def write(folder, name, u=1, nx=3, start=0, header=""):
    rows = "".join(f"{start + i},{j},{u},-99,0\n" for i in range(nx) for j in range(3))
    (folder / name).write_text(f"{header}x [mm],y [mm],u [m/s],v [m/s],flag\n{rows}")


@pytest.mark.parametrize("name", ["B{}.txt", "Run{:06}.T000.D000.vec", "2024_img{0}_img{0}1.csv"])
def test_natural_order_with_gaps_and_stray_files(tmp_path, name):
    for number in (8, 9, 10, 12):
        write(tmp_path, name.format(number), u=number)
    write(tmp_path, "mean.txt")
    for stray in ("readme.txt", "log1.txt", "log2.txt", "._B8.txt", "Thumbs.db", "B8.set"):
        (tmp_path / stray).write_text("Recorded on 1 2 2024\n")
    frames = open_frames(tmp_path)
    assert [field.u[0, 0] for field in frames] == [8, 9, 10, 12]
    assert (list(frames.numbers), frames.interval) == ([0, 1, 2, 4], None)
    text = "\n".join(describe(tmp_path))
    for part in (
        "frames: 4",
        "after frame 2",
        "mean.txt",
        "3 x 3",
        "flags: flag",
        "along -y",
        "frame_interval",
    ):
        assert part in text
    assert "length_unit" not in text


@pytest.mark.parametrize("name", ["{0}_{1}.txt", "cam{2}_{1}.txt", "B{1}_cam{2}.txt", "cam{2}.00{1}.txt"])
def test_two_series_are_never_mixed(tmp_path, name):
    for camera, side in enumerate(("left", "right")):
        for number in (1, 2):
            write(tmp_path, name.format(side, number, camera))
    with pytest.raises(UserError, match="more than one series"):
        open_frames(tmp_path)
    assert len(open_frames(tmp_path / name.format("left", "*", 0))) == 2


def test_a_common_step(tmp_path):
    for number in (1, 3, 7):
        write(tmp_path, f"PIVlab_{number}.txt")
    assert list(open_frames(tmp_path).numbers) == [0, 1, 3]
    assert list(open_frames(tmp_path, number_step=1).numbers) == [0, 2, 6]
    assert "import.number_step" in "".join(describe(tmp_path))
    with pytest.raises(UserError, match="multiples of 4"):
        open_frames(tmp_path, number_step=4)


def test_time_stamps_give_the_interval_and_reveal_a_dropped_frame(tmp_path):
    for number, time in enumerate((0.1, 0.2, 0.4, 0.5)):
        write(tmp_path, f"E.{number}.csv", header=f"TimeStamp:#{number}, {time} s\n>>*DATA*<<\n")
    frames = open_frames(tmp_path)
    assert (list(frames.numbers), frames.interval) == ([0, 1, 3, 4], pytest.approx(0.1))
    write(tmp_path, "E.4.csv", header="TimeStamp:#1, 0.1 s\n")
    with pytest.raises(UserError, match="frame 4 has the time"):
        open_frames(tmp_path)


@pytest.mark.parametrize("change", [{"nx": 4}, {"start": 1}])
def test_a_different_grid_is_named(tmp_path, change):
    write(tmp_path, "B1.txt")
    write(tmp_path, "B2.txt", **change)
    with pytest.raises(UserError, match=r"B2\.txt.*first frame has 3 x 3"):
        open_frames(tmp_path)[1]


def test_nothing_to_read(tmp_path):
    for path in (tmp_path, tmp_path / "absent", tmp_path / "*.txt"):
        with pytest.raises(UserError, match="no vector files"):
            open_frames(path)


@pytest.mark.parametrize(
    "names",
    [
        "t0.1 t0.15 t0.2",
        "t0.002 t0.004 t0.006 t0.008 t0.01 t0.012 t0.014",
        "t0.998 t0.999 t1.000 t1.001",
        "t0.5 t1 t1.5 t2",
        "run1.8 run1.9 run1.10 run1.11",
        "a_1259_B1 a_1259_B2 a_1300_B3",
        "a_1258_B1 a_1259_B2 a_1300_B3",
    ],
)
def test_times_in_names(tmp_path, names):
    for name in names.split():
        write(tmp_path, f"{name}.csv")
    frames = open_frames(tmp_path)
    assert [file.stem for file in frames.files] == names.split()
    assert list(frames.numbers) == list(range(len(frames)))


@pytest.mark.parametrize(
    ("rate", "digits", "dropped", "claimed"),
    [
        *((rate, digits, [], False) for rate, digits in ((400, 3), (750, 3), (6000, 4))),
        (400, 3, [20], False),
        (1000, 3, [30], False),
        (750, 3, [20, 33], True),
        (6000, 4, [20, 33], True),
        (1000, 3, range(3, 60, 4), True),
    ],
)
def test_rounded_time_stamps(tmp_path, rate, digits, dropped, claimed):
    numbers = np.delete(np.arange(60), list(dropped))
    steps, interval = count_steps(np.round(numbers / rate, digits), 1, claimed / rate, tmp_path)
    np.testing.assert_array_equal(steps, np.diff(numbers))
    assert interval == pytest.approx(1 / rate, rel=2e-3)


def test_times_that_settle_nothing_need_an_interval_that_fits(tmp_path):
    times = np.round(np.delete(np.arange(600), [20, 33, 90]) / 750, 3)
    assert count_steps(times, 1, None, tmp_path)[1] is None
    with pytest.raises(UserError, match=r"import\.frame_interval"):
        count_steps(times, 1, 0.0013, tmp_path)
