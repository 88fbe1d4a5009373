import tracemalloc
from contextlib import closing

import h5py
import numpy as np
import pytest
import xarray as xr
from channels import LX, LZ, RE_TAU, Flow, stretched, write_authors, write_hdf5
from hypothesis import given, settings
from hypothesis import strategies as st

from hpcxai.errors import UserError
from hpcxai.stages.sources.channel import ChannelSource
from hpcxai.store.summary import describe
from hpcxai.store.volumes.settings import VolumeSettings

TIMES = [2.0, 2.5, 3.0]
FACES = stretched(np.linspace(-1, 1, 25))
CENTRES = (FACES[1:] + FACES[:-1]) / 2


def source_of(path, **keys):
    return ChannelSource(VolumeSettings(kind="channel", path=path, **keys), {})


def assert_gives(path, truth=None, names="uvw", times=TIMES, atol=2e-4, **keys):
    truth = truth or Flow()
    with closing(source_of(path, **keys)) as source:
        assert source.numbers == list(range(len(times)))
        np.testing.assert_allclose(source.grid.y.points, truth.y, atol=1e-6)
        assert (source.grid.x.period, source.grid.z.period) == pytest.approx((LX, LZ))
        for position, time in enumerate(times):
            fields, attributes = source.convert(position)
            assert "".join(fields) == names
            assert fields["u"].dtype == np.float32
            np.testing.assert_allclose(list(fields.values()), truth.exact(time)[: len(names)], atol=atol)
            assert (attributes["time"], attributes["viscosity"]) == pytest.approx((time, 1 / RE_TAU), rel=atol)


@pytest.mark.parametrize("as_attributes", [False, True])
def test_authors_layout_needs_no_settings_among_stray_files(tmp_path, as_attributes):
    flow = Flow(nx=8, nz=8, speed=0.06)
    write_authors(tmp_path, TIMES, flow, first=999, as_attributes=as_attributes)
    (tmp_path / "P125_83pi.1000.h5.uvw").rename(tmp_path / "P125_83PI.1000.H5.UVW")
    for number in (999, 1000):
        write_hdf5(tmp_path / f"P125_83pi.{number}.h5.Q", {"Qs": np.ones((15, 8, 8))})
        (tmp_path / f"P125_83pi.{number}.h5.xmf").write_text("<Xdmf/>")
    (tmp_path / "._P125_83pi.999.h5.uvw").write_bytes(b"\0")
    assert_gives(tmp_path, flow)
    assert describe(tmp_path)[-1].endswith("must give nothing")


@settings(max_examples=25)
@given(st.permutations("tcyzx"), st.permutations("uvwp"), st.sampled_from(["<f4", ">f4", ">f8"]), st.booleans())
def test_any_order_of_axes_and_components(tmp_path_factory, axes, components, dtype, fortran):
    flow, path = Flow(h=0.2, speed=3), tmp_path_factory.mktemp("npy") / "flow.npy"
    array = np.array([flow.stored(time)[["uvwp".index(c) for c in components]] for time in (0, 0.5)])
    np.save(path, np.einsum(f"tcyzx->{''.join(axes)}", array).astype(dtype, order="F" if fortran else "C"))
    keys = {"axes": "".join(axes), "components": "".join(components), "viscosity": flow.viscosity}
    keys |= {"y": list(flow.y * 0.2), "lx": LX * 0.2, "lz": LZ * 0.2, "time_per_number": 0.5 * 0.2 / 3}
    assert_gives(path, names="uvwp", times=[0, 0.5], **keys)


@pytest.mark.parametrize("engine", ["scipy", "h5netcdf"])
def test_packed_netcdf_with_z_wall_normal_and_falling_and_with_end_points(tmp_path, engine):
    flow = Flow(y=Flow().y[::-1], nz=8, h=0.05, speed=0.4, end_points=1)
    u, v, w, p = np.array([flow.stored(time) for time in TIMES]).swapaxes(0, 1)
    data = {name: (("time", "z", "y", "x"), one) for name, one in {"U": u, "W": v, "V": w, "P": 1000 * p}.items()}
    lines = {"time": np.array(TIMES) / 8, "z": (flow.y + 1) * 0.05, "y": flow.z * 0.05, "x": flow.x * 0.05}
    packing = {"dtype": "int16", "scale_factor": 2e-4, "add_offset": 3.0, "_FillValue": -32768}
    dataset = xr.Dataset(data, lines, {"nu": flow.viscosity}).transpose("x", "time", "y", "z")
    dataset.to_netcdf(tmp_path / "a.NC", engine=engine, encoding={"U": packing})
    swapped = {"v": "W", "w": "V", "y": "z", "z": "y"}
    assert_gives(tmp_path / "a.NC", Flow(nz=8), "uvwp", atol=2e-3, variables=swapped, density=1000)
    with pytest.raises(UserError, match="z is unevenly spaced"):
        source_of(tmp_path / "a.NC")


@pytest.mark.parametrize(("h", "shift", "ghosts"), [(1, 0, False), (0.3, 1, False), (2, 7, True)])
def test_cell_centres_get_their_walls(tmp_path, h, shift, ghosts):
    flow = Flow(y=np.r_[-2 - CENTRES[0], CENTRES, 2 - CENTRES[-1]] if ghosts else CENTRES, h=h)
    for number, time in enumerate(TIMES):
        np.savez_compressed(tmp_path / f"f{number}.npz", **flow.variables(time) | {"y": (flow.y + shift) * h})
    assert_gives(tmp_path, Flow(y=np.r_[-1, CENTRES, 1]), atol=1e-3, **({"walls": (12, 16)} if ghosts else {}))
    if ghosts:
        with pytest.raises(UserError, match=r"f0.npz: .*import.walls"):
            source_of(tmp_path)


def test_a_group_for_each_snapshot_on_chebyshev_points(tmp_path):
    flow = Flow(y=np.cos(np.linspace(0, np.pi, 13)))
    groups = {f"step_{i}/{name}": flow.variables(t)[name] for i, t in enumerate(TIMES) for name in [*"uvwxz", "time"]}
    path = write_hdf5(tmp_path / "all.h5", groups, viscosity=flow.viscosity)
    assert_gives(path, Flow(y=flow.y[::-1]), y="cos")
    with pytest.raises(UserError, match="direction of y is wrong"):
        source_of(path, y="-cos")


GOOD = Flow(nz=8).variables(0)


@pytest.mark.parametrize(
    ("changes", "keys", "message"),
    [
        ({}, {"axes": None}, 'it may be "yzx" or "yxz". Set import.axes'),
        ({}, {"axes": "yxz"}, "the divergence is"),
        ({}, {"axes": "zyx"}, "has the shape"),
        ({}, {"axes": "tyzx"}, "does not fit"),
        ({}, {"variables": {"v": "w", "w": "v"}}, "the divergence is"),
        ({}, {"variables": {"u": "w", "w": "u"}}, r"must run along \+x"),
        ({}, {"variables": {"u": "uu"}}, "Did you mean u"),
        ({"u": -GOOD["u"]}, {}, r"must run along \+x"),
        ({"u": GOOD["u"] - 8}, {}, "moving frame"),
        ({"u": GOOD["u"] - GOOD["u"].mean(axis=(1, 2), keepdims=True)}, {}, "fluctuations"),
        ({"u": GOOD["u"] + 3}, {}, "does not vanish at the lower wall"),
        ({"w": GOOD["w"] * np.nan}, {}, "w has missing, NaN or infinite values"),
        ({"v": GOOD["v"][1:]}, {}, "differ in shape"),
        ({"w": None}, {}, "found no velocity"),
        ({"nu": None, "Re": 30}, {}, "Set import.viscosity"),
        ({"nu": None, "Nu": 8}, {}, "which no turbulent channel has"),
        ({"u": np.where(GOOD["u"] == GOOD["u"].max(), 1e25, GOOD["u"])}, {}, "some beyond"),
        ({"y": np.append(GOOD["y"][:-1], 1e25)}, {}, "cannot be told apart"),
        ({"x": None}, {}, "Set import.lx"),
        ({"y": None}, {}, "give import.y"),
        ({"time": None}, {}, "import.time_per_number"),
    ],
)
def test_bad_input_is_refused_by_name(tmp_path, changes, keys, message):
    path = write_hdf5(tmp_path / "a.h5", {name: one for name, one in (GOOD | changes).items() if one is not None})
    with pytest.raises(UserError, match=f"a.h5: .*{message}"):
        source_of(path, **{"axes": "yzx"} | keys)


def test_absurd_pickled_and_truncated_files(tmp_path):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("velocity", (3, 10**5, 10**5, 10**5), "f4", chunks=(1, 8, 8, 8))
    np.save(tmp_path / "objects.npy", np.array([{}]))
    np.savez(tmp_path / "objects.npz", u=np.array([{}]))
    write_hdf5(tmp_path / "cut.h5", GOOD).write_bytes((tmp_path / "cut.h5").read_bytes()[:9000])
    cases = {"huge.h5": "GiB", "objects.npy": "objects", "objects.npz": "no arrays of numbers", "cut.h5": "truncated"}
    for name, message in cases.items():
        with pytest.raises(UserError, match=f"{name}: .*{message}"):
            source_of(tmp_path / name, axes="cyzx")


@pytest.mark.parametrize(("other", "what"), [(Flow(nx=10), "shape"), (Flow(speed=2), "viscosity")])
def test_a_file_of_another_run_is_refused(tmp_path, other, what):
    write_hdf5(tmp_path / "f1.h5", Flow().variables(0))
    write_hdf5(tmp_path / "f2.h5", other.variables(1))
    with pytest.raises(UserError, match=f"f2.h5: differs from f1.h5 in its {what}"):
        source_of(tmp_path)


def test_inspect_lists_the_contents_and_the_missing_keys(tmp_path):
    write_hdf5(tmp_path / "f7.h5", {name: GOOD[name] for name in "uvwy"}, solver="mine", time=3.5)
    text = "\n".join(describe(tmp_path))
    for part in ("u (15, 8, 8)", "solver = mine", "7 to 7", "import.axes", "import.lx", "import.viscosity"):
        assert part in text
    assert "import.y:" not in text
    assert "time_per_number" not in text


def test_inspect_names_a_truncated_snapshot_and_shows_a_bare_array(tmp_path):
    first = min(write_authors(tmp_path / "cut", TIMES).iterdir())
    first.write_bytes(first.read_bytes()[:2000])
    with pytest.raises(UserError, match=r"1000.h5.uvw: .*truncated"):
        describe(first.parent)
    np.save(tmp_path / "bare.npy", Flow().exact(0)[:3])
    assert "    array (3, 15, 6, 8)" in describe(tmp_path / "bare.npy")


def test_memory_does_not_grow_with_the_snapshots_in_a_file(tmp_path):
    flow = Flow(nz=32, nx=48)
    velocity = np.array([flow.stored(time)[:3] for time in range(12)], np.float32)
    lines = {name: flow.variables(0)[name] for name in ("x", "y", "z", "nu")}
    path = write_hdf5(tmp_path / "all.h5", lines | {"velocity": velocity, "t": range(12)})
    tracemalloc.start()
    with closing(source_of(path)) as source:
        assert all(source.convert(position).attributes["source_number"] == position for position in range(12))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3.3 * velocity[0].nbytes


def write_groups(path, steps):
    flow = Flow()
    names = [*"uvwxyz", "nu"]
    return write_hdf5(path, {f"step_{n}/{name}": flow.variables(n / 10)[name] for n in steps for name in names})


def test_a_missing_group_stays_a_gap_without_stored_times(tmp_path):
    with closing(source_of(write_groups(tmp_path / "all.h5", [10, 20, 40, 50]), time_per_number=1)) as source:
        assert (source.numbers, source.source_numbers) == ([0, 1, 3, 4], [0, 1, 2, 3])


@pytest.mark.parametrize("starts", [(0, 1, 2), (0, 20, 50), (0, 20, 80)])
def test_files_of_many_snapshots_without_times_must_follow_one_another(tmp_path, starts):
    for start, count in zip(starts, (2, 3, 2), strict=True):
        write_groups(tmp_path / f"part{start}.h5", range(count))
    if starts[-1] == 80:
        with pytest.raises(UserError, match=r"part20\.h5: a file seems to be missing"):
            source_of(tmp_path, time_per_number=1)
    else:
        assert source_of(tmp_path, time_per_number=1).numbers == list(range(7))
