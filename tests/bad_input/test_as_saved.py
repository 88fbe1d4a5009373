"""Files as people and their programs really save them give the clean file's result, or a message with the cause."""

import os
import zipfile

import h5py
import numpy as np
import pandas as pd
import pytest
from fuzzing import examples
from hypothesis import given
from hypothesis import strategies as st
from samples import PLANES, PUBLISHED, TEXTS, U, X, Y, rows
from scipy.io import savemat
from scipy.sparse import csc_array
from support import TINY_CHANNEL

from hpcxai.errors import UserError
from hpcxai.store.piv.frames import open_frames
from hpcxai.store.piv.reader import read_field
from hpcxai.store.published import read_published
from hpcxai.store.records import Record
from hpcxai.store.summary import describe
from hpcxai.study import Study

HABITS = {
    "title": lambda text: "Jet, run 3 of 2024-01-05\n\n" + text,
    "empty rows": lambda text: text.replace("\n", "\n\n", 4) + "\n \n",
    "upper case": str.upper,
    "no last line end": str.rstrip,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "BOM": lambda text: "\ufeff" + text,
}
SOME_HABITS = st.sets(st.sampled_from(list(HABITS)))


def saved(path, text, habits):
    for name, habit in HABITS.items():
        text = habit(text) if name in habits else text
    path.write_bytes(text.encode())
    return path


@examples(60)
@given(SOME_HABITS, st.sampled_from([",.", ";,", ";.", "\t,", "\t.", " ."]), st.booleans(), st.sampled_from([1, 3]))
def test_fuzz_frames_as_saved(tmp_path_factory, habits, marks, quoted, count):
    lines = ["t[s]|x[mm]|y[mm]|u[m/s]|v[m/s]", *"".join(rows("{t}|{x}|{y}|{u}|{v}", n) for n in range(count)).split()]
    quote = '"' * quoted
    text = "".join(quote + line.replace("|", f"{quote}|{quote}") + quote + "\n" for line in lines)
    path = saved(tmp_path_factory.mktemp("saved") / "a.CSV", text.replace(".", marks[1]).replace("|", marks[0]), habits)
    with open_frames(path) as frames:
        assert (len(frames), frames.interval) == (count, 0.002 if count > 1 else None)
        field = frames[count - 1]
    np.testing.assert_array_equal([*field.x, *field.y], [*X, *Y])
    np.testing.assert_array_equal([field.u, -2 * field.v], [U[count - 1]] * 2)


@examples(25)
@given(SOME_HABITS, st.sampled_from([" ", "\t", ",", ";"]))
def test_fuzz_published_profiles_as_saved(tmp_path_factory, habits, delimiter):
    folder = tmp_path_factory.mktemp("saved")
    text = PUBLISHED.partition("\n")[2].removeprefix("# ").replace(" ", delimiter)
    clean, found = (
        read_published([path]) for path in (saved(folder / "a", PUBLISHED, ()), saved(folder / "b", text, habits))
    )
    pd.testing.assert_frame_equal(found.profiles, clean.profiles)


@examples(15)
@given(st.sets(st.sampled_from(["empty rows", "no last line end", "CRLF", "BOM"])))
def test_fuzz_study_file_as_saved(tmp_path_factory, habits):
    path = tmp_path_factory.mktemp("saved") / "study.toml"
    assert Study.load(saved(path, TINY_CHANNEL, habits)) == Study.load(saved(path, TINY_CHANNEL, ()))


NAMED = TEXTS["named.csv"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (NAMED.encode("utf-16"), "UTF-16"),
        (NAMED.replace("\n", "\r").encode(), "end in CR alone"),
        (rows('"1,00{x:.0f}.5",{y},{u},{v}').replace("-", "").encode(), r"1,002?\d.5 is not a number"),
        # The whole first line of the grid: without it, the rest would make a grid of its own.
        (("x,y,u,v\n" + rows("{x},{y},{u},{v}").replace(",-", ",−", 5)).encode(), "−1.0 is not a number"),
    ],
    ids=["UTF-16", "CR", "thousands", "first rows"],
)
def test_frames_that_are_not_read_say_why(tmp_path, content, message):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(UserError, match=rf"a\.csv: .*{message}"):
        read_field(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TINY_CHANNEL.encode("utf-16"), "is not UTF-8"),
        (b'[import]\npath = "C:\\Users\\me"', "write / for each backslash"),
        ("name = “Jet”".encode(), r"name = \\u201cJet"),
    ],
    ids=["UTF-16", "backslash", "quotes"],
)
def test_study_file_that_is_not_read_says_why(tmp_path, content, message):
    (tmp_path / "study.toml").write_bytes(content)
    with pytest.raises(UserError, match=message):
        Study.load(tmp_path / "study.toml")


def test_published_row_with_a_word_does_not_end_the_table(tmp_path):
    with pytest.raises(UserError, match="line 8 has a value that is no number"):
        read_published([saved(tmp_path / "a", PUBLISHED.replace("5.2000e+00", "NaN"), ())])


def test_record_survives_other_line_ends_but_no_other_value(tmp_path):
    (record := Record(tmp_path, {"seed": 0})).write(None, {"epochs": 12, "numbers": {3: 0.1}})
    text = record.path.read_text()
    saved(record.path, text, ["CRLF", "BOM"])
    assert record.result(None) == {"epochs": 12, "numbers": {"3": 0.1}}
    saved(record.path, text.replace('"epochs": 12', '"epochs": 13'), ())
    with pytest.raises(UserError, match="is damaged"):
        record.read()


def test_pattern_in_a_folder_with_brackets_and_a_pipe_among_the_files(tmp_path):
    (folder := tmp_path / "run [2]").mkdir()
    for number in (1, 2):
        (folder / f"B{number}.csv").write_text(NAMED)
    assert len(open_frames(folder / "B*.csv")) == 2
    os.mkfifo(folder / "B0.csv")
    with pytest.raises(UserError, match=r"B0\.csv: is a folder, a pipe"):
        describe(folder)


def test_other_things_beside_the_arrays_are_passed_over(tmp_path):
    np.savez(tmp_path / "a.npz", **PLANES)
    with zipfile.ZipFile(tmp_path / "a.npz", "a") as archive:
        archive.writestr("README.txt", "Run 3")
    others = {"links": csc_array(1j * np.eye(3)), "names": np.array(["a", {"b": [1j]}], object), "none": {}, "c": ""}
    savemat(tmp_path / "a.mat", PLANES | others, do_compression=True)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(PLANES | {"notes/top": h5py.SoftLink("/"), "notes/gone": h5py.SoftLink("/nothing")})
    for name in ("a.npz", "a.mat", "a.h5"):
        np.testing.assert_array_equal(read_field(tmp_path / name, 1).u, U[1])


def test_virtual_dataset_with_a_missing_source_is_not_read_as_zeros(tmp_path):
    with h5py.File(tmp_path / "part.h5", "w") as file:
        file["u"] = U
    layout = h5py.VirtualLayout(U.shape, U.dtype)
    layout[:] = h5py.VirtualSource("part.h5", "u", U.shape)
    with h5py.File(tmp_path / "all.h5", "w") as file:
        file.update({name: PLANES[name] for name in "xyv"})
        file.create_virtual_dataset("u", layout)
    np.testing.assert_array_equal(read_field(tmp_path / "all.h5").u, U[0])
    (tmp_path / "part.h5").unlink()
    with pytest.raises(UserError, match=r"part\.h5, which is missing"):
        read_field(tmp_path / "all.h5")
