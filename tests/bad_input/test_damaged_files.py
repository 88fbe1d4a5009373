"""Whole files of every kind, with seeded damage to their bytes."""

import numpy as np
import pytest
from channels import write_hdf5
from fuzzing import damaged, ends_well, examples, import_channel, import_planes
from hypothesis import given
from hypothesis import strategies as st
from samples import BARE, FLOW, GRID, PUBLISHED, TEXTS, write_planes, write_volumes

from hpcxai.slurm.submission import Submission
from hpcxai.stages.staging import Staging
from hpcxai.store import sparse
from hpcxai.store.published import read_published
from hpcxai.store.records import Record
from hpcxai.store.series import Series
from hpcxai.store.summary import describe
from hpcxai.store.volumes.maps import Maps
from hpcxai.store.volumes.placement import Along
from hpcxai.store.volumes.settings import OwnSettings
from hpcxai.store.writer import write_arrays

FIELD = FLOW.stored(0)[1].astype("f4").clip(min=0)
ATTRIBUTES = {"time": 1.5, "viscosity": 0.01, "units": "any", "origin": "a test"}
RESULT = {"epochs": 12, "numbers": [1, 2, 3], "error": 0.25}


def write_all(folder):
    write_planes(folder / "planes")
    write_volumes(folder / "volumes")
    write_hdf5(folder / "maps/phi_1.h5", {"map": FIELD, "y": FLOW.y})
    (folder / "published.txt").write_text(PUBLISHED)
    write_arrays(folder / "whole/000001.h5", {"u": FIELD}, ATTRIBUTES, GRID)
    write_arrays(folder / "sparse/000001.h5", sparse.pack("u", FIELD), ATTRIBUTES, GRID)
    Record(folder, {"seed": 0}).write("inputs", RESULT)
    Submission(folder / "logs/jobs/1", "cluster.toml", {"train": 2}, runner=("host", 4321)).save()
    Staging(folder / "snapshots").resume({0: "a", 1: "b"})


def read_map(path):
    maps = Maps(OwnSettings(path=path), "own.mine", GRID, tuple(map(Along, GRID.shape)))
    assert np.isfinite(maps.read(maps.files()[1])["map"]).all()


def read_profiles(path):
    assert np.isfinite(read_published([path]).profiles.to_numpy()).all()


def read_snapshot(path):
    """What we store has checksums, so it reads as written or not at all."""
    series = Series(path.parent)
    np.testing.assert_array_equal(series.read(1), [FIELD])
    np.testing.assert_array_equal(series.grid.cell_volumes, GRID.cell_volumes)
    assert (series.viscosity, series.times) == (0.01, [1.5])


def read_record(path):
    record = Record(path.parent, {"seed": 0})
    assert (record.result("inputs"), record.conflicts()) == (RESULT, {})


def read_submission(path):
    if submission := Submission.latest(path.parents[3]):
        assert all(task >= 0 for _, task in submission.each_task())
        assert not submission.runner or submission.runner[1] > 0


def resume_import(path):
    assert Staging(path.parent.with_name("snapshots")).resume({0: "a", 1: "b"}) == set()


PLANE_FILES = [*TEXTS, "struct.mat", "cells.mat", "version4.mat", "version73.mat", "groups.h5", "classic.nc"]
READERS = {
    **{f"planes/{name}": import_planes for name in [*PLANE_FILES, "modern.nc", "arrays.npz", "columns.npy"]},
    **{f"volumes/{name}": import_channel for name in ("plain.h5", "classic.nc", "arrays.npz")},
    "volumes/bare.npy": lambda path: import_channel(path, **BARE),
    "maps/phi_1.h5": read_map,
    "published.txt": read_profiles,
    "whole/000001.h5": read_snapshot,
    "sparse/000001.h5": read_snapshot,
    "record.json": read_record,
    "logs/jobs/1/jobs.json": read_submission,
    ".importing/plan.json": resume_import,
}


def read_damaged(path, whole, read, seed):
    path.unlink()  # Not overwritten, since the last attempt may still have it mapped.
    path.write_bytes(damaged(whole, seed))
    with ends_well(path.name):
        read(path)
    if path.suffix != ".json":
        with ends_well(path.name):
            assert describe(path)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    write_all(folder := tmp_path_factory.mktemp("samples"))
    return folder


@pytest.mark.parametrize("name", READERS)
def test_fuzz_damaged_file(folder, name):
    path, read = folder / name, READERS[name]
    read(path)
    whole = path.read_bytes()

    @examples(20)
    @given(st.integers(0, 2**32))
    def attempt(seed):
        read_damaged(path, whole, read, seed)

    attempt()
