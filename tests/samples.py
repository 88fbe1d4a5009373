"""A small, whole file of each kind that hpcxai reads."""

import h5py
import numpy as np
import xarray as xr
from channels import LX, LZ, Flow, write_hdf5
from scipy.io import savemat

from hpcxai.grid import Grid
from hpcxai.store.published import COLUMNS

X, Y, T = np.arange(5) * 0.5 - 1, np.arange(4) * 0.5 + 2, np.array([0, 0.002, 0.004])
U = np.arange(60.0).reshape(3, 4, 5) / 4 + 1
PLANES = {"x": X, "y": Y, "t": T, "u": U, "v": -U / 2}

FLOW = Flow()
GRID = Grid.channel(FLOW.y, FLOW.nx, FLOW.nz, LX, LZ)
VOLUMES = FLOW.variables(0) | dict(zip("uvwp", np.stack([FLOW.stored(0), FLOW.stored(1)], 1), strict=True))
VOLUMES["time"] = np.array([0.0, 1])
BARE = {"axes": "cyzx", "y": list(FLOW.y), "lx": LX, "lz": LZ, "viscosity": FLOW.viscosity, "time_per_number": 1}


def rows(template, frame=0):
    cells = ({"x": X[i], "y": Y[j], "u": u, "v": -u / 2, "t": T[frame]} for (j, i), u in np.ndenumerate(U[frame]))
    return "".join(template.format(**each) + "\n" for each in cells)


TEXTS = {
    "named.csv": "x [mm],y [mm],u [m/s],v [m/s],isValid\n" + rows("{x},{y},{u},{v},1"),
    "davis.txt": '#DaVis 8.1.6 2D-vector 32 4 5 "position" "mm" "position" "mm" "velocity" "m/s"\n'
    + rows("{x}\t{y}\t{u}\t{v}").replace(".", ","),
    "zones.dat": 'VARIABLES = "x", "y", "u", "v"\n'
    + "".join(f"ZONE I=5, J=4\nSOLUTIONTIME={T[n]}\n" + rows("{x} {y} {u} {v}", n) for n in range(3)),
    "times.csv": "t [s];x;y;u;v\n" + "".join(rows("{t};{x};{y};{u};{v}", n) for n in range(3)),
    "plain.txt": rows("{x} {y} {u} {v} 0"),
}
PUBLISHED = f"# Authors: Nobody\n# y+ {' '.join(names[0] for names in COLUMNS.values())}\n" + "".join(
    f"{10 * row} {' '.join(f'{row + column / 10:.4e}' for column in range(len(COLUMNS)))}\n" for row in range(6)
)


def _cells(arrays):
    return np.fromiter(arrays, object)


def _write_pivlab_hdf5(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.update({"x": X[:, None], "y": Y[:, None]})
        for name in "uv":
            cells = [file.create_dataset(f"#refs#/{name}{n}", data=one.T).ref for n, one in enumerate(PLANES[name])]
            file.create_dataset(f"{name}_original", data=[cells], dtype=h5py.ref_dtype)


def _dataset(variables, axes):
    arrays = {name: (axes, one, {"units": "m/s"}) for name, one in variables.items() if np.ndim(one) == len(axes)}
    return xr.Dataset(arrays, {name: variables[name] for name in axes}, {"nu": FLOW.viscosity})


def write_planes(folder):
    folder.mkdir()
    for name, text in TEXTS.items():
        (folder / name).write_text(text)
    savemat(folder / "struct.mat", {"run": PLANES, "note": "text"})
    savemat(folder / "cells.mat", {"x": X, "y": Y, "u": _cells(U), "v": _cells(-U)}, do_compression=True)
    savemat(folder / "version4.mat", {"x": X, "y": Y, "u": U[0], "v": U[1]}, format="4")
    _write_pivlab_hdf5(folder / "version73.mat")
    groups = {f"frame_{n}/{name}": PLANES[name][n] for n in range(3) for name in "uv"}
    write_hdf5(folder / "groups.h5", groups | {"x": X, "y": Y})
    _dataset(PLANES, list("tyx")).to_netcdf(folder / "classic.nc", engine="scipy")
    _dataset(PLANES, list("tyx")).to_netcdf(folder / "modern.nc", engine="h5netcdf")
    np.savez_compressed(folder / "arrays.npz", **PLANES)
    np.save(folder / "columns.npy", np.loadtxt(folder / "plain.txt")[:, :4])


def write_volumes(folder):
    write_hdf5(folder / "plain.h5", VOLUMES, solver="mine")
    _dataset(VOLUMES, ["time", *"yzx"]).to_netcdf(folder / "classic.nc", engine="scipy")
    np.savez(folder / "arrays.npz", **VOLUMES)
    np.save(folder / "bare.npy", FLOW.stored(0)[:3])
