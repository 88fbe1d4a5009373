"""The later files of a series are written and read without HDF5, and must not differ for it."""

import fcntl

import h5py
import numpy as np
import pytest

import hpcxai as hx
from hpcxai.store import reader, template
from hpcxai.store.series import snapshot_path
from hpcxai.store.writer import write_arrays

GRID = hx.Grid.channel(np.linspace(-1, 1, 5) ** 3, nx=6, nz=4, lx=2, lz=1)
COUNT = template.FILES_BEFORE_A_TEMPLATE + 3
FIELDS = np.random.default_rng(0).normal(size=(COUNT, 3, *GRID.shape)).astype("f4")


def write_series(folder, **more):
    for index, fields in enumerate(FIELDS):
        attributes = {"time": index / 7, "viscosity": 0.01, "number": index, "units": "µm", **more}
        write_arrays(snapshot_path(folder, index), dict(zip("vuw", fields, strict=True)), attributes, GRID)
    series = hx.open_series(folder)
    for index, fields in enumerate(FIELDS):
        np.testing.assert_array_equal(series.read(index, "vuw"), fields)
    return series


@pytest.mark.parametrize("more", [{}, {"format_version": 1}, {"converged": True}, dict.fromkeys("abcdefgh", 0.5)])
def test_files_and_attributes_are_hdf5s_own(tmp_path, monkeypatch, more):
    fast = write_series(tmp_path / "fast", **more)
    monkeypatch.setattr(template, "FILES_BEFORE_A_TEMPLATE", 10**6)
    plain = write_series(tmp_path / "plain", **more)
    for index in fast.indices:
        assert fast.path(index).read_bytes() == plain.path(index).read_bytes()
        with h5py.File(fast.path(index)) as file:
            arrays, attributes = reader.read_arrays(fast.path(index))
            assert (list(arrays), list(attributes.items())) == (list(file)[:3], list(file.attrs.items()))


def test_every_changed_byte_is_left_to_hdf5_or_refused(tmp_path, monkeypatch):
    series = write_series(tmp_path)
    path, whole = series.path(3), series.path(3).read_bytes()

    def refuse(*_):
        raise ValueError("left to HDF5")

    monkeypatch.setattr(reader.h5py, "File", refuse)
    assert series.snapshot(3).time == 3 / 7
    with path.open("r+b", buffering=0) as file:
        for place, byte in enumerate(whole):
            file.seek(place)
            file.write(bytes([byte ^ 1]))
            with pytest.raises(hx.UserError, match="is damaged"):
                series.read(3)
            file.seek(place)
            file.write(bytes([byte]))


def test_locked_and_compressed_files_of_a_known_series(tmp_path):
    series = write_series(tmp_path)
    with series.path(2).open("rb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        with pytest.raises(hx.UserError, match="cannot be read"):
            series.read(2)
    with h5py.File(series.path(2), "r+") as file:
        values, checksum = file["u"][()], file["u"].attrs["checksum"]
        del file["u"]
        file.create_dataset("u", data=values, compression="gzip").attrs["checksum"] = checksum
    np.testing.assert_array_equal(series.read(2, "vuw"), FIELDS[2])
