"""Initial states: a turbulent seed, or a velocity field from any channel grid."""

import numpy as np
import scipy.fft
from numpy.polynomial import legendre

from hpcxai.dns.basis import Basis
from hpcxai.dns.solver import Solver
from hpcxai.grid import Grid

NOISE_RMS = 1.2
"""Of each component, in friction velocities."""


def reichardt(y_plus: np.ndarray) -> np.ndarray:
    """Reichardt's law of the wall, U⁺(y⁺)."""
    buffer = 1 - np.exp(-y_plus / 11) - y_plus / 11 * np.exp(-y_plus / 3)
    return np.log1p(0.41 * y_plus) / 0.41 + 7.8 * buffer


def seed_turbulence(solver: Solver, re_tau: float, seed: int) -> None:
    """Reichardt's profile plus smooth solenoidal noise, in wall units, whatever the rank count."""
    modes, degree = solver.modes, 6
    y, weights = modes.grid.y.points, modes.grid.y.weights
    kx, kz = modes.wavenumbers
    k2 = kx**2 + kz**2
    # Eddies of about 400 × 150 wall units, or the largest that the box holds.
    scales = np.maximum(2 * np.pi * re_tau / np.array([400, 150]), 2 * np.pi / np.array([modes.lx, modes.lz]))
    envelope = np.exp(-((kx / scales[0]) ** 2) - (kz / scales[1]) ** 2) * np.sqrt(k2)
    noise = np.random.default_rng(seed).normal(size=(2, degree + 1, len(modes), 2)) @ [1, 1j]
    shapes = legendre.legvander(y, degree) * (1 - y[:, None] ** 2)
    v = (1 - y[:, None] ** 2) * (shapes @ noise[0]) * envelope / np.sqrt(np.maximum(k2, 1))
    omega = shapes @ noise[1] * envelope
    horizontal = (np.abs(np.gradient(v, y, axis=0)) ** 2 + np.abs(omega) ** 2)[:, 1:] / k2[1:]
    mean_square = weights @ (horizontal + np.abs(v[:, 1:]) ** 2).sum(axis=1) / 3
    v, omega = (field * NOISE_RMS / np.sqrt(mean_square) for field in (v, omega))
    omega[:, 0] = reichardt(modes.grid.wall_distance * re_tau)
    v, omega = v[:, solver.mine], omega[:, solver.mine]
    _set_state(solver, _moments(solver, modes.clamped, v), _moments(solver, modes.pinned, omega))


def load_velocity(solver: Solver, velocity: np.ndarray, grid: Grid, time: float = 0.0) -> None:
    """Start from the field nearest in energy to one (3, ny, nz, nx) that is solenoidal and zero at the walls.

    Modes carry over by their count of waves, so a field from another box is stretched to fit.
    """
    modes = solver.modes
    x, z = modes.numbers[:, solver.mine]
    kx, kz = modes.wavenumbers[:, solver.mine]
    _, nz, nx = grid.shape
    present = (2 * x < nx) & (2 * np.abs(z) < nz)
    spectra = np.zeros((3, len(grid.y), len(x)), complex)
    for spectrum, component in zip(spectra, velocity, strict=True):
        planes = scipy.fft.rfft2(component.astype(np.float64), norm="forward")
        spectrum[:, present] = planes[:, z[present], x[present]]
    solver.time = time
    if not len(x):
        return
    spectra *= np.exp(1j * kx * solver.physics.frame_speed * time)
    u, v, w = onto_points(spectra, grid, modes.grid.y.points, axis=1)
    is_mean = (x == 0) & (z == 0)
    omega = np.where(is_mean, u.real + 1j * w.real, 1j * (kz * u - kx * w))
    # Continuity ties u and w to v′, so the energy is |v|² + (|v′|² + |ω|²)/k². The basis makes its minimum diagonal.
    phi, k2, slope = modes.clamped, kx**2 + kz**2, -1j * (kx * u + kz * w)
    load = k2 * _moments(solver, phi, v) + _moments(solver, phi, slope, order=1)
    _set_state(solver, load / (k2 + phi.eigenvalues[:, :, None]), _moments(solver, modes.pinned, omega))


def onto_points(values: np.ndarray, grid: Grid, points: np.ndarray, axis: int) -> np.ndarray:
    """Interpolate along y, to `points` between walls at −1 and 1."""
    from scipy.interpolate import make_interp_spline  # It takes a fifth of a simulation's start-up.

    order = np.argsort(grid.y.points)
    y = 2 * (grid.y.points[order] - grid.y.points.min()) / grid.y.length - 1
    return make_interp_spline(y, values.take(order, axis), k=min(7, len(y) - 1), axis=axis)(points)


def _moments(solver: Solver, basis: Basis, values: np.ndarray, order: int = 0) -> np.ndarray:
    """The integrals of (y, mode) values against the basis, or a derivative of it: (parity, function, mode)."""
    y = solver.modes.grid.y
    return (basis.at(y.points, order) * y.weights[:, None]).transpose(0, 2, 1) @ values


def _set_state(solver: Solver, v: np.ndarray, omega: np.ndarray) -> None:
    for field, coefficients in enumerate((v, omega)):
        solver.state[field] = solver.on_device(np.stack([coefficients.real, coefficients.imag], axis=2))
