"""Files that are whole, but hold arrays of another shape, type or range than a reader expects."""

import h5py
import numpy as np
import pytest
from fuzzing import ends_well, examples, import_channel, import_planes
from hypothesis import given
from hypothesis import strategies as st
from samples import GRID, PLANES, VOLUMES
from scipy.io import savemat

from hpcxai.store.summary import describe
from hpcxai.store.volumes.maps import Maps
from hpcxai.store.volumes.placement import Along
from hpcxai.store.volumes.settings import OwnSettings

EXTREMES = [0, -1, 1e-300, 1e-20, 1e11, 1e25, 1e300, np.inf, np.nan]
CHANGES = {
    "absent": lambda array: None,
    "empty": lambda array: array.ravel()[:0],
    "scalar": lambda array: array.ravel()[0],
    "flat": np.ravel,
    "transposed": np.transpose,
    "reversed": np.flip,
    "shorter": lambda array: np.atleast_1d(array)[..., 1:],
    "first": lambda array: np.atleast_1d(array)[:1],
    "doubled": lambda array: np.stack([array, array]),
    "text": lambda array: np.bytes_("text"),
    **{f"as {kind}": lambda array, kind=kind: array.astype(kind) for kind in ("?", "u1", ">i8", "f2", "c8", "S4")},
    **{f"times {value}": lambda array, value=value: array * value for value in EXTREMES},
    **{f"ends in {v}": lambda array, v=v: np.append(array.ravel()[:-1], v).reshape(array.shape) for v in EXTREMES},
}
ATTRIBUTES = st.dictionaries(
    st.sampled_from(["units", "scale_factor", "add_offset", "_FillValue", "flag_values", "flag_meanings"]),
    st.sampled_from(["", "m/s", "s", "days", "good bad", [0, 1], [], 0, 2.5, np.nan, 1e300]),
    max_size=2,
)
SCALES = st.sampled_from([1e-12, 1e-3, 1, 1e12])


def changes_of(variables):
    names = st.sampled_from([*variables, "flag", "map", "Re", "velocity"])
    return st.dictionaries(names, st.tuples(st.sampled_from(list(CHANGES)), ATTRIBUTES), min_size=1, max_size=2)


def write(path, variables, changes):
    with np.errstate(all="ignore"):
        odd = {
            name: CHANGES[how](np.asarray(variables.get(name, variables["u"]))) for name, (how, _) in changes.items()
        }
    arrays = {name: one for name, one in (variables | odd).items() if one is not None}
    if path.suffix == ".mat":
        savemat(path, arrays)
    elif path.suffix == ".npz":
        np.savez(path, **arrays)
    else:
        with h5py.File(path, "w") as file:
            file.update(arrays)
            for name in changes.keys() & arrays.keys():
                file[name].attrs.update(changes[name][1])
    return path


@pytest.mark.parametrize("suffix", [".h5", ".mat"])
@examples(60)
@given(changes_of(PLANES))
def test_fuzz_planes(tmp_path_factory, suffix, changes):
    path = write(tmp_path_factory.mktemp("odd") / f"frames{suffix}", PLANES, changes)
    for read in (import_planes, describe):
        with ends_well(path):
            read(path)


@pytest.mark.parametrize("suffix", [".h5", ".npz"])
@examples(40)
@given(changes_of(VOLUMES))
def test_fuzz_volumes(tmp_path_factory, suffix, changes):
    path = write(tmp_path_factory.mktemp("odd") / f"flow{suffix}", VOLUMES, changes)
    for read in (import_channel, describe):
        with ends_well(path):
            read(path)


ONE_MAP = {name: VOLUMES[name][0] for name in "uvw"} | {"y": VOLUMES["y"]}


@examples(40)
@given(changes_of(ONE_MAP), st.sampled_from(["attributions", "masks"]), st.sampled_from([None, "yzx", "cyzx", "tyx"]))
def test_fuzz_own_maps(tmp_path_factory, changes, kind, axes):
    path = write(tmp_path_factory.mktemp("odd") / "phi_1.h5", ONE_MAP, changes)
    maps = Maps(OwnSettings(path=path, kind=kind, axes=axes), "own.mine", GRID, tuple(map(Along, GRID.shape)))
    with ends_well(path):
        assert all(one.shape == GRID.shape and np.isfinite(one).all() for one in maps.read(path).values())


@examples(50)
@given(
    st.dictionaries(
        st.sampled_from(["viscosity", "lx", "lz", "time_per_number", "interval", "friction_velocity", "density"]),
        SCALES,
        max_size=3,
    ),
    st.sampled_from(
        [
            *({}, {"y": []}, {"y": [0] * 15}, {"y": "cos"}, {"walls": (-1e12, 1e12)}, {"walls": (0, 1e-9)}),
            *({"axes": "tczyx"}, {"axes": "xy"}, {"components": "__"}, {"divergence_limit": 1e300}),
            *({"variables": {role: name}} for role, name in [("u", "y"), ("y", "u"), ("stack", "nu"), ("t", "x")]),
        ]
    ),
)
def test_fuzz_settings_of_a_channel(tmp_path_factory, scales, layout):
    path = write(tmp_path_factory.mktemp("odd") / "flow.h5", VOLUMES, {})
    with ends_well(path):
        import_channel(path, **scales, **layout)


@examples(50)
@given(
    st.dictionaries(
        st.sampled_from(["diameter", "exit_speed", "viscosity", "frame_interval", "speed_limit", "median_noise"]),
        SCALES,
        max_size=3,
    ),
    st.sampled_from(
        [
            *({}, {"axes": "ttt"}, {"axes": "cc"}, {"axes": "tcyx"}, {"axes": "xyt"}, {"speed_limit": 1e300}),
            *({"good_flags": {name: []}} for name in "ux"),
            *({"variables": {role: name}} for role, name in [("u", "x"), ("x", "u"), ("t", "v"), ("w", "t")]),
        ]
    ),
)
def test_fuzz_settings_of_planes(tmp_path_factory, scales, layout):
    path = write(tmp_path_factory.mktemp("odd") / "frames.h5", PLANES, {})
    with ends_well(path):
        import_planes(path, **scales | layout)


NUMBERS = st.sampled_from([*map(str, [0, 1, 2, 3, 10, 15, 2**63 - 1, 2**63, 10**30]), "01", "005", ""])


@examples(50)
@given(st.sets(st.builds("b{}{}{}".format, NUMBERS, st.sampled_from(".._"), NUMBERS), min_size=1, max_size=4))
def test_fuzz_names_of_a_series(tmp_path_factory, stems):
    folder = tmp_path_factory.mktemp("names")
    for stem in stems:
        (folder / f"{stem}.txt").write_text("".join(f"{x} {y} 1 0\n" for x in range(3) for y in range(3)))
    with ends_well(folder):
        import_planes(folder, number_step=1)
