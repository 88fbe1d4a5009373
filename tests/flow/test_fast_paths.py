"""Each way to differentiate, and the work in slabs and threads, against plain formulas on whole fields."""

import numpy as np
import pytest
import threadpoolctl

import hpcxai as hx
from benchmarks.budget import channel_like
from benchmarks.plain_budget import plain_budget
from hpcxai.dns.basis import lobatto
from hpcxai.flow import fluctuations, operators
from hpcxai.flow.budget import TERMS
from hpcxai.flow.derivatives import derivatives, differentiation_matrices
from hpcxai.flow.fluctuations import Fluctuations
from hpcxai.flow.pressure import solve_pressure
from hpcxai.flow.quantities import QUANTITIES, quantity
from hpcxai.structures.classical import KINDS, classical_kind


def assert_close(found, expected, tolerance):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.fixture
def small_cache(monkeypatch):
    for module in (fluctuations, operators):
        monkeypatch.setattr(module, "CELLS_IN_CACHE", 4000)


@pytest.mark.parametrize("count", [2, 37, 50, 82, 90, 97, 135, 288])
@pytest.mark.parametrize("direction", ["x", "z"])
def test_periodic_derivatives_are_those_of_the_fourier_series(small_cache, direction, count):
    sizes = {"nx": 5, "nz": 7, f"n{direction}": count}
    grid, axis = hx.Grid.channel([0, 1, 2], **sizes, lx=3, lz=3), -1 if direction == "x" else -2
    field = np.random.default_rng(count).normal(size=(2, *grid.shape))
    ik = (2j * np.pi / 3 * np.arange(count // 2 + 1)).reshape(-1, *[1] * (-axis - 1))
    for dtype, tolerance in ((np.float64, 1e-12), (np.float32, 2e-6)):
        for order, found in enumerate(derivatives(field.astype(dtype), grid, direction, [1, 2]), 1):
            assert found.dtype == dtype
            expected = np.fft.irfft(np.fft.rfft(field, axis=axis) * ik**order, count, axis=axis)
            np.testing.assert_allclose(found, expected, atol=tolerance * count**order)


@pytest.mark.parametrize("y", [lobatto(81)[0], -lobatto(82)[0], np.linspace(0, 2, 85), np.linspace(1, 2, 85) ** 2])
def test_wall_normal_derivatives_are_the_matrices(small_cache, y):
    grid = hx.Grid.channel(y, 19, 11, 1, 1)
    random = np.random.default_rng(0)
    field, about = random.normal(size=(2, *grid.shape)), random.normal(size=(len(y), 1, 1))
    for matrix, found in zip(
        differentiation_matrices(grid.y), derivatives(field, grid, "y", [1, 2], about), strict=True
    ):
        assert_close(found, np.einsum("ij,cjzx->cizx", matrix, field - about), 1e-10)


@pytest.mark.parametrize("shape", [(37, 30, 50), (83, 7, 9), (9, 96, 84)])
def test_terms_in_slabs_are_the_plain_ones_on_any_threads(small_cache, shape):
    grid, fields = channel_like(shape)
    fields = fields.astype(np.float64)
    before, velocity, mean = fields.copy(), fields[:3], hx.MeanFlow.of_snapshot(0.9 * fields[:3], grid)
    for given, pressure in ((fields[3], fields[3]), (None, solve_pressure(velocity, grid, 0.01))):
        with threadpoolctl.threadpool_limits(1):
            alone = hx.tke_budget(velocity, grid, 0.01, mean, given)
        with threadpoolctl.threadpool_limits(3):
            threaded = hx.tke_budget(velocity, grid, 0.01, mean, given)
        flow = Fluctuations(velocity, mean, grid, 0.01, given)
        for name, expected in plain_budget(velocity, grid, 0.01, mean, pressure).items():
            for found in (alone[name], threaded[name], quantity(name)(flow)[0], TERMS[name](flow)):
                assert_close(found, expected, 1e-9)
    np.testing.assert_array_equal(fields, before)


def test_criteria_in_slabs_are_those_of_the_whole_and_a_users_sees_the_whole(small_cache, monkeypatch):
    grid, fields = channel_like((37, 30, 50))
    flow = Fluctuations(fields[:3], hx.MeanFlow.of_snapshot(fields[:3], grid), grid, 0.01)
    for kind in KINDS.values():
        assert_close(kind(flow), kind.field(flow), 1e-4)
    own = hx.Quantity("own", lambda f: (f.d("y")[:2] ** 2).sum(axis=0)[::-1] + f.laplacian[2], "q")
    monkeypatch.setitem(QUANTITIES, "own", own)
    np.testing.assert_array_equal(classical_kind("own", True)(flow), own.function(flow))
