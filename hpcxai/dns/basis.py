"""Legendre-Galerkin bases in y, each orthonormal and diagonalising −D², and split by parity."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg
import scipy.special
from numpy.polynomial import legendre


def lobatto(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Legendre-Gauss-Lobatto points from −1 to 1, and weights that are exact to degree 2 count − 3."""
    inner = scipy.special.roots_jacobi(count - 2, 1, 1)[0]
    points = np.concatenate([[-1.0], (inner - inner[::-1]) / 2, [1.0]])
    return points, 2 / (count * (count - 1) * scipy.special.eval_legendre(count - 1, points) ** 2)


def _derivative(polynomials: int) -> np.ndarray:
    """D, acting on the coefficients of orthonormal Legendre polynomials."""
    norms = np.sqrt(np.arange(polynomials) + 0.5)
    return np.vstack([legendre.legder(np.diag(norms)), np.zeros(polynomials)]) / norms[:, None]


@dataclass(frozen=True)
class Basis:
    """Functions φ with ∫φᵢφⱼ = δᵢⱼ and ∫φᵢ′φⱼ′ = λᵢ δᵢⱼ.

    Both parities have `size` functions. Any that a parity lacks are zero, with λ = 1, and stay unexcited.
    """

    coefficients: np.ndarray
    """(parity, Legendre polynomial, function)"""
    eigenvalues: np.ndarray
    """(parity, function)"""

    @classmethod
    def build(cls, polynomials: int, conditions: int, size: int) -> "Basis":
        """The polynomials whose first `conditions` derivatives (none, φ, or φ and φ′) vanish at the walls."""
        derivative = _derivative(polynomials)
        at_wall = np.sqrt(np.arange(polynomials) + 0.5)
        constraints = np.array([at_wall, at_wall @ derivative])[:conditions]
        coefficients, eigenvalues = np.zeros((2, polynomials, size)), np.ones((2, size))
        for parity in (0, 1):
            space = np.eye(polynomials)[:, parity::2]
            if conditions:
                rows = constraints @ space
                space = space @ scipy.linalg.null_space(rows / np.linalg.norm(rows, axis=1, keepdims=True))
            # The SVD of Dφ keeps the small eigenvalues accurate, which the eigenvalues of its square do not.
            _, singular, rotation = np.linalg.svd(derivative @ space, full_matrices=False)
            functions = space @ rotation[::-1].T
            coefficients[parity, :, : len(singular)] = functions
            eigenvalues[parity, : len(singular)] = singular[::-1] ** 2
        return cls(coefficients, eigenvalues)

    def at(self, y: np.ndarray, order: int = 0) -> np.ndarray:
        """The functions or a derivative of them at the points: (parity, point, function)."""
        polynomials = self.coefficients.shape[1]
        values = legendre.legvander(y, polynomials - 1) * np.sqrt(np.arange(polynomials) + 0.5)
        return values @ np.linalg.matrix_power(_derivative(polynomials), order) @ self.coefficients

    def curvature_outside(self) -> tuple[np.ndarray, "Basis"]:
        """C (parity, function, 2) and the two orthonormal χ in φ″ = −λφ + Cᵀχ, so that ∫φᵢ″φⱼ″ = Λ² + CᵀC.

        That is the part of φ″ outside a clamped basis. The χ have no eigenvalues.
        """
        derivative = _derivative(self.coefficients.shape[1])
        outside = derivative @ derivative @ self.coefficients + self.coefficients * self.eigenvalues[:, None]
        functions, singular, rotation = np.linalg.svd(outside, full_matrices=False)
        factors = (singular[:, :2, None] * rotation[:, :2]).transpose(0, 2, 1)
        return factors, Basis(functions[:, :, :2], np.full((2, 2), np.nan))
