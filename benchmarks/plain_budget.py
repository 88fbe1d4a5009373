"""The seven terms as a competent user would write them for numpy or CuPy, on whole fields.

Each derivative is taken once, first and second ones share their transform, and all stays in the velocity's precision.
"""

from types import ModuleType

import numpy as np

from hpcxai.device import Array, namespace
from hpcxai.flow.derivatives import differentiation_matrices
from hpcxai.flow.statistics import MeanFlow
from hpcxai.grid import Grid


def plain_budget(
    total: Array, grid: Grid, nu: float, mean: MeanFlow, pressure: Array, fft: ModuleType | None = None
) -> dict[str, Array]:
    xp, real = namespace(total), total.dtype
    fft, matrices = fft or xp.fft, differentiation_matrices(grid.y)

    def in_y(field: Array, order: int = 1) -> Array:
        matrix = xp.asarray(matrices[order - 1], field.dtype)
        return (matrix @ field.reshape(*field.shape[:-2], -1)).reshape(field.shape)

    def periodic(field: Array, axis: int, orders: tuple[int, ...]) -> list[Array]:
        count, length = grid.shape[axis], grid.axes[axis].period
        ik = (2j * np.pi * np.fft.rfftfreq(count, length / count)).reshape(-1, *[1] * (-axis - 1))
        spectrum, slope = fft.rfft(field, axis=axis), ik * (2 * np.arange(len(ik)) != count).reshape(ik.shape)
        factors = [xp.asarray(slope if order == 1 else ik**2, spectrum.dtype) for order in orders]
        return [fft.irfft(spectrum * factor, count, axis=axis) for factor in factors]

    def dot(a: Array, b: Array) -> Array:
        return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]

    def plane_mean(field: Array) -> Array:
        return field.mean(axis=(1, 2), keepdims=True, dtype=np.float64)

    profile, stresses = xp.asarray(mean.velocity), xp.asarray(mean.stresses[1])
    u = total - profile.astype(real)
    (ux, uxx), (uz, uzz), uy = periodic(u, -1, (1, 2)), periodic(u, -2, (1, 2)), in_y(u)
    p = pressure - (plane_mean(pressure) + plane_mean(u[1] * u[1]) - stresses[1]).astype(real)
    grad_k, squares = [dot(u, ux), dot(u, uy), dot(u, uz)], dot(ux, ux) + dot(uy, uy) + dot(uz, uz)
    return {
        "production": u[0] * u[1] * -in_y(profile[0]).astype(real),
        "turbulent_transport": -dot(u, grad_k),
        "velocity_pressure_gradient": -dot(u, [*periodic(p, -1, (1,)), in_y(p), *periodic(p, -2, (1,))]),
        "viscous_diffusion": nu * (dot(u, uxx + in_y(u, 2) + uzz) + squares),
        "dissipation": -nu * squares,
        "convection": -profile[0].astype(real) * grad_k[0],
        "instantaneous": dot(u, in_y(stresses).astype(real)),
    }
