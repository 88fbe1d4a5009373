import sys

import h5py
import numpy as np
import pytest
import xarray as xr
from scipy.io import savemat

from hpcxai.errors import UserError
from hpcxai.store.piv.frames import open_frames
from hpcxai.store.piv.reader import read_field

X, Y = np.array([10, 20, 30, 40], np.uint16), np.array([30, 20, 10], np.uint16)
MESH = dict(zip("xy", np.meshgrid(X, Y), strict=True))
U = np.arange(60.0).reshape(5, 3, 4) + 1
V = -2 * U


def check(path, count=5, **layout):
    with open_frames(path, **layout) as frames:
        assert len(frames) == count
        field = frames[1]
    np.testing.assert_array_equal(field.x, X)
    np.testing.assert_array_equal(field.y, Y[::-1])
    np.testing.assert_allclose(field.u[field.valid], U[1, ::-1][field.valid])
    np.testing.assert_allclose(field.v[field.valid], V[1, ::-1][field.valid])
    return field, frames


def save_matlab(path, variables, hdf5):
    """Lists become cell arrays."""
    if not hdf5:
        cells = {name: np.fromiter(one, object) for name, one in variables.items() if isinstance(one, list)}
        return savemat(path, variables | cells)
    with h5py.File(path, "w", userblock_size=512) as file:

        def put(name, value):
            if isinstance(value, list):
                references = [put(f"#refs#/{name}{index}", item).ref for index, item in enumerate(value)]
                return file.create_dataset(name, data=[references], dtype=h5py.ref_dtype)
            if isinstance(value, str):
                file[name] = np.array([[ord(letter)] for letter in value], np.uint16)
                file[name].attrs["MATLAB_class"] = np.bytes_("char")
            elif value.size:
                file[name] = np.atleast_2d(value).T
            else:
                file[name] = [0, 0]
                file[name].attrs["MATLAB_empty"] = 1
            return file[name]

        for name, value in variables.items():
            put(name, value)


@pytest.mark.parametrize("engine", ["h5netcdf", "scipy"])
@pytest.mark.parametrize("order", [("time", "y", "x"), ("x", "y", "time")])
def test_netcdf_with_packing_fill_values_flags_and_a_gap(tmp_path, engine, order):
    axes, legend = ("time", "y", "x"), {"flag_values": np.int8([0, 1]), "flag_meanings": "good bad"}
    data = xr.Dataset(
        {
            "u": (axes, np.where(U == 13, np.nan, U), {"units": "m s-1"}),
            "v": (axes, V),
            "qc_flag": (axes, np.int8(U == 14), legend),
        },
        {
            "time": ("time", [0.0, 2, 4, 8, 10], {"units": "ms"}),
            "y": Y * 1.0,
            "x": ("x", X * 1.0, {"units": "mm"}),
        },
    )
    packing = {"u": {"dtype": "int16", "scale_factor": 0.5, "_FillValue": -99}}
    data.transpose(*order).to_netcdf(tmp_path / "a.nc", engine=engine, encoding=packing)
    field, frames = check(tmp_path / "a.nc")
    assert (field.length_unit, field.velocity_unit, field.valid.sum()) == ("mm", "m s-1", 10)
    assert (list(frames.numbers), frames.interval) == ([0, 1, 2, 4, 5], 0.002)


@pytest.mark.parametrize("hdf5", [False, True])
@pytest.mark.parametrize("coordinates", [MESH, {"x": X, "y": Y}])
def test_matlab(tmp_path, hdf5, coordinates):
    save_matlab(tmp_path / "a.mat", coordinates | {"U": U.transpose(1, 2, 0), "V": V.transpose(1, 2, 0)}, hdf5)
    assert check(tmp_path / "a.mat")[0].valid.all()


def test_matlab_struct_array(tmp_path):
    fields = [(X, Y, u.T, v.T) for u, v in zip(U, V, strict=True)]
    savemat(tmp_path / "a.mat", {"f": np.array(fields, [(name, object) for name in ("x", "y", "vx", "vy")])})
    check(tmp_path / "a.mat")


@pytest.mark.parametrize("hdf5", [False, True])
@pytest.mark.parametrize("validated", [(), (1,), (0, 2), range(5)])
def test_pivlab(tmp_path, hdf5, validated):
    variables = {name: [mesh] * 5 for name, mesh in MESH.items()} | {"units": "[m] respectively [m/s]"}
    kinds = np.where(U == 13, 0, 1)
    for name, original, filtered in (("u", U, U), ("v", V, V), ("typevector", kinds, kinds + (U == 14))):
        variables[f"{name}_original"] = list(original)
        variables[f"{name}_filtered"] = [filtered[n] if n in validated else np.empty((0, 0)) for n in range(5)]
    save_matlab(tmp_path / "a.mat", variables, hdf5)
    field, _ = check(tmp_path / "a.mat")
    assert (field.format, field.length_unit, field.velocity_unit) == ("PIVlab MAT", "m", "m/s")
    assert field.valid.sum() == 11 - (1 in validated)


def test_the_mean_that_the_spatial_toolbox_appends_is_no_frame(tmp_path):
    u, v = U.transpose(1, 2, 0), V.transpose(1, 2, 0)
    savemat(tmp_path / "a.mat", MESH | {"u": u, "v": v, "uf": u[..., :4], "xUnits": "mm", "velUnits": "m/s"})
    check(tmp_path / "a.mat", count=4)


def test_numpy(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", x=X, y=Y, u=U, v=V, mask=U > 3, notes={"pickled": True})
    assert check(tmp_path / "a.npz")[0].unknown_flags == ("mask",)
    np.savez(tmp_path / "b.npz", x=MESH["x"].ravel(), y=MESH["y"].ravel(), u=U.reshape(5, -1), v=V.reshape(5, -1))
    check(tmp_path / "b.npz")
    np.save(tmp_path / "a.npy", np.stack(np.broadcast_arrays(*MESH.values(), U, V), -1))
    check(tmp_path / "a.npy", axes="tyxc")
    with pytest.raises(UserError, match=r"import\.axes"):
        read_field(tmp_path / "a.npy")
    np.save(tmp_path / "b.npy", np.array([{}]))
    with pytest.raises(UserError, match="Python objects"):
        read_field(tmp_path / "b.npy")


def test_an_ambiguous_order_or_name_is_asked_for(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({"x": X, "y": Y, "left/u": U[:4], "left/v": V[:4], "right/u": V[:4], "right/v": U[:4]})
    with pytest.raises(UserError, match=r"import\.variables"):
        read_field(tmp_path / "a.h5")
    variables = {"u": "left/u", "v": "left/v"}
    with pytest.raises(UserError, match=r"import\.axes"):
        read_field(tmp_path / "a.h5", variables=variables)
    check(tmp_path / "a.h5", count=4, variables=variables, axes="tyx")


def test_an_absurd_size_is_refused(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name in "xyuv":
            file.create_dataset(name, (10**6, 10**7), "f4", chunks=(4, 4))
    with pytest.raises(UserError, match="claims the shape"):
        read_field(tmp_path / "a.h5")


@pytest.mark.parametrize("name", ["a.mat", "a.npz", "a.nc", "a.h5", "a.vc7"])
@pytest.mark.parametrize("share", [0, 0.05, 0.7])
def test_a_truncated_file_is_named(tmp_path, name, share):
    data = xr.Dataset({"u": (list("tyx"), U), "v": (list("tyx"), V)}, {"x": X * 1.0, "y": Y * 1.0})
    savemat(tmp_path / "a.mat", MESH | {"u": U, "v": V})
    np.savez(tmp_path / "a.npz", u=U, v=V)
    data.to_netcdf(tmp_path / "a.nc", engine="scipy")
    data.to_netcdf(tmp_path / "a.h5", engine="h5netcdf")
    (tmp_path / "a.vc7").write_bytes(bytes(100))
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: int(share * len(content))])
    with pytest.raises(UserError, match=name):
        read_field(tmp_path / name)


def test_vc7_without_its_library(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "lvpyio", None)
    (tmp_path / "B00001.VC7").touch()
    with pytest.raises(UserError, match="pip install lvpyio"):
        read_field(tmp_path / "B00001.VC7")


def test_vc7(tmp_path):
    lvpyio = pytest.importorskip("lvpyio")
    vectors = np.ma.zeros((3, 4), [("u", "f8"), ("v", "f8")])
    vectors["u"], vectors["v"] = U[0], V[0]
    vectors[0, 0] = np.ma.masked
    lvpyio.write_buffer(vectors, str(tmp_path / "a.vc7"))
    field = read_field(tmp_path / "a.vc7")
    np.testing.assert_array_equal(field.valid, U[0] != 1)
    np.testing.assert_array_equal(field.v[field.valid], V[0].ravel()[1:])


def test_a_group_for_each_frame(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({"x": X, "y": Y})
        for number, u, v in zip((8, 9, 10, 12, 13), U, V, strict=True):
            file.update({f"frame_{number}/u": u, f"frame_{number}/v": v})
    assert list(check(tmp_path / "a.h5")[1].numbers) == [0, 1, 2, 4, 5]
    with h5py.File(tmp_path / "a.h5", "a") as file:
        del file["frame_9/v"]
    with pytest.raises(UserError, match="absent from group 9"):
        read_field(tmp_path / "a.h5", 1)


@pytest.mark.parametrize("engine", ["h5netcdf", "scipy"])
def test_one_array_of_all_components(tmp_path, engine):
    velocity = (list("tcyx"), np.stack([U, V], 1), {"units": "m/s"})
    xr.Dataset({"velocity": velocity}, {"x": X * 1.0, "y": Y * 1.0}).to_netcdf(tmp_path / "a.nc", engine=engine)
    assert check(tmp_path / "a.nc", axes="tcyx")[0].velocity_unit == "m/s"
    with pytest.raises(UserError, match=r"import\.axes"):
        read_field(tmp_path / "a.nc")
