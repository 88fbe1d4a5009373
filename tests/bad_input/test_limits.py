"""Small files that claim huge arrays are refused before those are allocated."""

import io
import re
import struct
import tracemalloc
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from channels import write_hdf5
from fuzzing import ends_well, import_channel, import_planes
from samples import PLANES, VOLUMES
from scipy.io import netcdf_file, savemat

from hpcxai import limits
from hpcxai.errors import UserError
from hpcxai.grid import Grid

HUGE = 2**28
"""As doubles, 2 GiB: absurd for these files, and yet an allocation that would succeed."""


def hdf5(variables, **claims):
    def write(path):
        with h5py.File(path, "w", userblock_size=512) as file:
            file.update({name: one for name, one in variables.items() if name not in claims})
            for name, shape in claims.items():
                file.create_dataset(name, shape, h5py.ref_dtype if name.endswith("original") else "f8", chunks=True)

    return write


def npy_header(shape):
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": shape})
    return file.getvalue()


def npz(path):
    with zipfile.ZipFile(path, "w") as archive:
        for name in "uv":
            archive.writestr(f"{name}.npy", npy_header((HUGE // 8, 8)))


def patched(write, old, new):
    def patch(path):
        write(path)
        content = path.read_bytes()
        assert old in content
        path.write_bytes(content.replace(old, new, 1))

    return patch


def classic(path):
    with netcdf_file(path, "w") as file:
        file.createDimension("points", 7)
        file.note = "eleven long"
        for name in "xyuv":
            file.createVariable(name, "d", ["points"])[:] = range(7)


def cells(path):
    savemat(path, {"u": np.fromiter([np.ones(2)] * 7, object)})


def version_4(path):
    savemat(path, {"u": np.ones(7)}, format="4")


SEVEN, MANY = struct.pack("<ii", 1, 7), struct.pack("<ii", 1, HUGE)
CLAIMS = {
    "vectors.h5": (import_planes, hdf5({}, **dict.fromkeys("xyuv", (8, HUGE // 8)))),
    "frames.h5": (import_planes, hdf5(PLANES, u=(HUGE, 4, 5), v=(HUGE, 4, 5))),
    "line.h5": (import_planes, hdf5(PLANES, x=(HUGE,))),
    "references.mat": (import_planes, hdf5({}, u_original=(1, HUGE), v_original=(1, HUGE))),
    "cells.mat": (import_planes, patched(cells, SEVEN, MANY)),
    "version4.mat": (import_planes, patched(version_4, SEVEN, MANY)),
    "classic.nc": (import_planes, patched(classic, struct.pack(">i", 7), struct.pack(">i", HUGE))),
    "attribute.nc": (import_planes, patched(classic, struct.pack(">i", 11), struct.pack(">i", HUGE))),
    "columns.npy": (import_planes, lambda path: path.write_bytes(npy_header((HUGE, 4)))),
    "arrays.npz": (lambda path: import_planes(path, axes="yx"), npz),
    "walls.h5": (import_channel, hdf5(VOLUMES, y=(20_000,), **dict.fromkeys("uvwp", (2, 20_000, 6, 8)))),
    "snapshots.h5": (import_channel, hdf5(VOLUMES, time=(HUGE,), **dict.fromkeys("uvwp", (HUGE, 15, 6, 8)))),
    "viscosity.h5": (import_channel, hdf5(VOLUMES, nu=(HUGE,))),
}


@pytest.mark.parametrize("name", CLAIMS)
def test_absurd_header_takes_no_memory(tmp_path, name):
    read, write = CLAIMS[name]
    write(path := tmp_path / name)
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match=name):
            read(path)
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()


def test_mat_element_of_an_unknown_type_does_not_crash_the_process(tmp_path):
    doubles, unknown = struct.pack("<ii", 9, 16), struct.pack("<ii", 14, 16)
    patched(cells, doubles, unknown)(tmp_path / "a.mat")
    with pytest.raises(UserError, match="something else than its numbers"):
        import_planes(tmp_path / "a.mat")


@pytest.mark.parametrize("start", [16, 40])
def test_zeros_among_the_texts_of_an_hdf5_file_do_not_hang(tmp_path, start):
    content = bytearray(write_hdf5(tmp_path / "a.h5", VOLUMES, solver="mine").read_bytes())
    at = content.index(b"GCOL") + start
    content[at : at + 512] = bytes(512)
    (tmp_path / "a.h5").write_bytes(content)
    with ends_well(), pytest.raises(UserError, match="attributes are overwritten"):
        import_channel(tmp_path / "a.h5")


def test_time_far_beyond_the_others_does_not_hang(tmp_path):
    hdf5(VOLUMES | {"time": [0, 1e20]})(tmp_path / "a.h5")
    with ends_well(), pytest.raises(UserError, match="intervals of 1"):
        import_channel(tmp_path / "a.h5", interval=1)


@pytest.mark.parametrize(("ny", "nx"), [(9, 10**12), (9, 7.5), (10**5, 8)])
def test_absurd_grid(ny, nx):
    with pytest.raises(UserError, match="points"):
        Grid.channel(np.linspace(-1, 1, ny), nx, 8, 1, 1)


def test_page_states_every_limit():
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text()
    for name in filter(str.isupper, vars(limits)):
        [row] = [line for line in page.splitlines() if f"`{name}`" in line]
        for number in re.findall(r"\d+", repr(getattr(limits, name)).removesuffix(".0")):
            assert f" {int(number):,} " in row.replace(", ", " ").replace(". ", " "), name
