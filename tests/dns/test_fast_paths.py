"""The solver's layouts, threads, ranks and graphs, against a plain step."""

import contextlib

import numpy as np
import pytest
from dns.pretend import pretend_gpu
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import python

from benchmarks.plain_dns import plain_step
from hpcxai.device import Device, to_host
from hpcxai.dns import columns, graph, solver
from hpcxai.dns.channel import channel_solver
from hpcxai.dns.modes import Modes
from hpcxai.dns.output import Output
from hpcxai.dns.proof import refuse_faulty_gpu
from hpcxai.dns.settings import FlowSettings
from hpcxai.dns.solver import Physics, Solver
from hpcxai.errors import UserError
from hpcxai.parallel.fft import PlaneFFT
from hpcxai.parallel.world import World
from hpcxai_kernels import channel

SMALL, PHYSICS = Modes(24, 19, 18, 4.0, 2.0), Physics(0.01, frame_speed=3.0)


def noise(modes):
    """A state with every mode excited."""
    bases = modes.clamped, modes.pinned
    present = np.array([np.abs(basis.coefficients).max(axis=1) > 0 for basis in bases])[..., None, None]
    scale = np.array([basis.eigenvalues for basis in bases])[..., None, None] + (modes.wavenumbers**2).sum(axis=0)
    state = 10 * present * np.random.default_rng(0).normal(size=(*present.shape[:3], 2, len(modes))) / scale
    state[0, ..., 0] = 0
    return state


def noisy(modes=SMALL, physics=PHYSICS, device=None, dtype=np.float64):
    made = Solver(modes, physics, World(device or Device()), dtype)
    made.state[...] = made.on_device(noise(modes))
    return made


def error_of_a_step(fast):
    start, dt = to_host(fast.state).copy(), 1 / fast.advective_rate()
    exact = plain_step(fast.modes, fast.physics, start, dt)
    fast.step(dt)
    return max(
        np.linalg.norm(f - e) / np.linalg.norm(e - s) for f, e, s in zip(to_host(fast.state), exact, start, strict=True)
    )


@given(st.integers(4, 200), st.integers(4, 200), st.sampled_from([np.float32, np.float64]))
@example(384, 288, np.float32)
@example(256, 360, np.float64)
@example(360, 27, np.float64)
def test_plane_fft_equals_numpy_at_any_size(nx, nz, dtype):
    fft, kx_max = PlaneFFT(Device(), (1, 2, 3), (2, nz, nx), (nx - 1) // 3, dtype), (nx - 1) // 3
    source, physical, spectra = (a.view(np.result_type(dtype, 1j)) for a in (fft.source, fft.physical, fft.spectra))
    z, x = np.meshgrid(np.arange(nz), np.arange(-kx_max, kx_max + 1))
    waves, points, random = fft.places_of_waves(x, z), fft.places_of_points(), np.random.default_rng(nx)
    tolerance = 100 * np.finfo(dtype).eps * np.sqrt(nx * nz)
    for _ in range(2):  # The second round meets what the first left behind.
        spectrum = np.zeros((2, nz, nx), complex)
        fft.clear()
        source[0][:, waves] = spectrum[:, z, x] = random.normal(size=(2, *x.shape, 2)) @ [1, 1j]
        fft.inverse()
        assert np.abs(physical[0][:, points] - np.fft.ifft2(spectrum, norm="forward")).max() < tolerance
        physical[:2, :, points] = fields = random.normal(size=(2, 2, nz, nx, 2)) @ [1, 1j]
        fft.forward()
        assert np.abs(spectra[:2, :, waves] - np.fft.fft2(fields)[..., z, x]).max() < tolerance


@settings(max_examples=20)
@given(st.integers(4, 40), st.integers(12, 30), st.integers(4, 40), st.sampled_from([None, 2.0]))
@example(50, 37, 30, None)
@example(96, 12, 96, 2.0)
@example(192, 13, 12, None)
def test_step_equals_the_plain_one(nx, ny, nz, bulk_velocity):
    assert error_of_a_step(noisy(Modes(nx, ny, nz, 4.0, 2.0), Physics(0.01, 1.5, bulk_velocity, 3.0))) < 1e-10


def test_threads_with_uneven_chunks_and_blocks_give_the_same_step_and_rate(monkeypatch):
    monkeypatch.setattr(solver, "POINTS_A_THREAD", 1)
    monkeypatch.setattr(columns, "COLUMNS_IN_CACHE", 50)
    modes = Modes(50, 37, 30, 4.0, 2.0)
    one, three = (noisy(modes, device=Device(threads=n)) for n in (1, 3))
    u, v, w, _ = np.concatenate([slab for _, slab in Output(one).slabs()], axis=1)
    kx, kz = modes.wavenumbers.max(axis=1)
    ky = modes.polynomials / np.sqrt(1 - modes.grid.y.points**2 + (np.pi / modes.polynomials) ** 2)
    rate = np.max(np.abs(u - 3) * kx + np.abs(v) * ky[:, None, None] + np.abs(w) * kz)
    assert [one.advective_rate(), three.advective_rate()] == pytest.approx([rate, rate], rel=1e-12)
    assert error_of_a_step(three) < 1e-10


def test_output_leaves_the_run_as_it_is():
    watched, alone = noisy(), noisy()
    for time in (0.01, 0.02):
        watched.advance_to(time, 1.5)
        alone.advance_to(time, 1.5)
        Output(watched).slabs()
    np.testing.assert_array_equal(watched.state, alone.state)


def by_torch(tasks, columns):
    def replay(task):
        with graph._products_by_torch(columns):
            task()

    return [lambda task=task: replay(task) for task in tasks]


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-10), (np.float32, 1e-4)])
def test_layout_of_the_gpu_with_the_products_of_torch(dtype, tolerance):
    with pretend_gpu(by_torch) as device:
        fast = noisy(device=device, dtype=dtype)
    assert fast.replays_graphs
    assert (fast.time, fast.steps) == (0, 0)
    assert max(error_of_a_step(fast) for _ in range(2)) < tolerance


def refused(tasks, columns):
    raise RuntimeError("operation not permitted when stream is capturing")


def empty(tasks, columns):
    return [lambda: None for _ in tasks]


def with_frozen_step(tasks, columns):
    stages = tasks[1].__self__._stages
    frozen = stages.copy()
    return [tasks[0], lambda: (np.copyto(stages, frozen), tasks[1]())]


def with_garbage(tasks, columns):
    return [tasks[0], lambda: (columns.state.fill(np.nan), tasks[1]())]


@pytest.mark.parametrize("capture", [refused, empty, with_frozen_step, with_garbage])
def test_faulty_graphs_are_dropped_with_a_warning(capture, monkeypatch):
    warnings = []
    monkeypatch.setattr(solver.log, "warning", warnings.append)
    with pretend_gpu(capture) as device:
        fast = noisy(device=device)
    assert not fast.replays_graphs
    assert "without CUDA graphs" in warnings[0]
    assert error_of_a_step(fast) < 1e-10


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_gpu_that_differs_from_the_cpu_is_refused(precision, monkeypatch, request):
    request.addfinalizer(refuse_faulty_gpu.cache_clear)
    flow = FlowSettings(points=(12, 12, 12), precision=precision)
    with pretend_gpu() as device:
        channel_solver(flow, World(device))
        refuse_faulty_gpu.cache_clear()
        launch = Device().launch
        monkeypatch.setattr(type(device), "launch", lambda _, f, *rest: f is channel.drive_mean or launch(f, *rest))
        with pytest.raises(UserError, match="differ from the CPU's"):
            channel_solver(flow, World(device))


EXCHANGES = """
import numpy as np
from dns.pretend import pretend_gpu
from hpcxai.parallel.transpose import Transpose
from hpcxai.parallel.world import World
world = World.start("cpu")
with pretend_gpu() as gpu:
    for ranks in (world, World(gpu, world.comm)):
        for planes, modes in ((7, 11), (2, 5), (4, 2)):  # A rank may have no planes, or no modes.
            whole = np.random.default_rng(0).random((2, 4, planes, 2, modes), np.float32)
            of_planes, of_modes = whole[:, :, ranks.slab(planes)], whole[..., ranks.slab(modes)]
            exchange = Transpose(ranks, (2, 4), planes, modes, np.float32, outward=(2, 3))
            exchange.by_mode[...] = of_modes
            exchange.to_planes()
            assert (exchange.by_plane[:, :3] == of_planes[:, :3]).all() and not exchange.by_plane[:, 3].any()
            exchange.by_plane[...] = -of_planes
            exchange.to_modes()
            assert (exchange.by_mode == -of_modes).all()
print("arrived")
"""


@pytest.mark.mpi
def test_exchanges_by_subarrays_and_by_packing(request):
    assert (
        python("-c", EXCHANGES, ranks=3, cwd=request.config.rootpath / "tests", timeout=120).stdout.count("arrived")
        == 3
    )


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-10), (np.float32, 1e-4)])
@pytest.mark.parametrize("own_stream", [False, True])
def test_gpu_replays_graphs_that_equal_the_plain_step(dtype, tolerance, own_stream):
    device = Device(0)
    with device.xp.cuda.Stream(non_blocking=True) if own_stream else contextlib.nullcontext():
        fast = noisy(Modes(50, 37, 30, 4.0, 2.0), Physics(0.01, 1.5, 2.0, 3.0), device, dtype)
        assert fast.replays_graphs
        for _ in range(3):
            assert error_of_a_step(fast) < tolerance
            Output(fast).slabs()
            device.release_memory()


@pytest.mark.gpu
def test_gpu_resumes_exactly():
    whole, resumed = noisy(device=Device(0)), noisy(device=Device(0))
    whole.advance_to(0.01, 1.5)
    resumed.state[...], resumed.time = whole.state, whole.time
    for each in (whole, resumed):
        each.advance_to(0.02, 1.5)
    np.testing.assert_array_equal(to_host(resumed.state), to_host(whole.state))
