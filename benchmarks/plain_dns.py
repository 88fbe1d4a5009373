"""One step of the DNS in plain fp64 numpy: the reference for the solver's errors.

It shares only the basis and the time scheme's weights. The nonlinear term is u × Ω on all planes, through numpy's real
FFT, and each mode's matrices are dense and come from quadrature.
"""

import numpy as np

from hpcxai.dns.basis import Basis
from hpcxai.dns.modes import Modes
from hpcxai.dns.solver import STAGES, Physics


def plain_step(modes: Modes, physics: Physics, state: np.ndarray, dt: float) -> np.ndarray:
    """From and to the solver's `state`, whole and on the host."""
    y, weights = modes.grid.y.points, modes.grid.y.weights
    (kx, kz), (x, z) = modes.wavenumbers, modes.numbers
    k2, nu = kx**2 + kz**2, physics.viscosity

    def at_points(basis: Basis) -> list[np.ndarray]:
        """The functions of both parities, their slopes and their curvatures: (y, function)."""
        return [np.hstack(basis.at(y, order)) for order in range(3)]

    def integral(tests: np.ndarray, values: np.ndarray) -> np.ndarray:
        return (tests.T * weights) @ values

    def physical(profiles: np.ndarray) -> np.ndarray:
        spectrum = np.zeros((modes.ny, modes.nz, modes.nx // 2 + 1), complex)
        spectrum[:, z, x] = profiles
        spectrum[:, -z[x == 0], 0] = profiles[:, x == 0].conj()
        return np.fft.irfft2(spectrum, (modes.nz, modes.nx), norm="forward")

    def horizontal(slope: np.ndarray, omega: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        u, w = 1j * np.array([kx * slope - kz * omega, kz * slope + kx * omega]) / np.where(k2 > 0, k2, 1)
        u[:, 0], w[:, 0] = omega[:, 0].real, omega[:, 0].imag
        return u, w

    phi, psi = at_points(modes.clamped), at_points(modes.pinned)

    def forcing(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        v = phi[0] @ a
        (u, w), (du, dw) = horizontal(phi[1] @ a, psi[0] @ b), horizontal(phi[2] @ a, psi[1] @ b)
        vorticity = [physical(f) for f in (dw - 1j * kz * v, 1j * (kz * u - kx * w), 1j * kx * v - du)]
        velocity = [physical(u) - physics.frame_speed, physical(v), physical(w)]
        hx, hy, hz = (np.fft.rfft2(h, norm="forward")[:, z, x] for h in np.cross(velocity, vorticity, axis=0))
        of_omega = np.where(k2 > 0, 1j * (kz * hx - kx * hz), hx + 1j * hz)
        of_v = k2 * integral(phi[0], hy) - integral(phi[1], 1j * (kx * hx + kz * hz))
        return np.array([of_v, integral(psi[0], of_omega)])

    # The mass matrix and the viscous one of v and of ω, as polynomials in k².
    of_phi, of_psi = ([integral(f, f) for f in functions] for functions in (phi, psi))
    operators = [([of_phi[1], of_phi[0]], [of_phi[2], 2 * of_phi[1], of_phi[0]]), ([of_psi[0]], [of_psi[1], of_psi[0]])]
    same_k2 = [np.flatnonzero(k2 == value) for value in np.unique(k2)]
    fields = (state[..., 0, :] + 1j * state[..., 1, :]).astype(complex).reshape(2, -1, len(modes))
    before, areas = 0, weights @ psi[0]
    for gamma, zeta, beta in dt * np.array(STAGES):
        now = forcing(*fields)
        for field, load, polynomials in zip(fields, gamma * now + zeta * before, operators, strict=True):
            absent = np.diag(np.diag(polynomials[0][0]) == 0)  # Functions that a parity lacks.
            for group in same_k2:
                mass, viscous = (sum(m * k2[group[0]] ** n for n, m in enumerate(terms)) for terms in polynomials)
                right = load[:, group] - (gamma + zeta) * nu * viscous @ field[:, group]
                field[:, group] += np.linalg.solve(mass + absent + beta * nu * viscous, right)
        response = np.linalg.solve(of_psi[0] + absent + beta * nu * of_psi[1], areas)
        if physics.bulk_velocity is None:
            fields[1, :, 0] += (gamma + zeta) * physics.pressure_gradient * response
        else:
            fields[1, :, 0] += (
                (2 * physics.bulk_velocity - areas @ fields[1, :, 0].real) / (areas @ response) * response
            )
        before = now
    return np.stack([fields.real, fields.imag], axis=2).reshape(state.shape)
