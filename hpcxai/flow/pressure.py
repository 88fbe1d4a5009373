"""The pressure of a channel flow, from its velocity alone."""

from functools import lru_cache

import numpy as np

from hpcxai.device import Array, namespace
from hpcxai.flow.derivatives import derivative, differentiation_matrices, wavenumbers
from hpcxai.flow.operators import fft_module, in_pieces
from hpcxai.flow.products import Tensor, trace_of_square
from hpcxai.grid import Axis, Grid


@lru_cache(maxsize=4)
def _neumann_modes(axis: Axis) -> tuple[np.ndarray, ...]:
    """Diagonalise D² under given wall slopes.

    With b = (slope at the first wall, source at the inner points, slope at the last wall), the solution of
    (D² − k²) p = source is `outward @ (inward @ b / (eigenvalues − k²))`, plus `direct @ b[walls]` at the walls.
    """
    first, second = differentiation_matrices(axis)
    count, walls, inner = len(axis), [0, -1], slice(1, -1)
    direct = np.zeros((count, count))
    direct[np.ix_(walls, walls)] = np.linalg.inv(first[np.ix_(walls, walls)])
    extend = np.eye(count)[:, inner] - direct[:, walls] @ first[walls, inner]
    eigenvalues, vectors = np.linalg.eig(second[inner] @ extend)
    inward = np.linalg.solve(vectors, np.eye(count)[inner] - second[inner] @ direct)
    return eigenvalues, inward, extend @ vectors, direct[np.ix_(walls, walls)]


def pressure_source(gradient: Tensor) -> Array:
    """∇²p = −(∂Uᵢ/∂xⱼ)(∂Uⱼ/∂xᵢ), of the total velocity."""
    return -trace_of_square(gradient)


def solve_pressure(velocity: Array, grid: Grid, viscosity: float, source: Array | None = None) -> Array:
    """Solve ∇²p = `pressure_source`, with ∂p/∂y = ν ∂²v/∂y² at the walls, for p with zero plane means.

    `velocity` is the total one, (3, y, z, x). A `source` that is already known becomes the result.
    """
    xp, fft = namespace(velocity), fft_module(velocity)
    if source is None:
        source = pressure_source([[derivative(u, grid, direction) for direction in "xyz"] for u in velocity])
    field, (ny, nz, nx) = source, grid.shape
    curvature = xp.asarray(differentiation_matrices(grid.y)[1, [0, -1]], field.dtype)
    field[0], field[-1] = viscosity * xp.tensordot(curvature, velocity[1], axes=1)

    eigenvalues, inward, outward, direct = map(xp.asarray, _neumann_modes(grid.y))
    k2 = xp.asarray(wavenumbers(grid.z)[:, None] ** 2 + wavenumbers(grid.x)[: nx // 2 + 1] ** 2).ravel()
    k2[0] = 1  # Any finite number, since the mean has no load.
    k2 = k2.repeat(2)  # The problem is real, so a mode's real and imaginary parts are two columns.
    spectrum = xp.empty((ny, nz, nx // 2 + 1), np.result_type(field.dtype, np.complex64))
    loads = spectrum.view(field.dtype).reshape(ny, -1)

    def forward(planes: slice) -> None:
        spectrum[planes] = fft.rfft2(field[planes])
        spectrum[planes, 0, 0] = 0

    def solve(columns: slice) -> None:
        load = loads[:, columns].astype(np.float64)
        # Finite differences can give complex eigenvalues, in conjugate pairs.
        solution = (outward @ (inward @ load / (eigenvalues[:, None] - k2[columns]))).real
        solution[:: ny - 1] += direct @ load[:: ny - 1]
        loads[:, columns] = solution

    def backward(planes: slice) -> None:
        field[planes] = fft.irfft2(spectrum[planes], s=(nz, nx), overwrite_x=True)

    for step, count in ((forward, ny), (solve, len(k2)), (backward, ny)):
        in_pieces(step, count, field)
    return field
