import numpy as np
import pytest

from hpcxai.device import Device
from hpcxai.dns.initial import load_velocity, seed_turbulence
from hpcxai.dns.modes import Modes
from hpcxai.dns.output import Output
from hpcxai.dns.solver import BlowUp, Physics, Solver
from hpcxai.flow.budget import tke_budget
from hpcxai.flow.derivatives import derivative
from hpcxai.flow.pressure import solve_pressure
from hpcxai.flow.statistics import plane_mean
from hpcxai.parallel.world import World

SMALL = Modes(16, 25, 18, 4.0, 2.0)


def fields(solver):
    return np.concatenate([slab for _, slab in Output(solver).slabs()], axis=1)


def seeded(modes=SMALL, dtype=np.float64, device=None, **physics):
    solver = Solver(modes, Physics(**{"viscosity": 1 / 125, **physics}), World(device or Device()), dtype)
    seed_turbulence(solver, 125, seed=1)
    return solver


def stepped(solver, steps, dt):
    for _ in range(steps):
        solver.step(dt)
    return solver


def test_orr_sommerfeld_mode_grows_and_travels_at_the_published_rate():
    modes, nu = Modes(4, 98, 4, 2 * np.pi, 2 * np.pi), 1 / 7500
    solver = Solver(modes, Physics(nu, 2 * nu, frame_speed=0.3), World())
    y, velocity = modes.grid.y.points[:, None, None], np.zeros((3, *modes.grid.shape))
    velocity[0], velocity[1] = 1 - y**2, 1e-7 * (1 - y**2) ** 2 * np.cos(modes.grid.x.points)
    load_velocity(solver, velocity, modes.grid)
    waves = [np.fft.rfft(fields(stepped(solver, steps, 0.05))[1, 49, 0])[1] for steps in (8000, 200)]
    speed = 1j * np.log(waves[1] / waves[0]) / 10
    assert speed.imag == pytest.approx(0.0022349756, abs=2e-7)
    assert speed.real == pytest.approx(0.2498915365, abs=2e-6)


@pytest.mark.parametrize("bulk_velocity", [None, 15.0])
def test_time_scheme_is_of_second_order(bulk_velocity):
    def final(steps):
        solver = seeded(bulk_velocity=bulk_velocity, frame_speed=9)
        stepped(solver, 20, 1e-3)
        return stepped(solver, steps, 0.02 / steps).state

    exact = final(256)
    errors = [np.linalg.norm(final(steps) - exact) for steps in (8, 16, 32)]
    assert np.log2(errors[0] / errors[1]) > 1.9
    assert np.log2(errors[1] / errors[2]) > 1.9


@pytest.mark.parametrize("modes", [SMALL, Modes(32, 24, 11, 4.0, 2.0), Modes(15, 12, 4, 4.0, 2.0)])
def test_velocity_is_solenoidal_and_zero_at_the_walls(modes):
    velocity = fields(stepped(seeded(modes, frame_speed=9), 10, 2e-3))[:3]
    slopes = [derivative(component, modes.grid, along) for component, along in zip(velocity, "xyz", strict=True)]
    assert np.abs(sum(slopes)).max() < 1e-11 * np.abs(slopes).max()
    assert np.abs(velocity[:, [0, -1]]).max() < 1e-11


def test_inviscid_flow_keeps_its_energy_so_nothing_is_aliased():
    solver = seeded(viscosity=0.0, pressure_gradient=0.0, frame_speed=9)

    def energy():
        return SMALL.grid.y.weights @ (fields(solver)[:3] ** 2).sum(axis=(0, 2, 3))

    before, start = energy(), solver.state.copy()
    stepped(solver, 1000, 1e-4)
    assert np.linalg.norm(solver.state - start) > 1
    assert energy() == pytest.approx(before, rel=2e-8)


def test_moving_frame_leaves_the_snapshots_as_they_are():
    still, moving = (fields(stepped(seeded(frame_speed=speed), 100, 2e-4)) for speed in (0, 10))
    np.testing.assert_allclose(moving, still, atol=1e-4)


def test_constant_flow_rate_is_held():
    velocity = fields(stepped(seeded(bulk_velocity=14.0), 5, 2e-3))
    assert SMALL.grid.y.weights @ velocity[0].mean(axis=(1, 2)) / 2 == pytest.approx(14.0, rel=1e-12)


def test_pressure_gradient_drives_poiseuille_flow():
    solver = stepped(Solver(SMALL, Physics(0.5, pressure_gradient=3.0), World()), 400, 0.05)
    np.testing.assert_allclose(fields(solver)[0, :, 0, 0], 3 * (1 - SMALL.grid.y.points**2), atol=1e-7)


def test_float32_and_threads_follow_float64():
    exact = fields(stepped(seeded(), 20, 2e-3))
    np.testing.assert_allclose(fields(stepped(seeded(dtype=np.float32), 20, 2e-3)), exact, atol=2e-4)
    wide = Modes(96, 49, 96, 4.0, 2.0)
    one, three = (stepped(seeded(wide, device=Device(threads=n)), 3, 5e-4).state for n in (1, 3))
    np.testing.assert_array_equal(one, three)


def test_restart_on_a_finer_grid_keeps_the_field():
    coarse = fields(stepped(seeded(), 5, 2e-3))[:3]
    fine = Solver(Modes(32, 40, 36, 4.0, 2.0), Physics(1 / 125), World())
    load_velocity(fine, coarse, SMALL.grid)
    back = Solver(SMALL, Physics(1 / 125), World())
    load_velocity(back, fields(fine)[:3], fine.modes.grid)
    np.testing.assert_allclose(fields(back)[:3], coarse, atol=2e-3)


def test_adaptive_steps_land_on_the_time_and_notice_a_blow_up():
    solver = seeded(frame_speed=9)
    solver.advance_to(0.1, cfl=1.5)
    assert solver.time == 0.1
    np.testing.assert_allclose(fields(solver), fields(stepped(seeded(frame_speed=9), 200, 5e-4)), atol=0.1)
    solver.state[0, 0, 0, 0, 1] = np.nan
    with pytest.raises(BlowUp):
        solver.advance_to(0.2, cfl=1.5)


@pytest.fixture(scope="module")
def developed():
    """Turbulence from a coarse run, settled on ever finer grids."""
    box = 1.5 * np.pi, 0.75 * np.pi
    solver, solvers = seeded(Modes(32, 49, 32, *box), frame_speed=10), []
    solver.advance_to(2.5, 1.5)
    for modes in (Modes(48, 73, 48, *box), Modes(96, 97, 96, *box), Modes(144, 145, 144, *box)):
        finer = Solver(modes, solver.physics, World(Device(threads=2)))
        load_velocity(finer, fields(solver)[:3], solver.modes.grid)
        finer.advance_to(0.06 if modes.nx < 100 else 0.02, 1.5)
        solvers.append(solver := finer)
    return solvers


def test_galerkin_pressure_equals_the_collocation_solve(developed):
    solver = developed[-1]
    grid, (*velocity, pressure) = solver.modes.grid, fields(solver)
    fluctuation = pressure - plane_mean(pressure, grid)
    assert np.std(solve_pressure(np.array(velocity), grid, 1 / 125) - fluctuation) < 2e-3 * np.std(fluctuation)
    np.testing.assert_allclose(plane_mean(pressure + velocity[1] ** 2, grid), 0, atol=1e-10)


def closure_error(solver, dt=1e-5):
    """‖Σ terms − ∂k/∂t‖ / ‖∂k/∂t‖ about plane means, with the terms in W that those leave."""
    grid = solver.modes.grid
    before, now, after = (fields(stepped(solver, 1, dt)) for _ in range(3))

    def fluctuation(snapshot):
        return snapshot[:3] - plane_mean(snapshot[:3], grid)

    change = ((fluctuation(after) ** 2).sum(axis=0) - (fluctuation(before) ** 2).sum(axis=0)) / (4 * dt)
    u, mean_w = fluctuation(now), plane_mean(now[2], grid)
    total = sum(tke_budget(now[:3], grid, 1 / 125, pressure=now[3]).values())
    total -= u[1] * u[2] * derivative(mean_w, grid, "y") + mean_w * (u * derivative(u, grid, "z")).sum(axis=0)
    return np.linalg.norm(total - change) / np.linalg.norm(change)


def test_budget_terms_sum_to_the_change_of_k_as_the_grid_is_refined(developed):
    coarse, middle, fine = map(closure_error, developed)
    assert fine < 0.01
    assert 9 * fine < 3 * middle < coarse


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-9), (np.float32, 5e-4)])
@pytest.mark.parametrize("bulk_velocity", [None, 15.0])
def test_gpu_follows_the_cpu(dtype, tolerance, bulk_velocity):
    solvers = [seeded(dtype=dtype, device=d, frame_speed=9, bulk_velocity=bulk_velocity) for d in (None, Device(0))]
    for solver in solvers:
        stepped(solver, 16, 2e-3).advance_to(0.05, cfl=1.5)
    np.testing.assert_allclose(fields(solvers[1]), fields(solvers[0]), atol=tolerance)
