import fcntl

import h5py
import numpy as np
import pytest
import xarray
from support import python

import hpcxai as hx
from hpcxai.store.header import Dataset, make_header
from hpcxai.store.reader import read_arrays
from hpcxai.store.series import snapshot_path
from hpcxai.store.writer import write_arrays

GRID = hx.Grid.channel(np.linspace(-1, 1, 21) ** 3, nx=40, nz=30, lx=2, lz=1)
FIELDS = dict(zip("uvwp", np.random.default_rng(0).normal(size=(4, *GRID.shape)).astype("f4"), strict=True))


@pytest.fixture
def path(tmp_path):
    write_arrays(snapshot_path(tmp_path, 7), FIELDS, {"time": 1.5, "viscosity": 0.01}, GRID)
    return snapshot_path(tmp_path, 7)


def test_xarray_opens_a_snapshot_as_it_is(path):
    with xarray.open_dataset(path, engine="h5netcdf") as data:
        np.testing.assert_array_equal(hx.open_series(path.parent).read(7)[0], data["u"])  # While both have it open.
        assert data["p"].dims == ("y", "z", "x")
        np.testing.assert_array_equal(data["w"], FIELDS["w"])
        np.testing.assert_array_equal(data["y"], GRID.y.points)
        assert data.attrs == {"time": 1.5, "viscosity": 0.01, "format_version": 1}


def test_series_gives_back_the_fields_and_the_grid(path):
    series = hx.open_series(path.parent)
    assert (series.indices, series.times.tolist(), series.grid.kinds) == ([7], [1.5], GRID.kinds)
    np.testing.assert_array_equal(series.grid.cell_volumes, GRID.cell_volumes)
    np.testing.assert_array_equal(series.snapshot(7, with_pressure=True).pressure, FIELDS["p"])


@pytest.mark.parametrize(
    "damage",
    [
        lambda whole: b"",
        lambda whole: whole[:-1],
        lambda whole: whole.replace(b"periodic", b"perixdic"),
        lambda whole: whole[: (at := whole.index(b"GCOL") + 16)] + bytes(64) + whole[at + 64 :],
        lambda whole: whole.replace(np.float64(0.01).tobytes(), np.float64(0.02).tobytes()),
        lambda whole: whole.replace(GRID.y.points[1].tobytes(), np.float64(-0.7).tobytes()),
        lambda whole: bytes(100) + whole[100:],
        lambda whole: whole[:50_000] + bytes(512) + whole[50_512:],
        lambda whole: whole[:50_000] + bytes([whole[50_000] ^ 1]) + whole[50_001:],
    ],
)
def test_damage_is_named(path, damage):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(hx.UserError, match=r"000007\.h5: is damaged .* delete it"):
        hx.open_series(path.parent).read(7)


def test_file_that_another_program_holds_is_not_called_damaged(path):
    with path.open("rb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        with pytest.raises(hx.UserError, match="cannot be read"):
            hx.open_series(path.parent)


def test_standard_error_is_no_component_of_a_map(tmp_path):
    write_arrays(snapshot_path(tmp_path, 0), {"map": FIELDS["u"], "map_error": FIELDS["v"]}, {"viscosity": 1.0}, GRID)
    np.testing.assert_array_equal(hx.open_series(tmp_path).read(0), [FIELDS["u"]])


def test_newer_format_is_refused(path):
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 2
    with pytest.raises(hx.UserError, match="Upgrade hpcxai"):
        hx.open_series(path.parent)


UNEVEN_SLABS = """
import sys, pathlib, numpy as np, hpcxai as hx
from hpcxai.store.writer import write_slabs
world, whole = hx.World.start("cpu"), np.arange(35.0).reshape(7, 5)
rows = [[(1, 4), (6, 7)], [], [(0, 1), (4, 6), (6, 6)]][world.rank]
write_slabs(pathlib.Path(sys.argv[1]), [(a, {"a": whole[a:b], "b": -whole[a:b]}) for a, b in rows], world)
"""


@pytest.mark.mpi
def test_ranks_with_many_slabs_or_none_write_one_file(tmp_path):
    python("-c", UNEVEN_SLABS, tmp_path / "file.h5", ranks=3)
    arrays, _ = read_arrays(tmp_path / "file.h5")
    np.testing.assert_array_equal([arrays["a"], -arrays["b"]], [np.arange(35.0).reshape(7, 5)] * 2)
    assert [path.name for path in tmp_path.iterdir()] == ["file.h5"]


def test_header_of_a_large_file_stays_small():
    grid = hx.Grid.channel(np.linspace(-1, 1, 201), nx=384, nz=288, lx=2, lz=1)
    datasets = dict.fromkeys("uvwpabc", Dataset(grid.shape, np.dtype("f4"), 5))
    header, size, offsets = make_header(datasets, {"time": 1.0, "units": "any"}, grid)
    assert len(header) <= min(offsets.values()) < 2**16
    assert size == min(offsets.values()) + 7 * 4 * 201 * 384 * 288
