"""The modes and points of a dealiased channel."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hpcxai.dns.basis import Basis, lobatto
from hpcxai.grid import Grid


@dataclass(frozen=True)
class Modes:
    """The modes that nx × ny × nz points hold under the 3/2 rule, in a box lx × 2 × lz.

    Fourier modes are one flat list over half of the (kx, kz) plane, with the mean first.
    """

    nx: int
    ny: int
    nz: int
    lx: float
    lz: float

    @property
    def polynomials(self) -> int:
        return 2 * self.ny // 3

    @property
    def largest_x(self) -> int:
        return (self.nx - 1) // 3

    @property
    def largest_z(self) -> int:
        return (self.nz - 1) // 3

    @cached_property
    def numbers(self) -> np.ndarray:
        """The whole waves in x and in z of each mode: (2, mode)."""
        z = np.r_[0 : self.largest_z + 1, -self.largest_z : 0]
        x, z = np.meshgrid(np.arange(self.largest_x + 1), z)
        return np.stack([x, z])[:, (x > 0) | (z >= 0)]

    def __len__(self) -> int:
        return self.numbers.shape[1]

    @cached_property
    def wavenumbers(self) -> np.ndarray:
        """kx and kz: (2, mode)."""
        return self.numbers * (2 * np.pi / np.array([[self.lx], [self.lz]]))

    @cached_property
    def grid(self) -> Grid:
        return Grid.channel(lobatto(self.ny)[0], self.nx, self.nz, self.lx, self.lz)

    @property
    def pairs(self) -> int:
        """The number of pairs of planes at ±y. A centre plane pairs with itself."""
        return (self.ny + 1) // 2

    @cached_property
    def upper(self) -> tuple[np.ndarray, np.ndarray]:
        """Each pair's y ≥ 0, from the wall inward, and its weight in the integral over half the channel."""
        y, weights = (values[::-1][: self.pairs].copy() for values in lobatto(self.ny))
        weights[-1] /= 1 + self.ny % 2
        return y, weights

    @cached_property
    def clamped(self) -> Basis:
        """The basis of v."""
        return Basis.build(self.polynomials, conditions=2, size=(self.polynomials - 1) // 2)

    @cached_property
    def pinned(self) -> Basis:
        """The basis of ω and of the mean flow."""
        return Basis.build(self.polynomials, conditions=1, size=(self.polynomials - 1) // 2)

    @cached_property
    def free(self) -> Basis:
        """The basis of the pressure."""
        return Basis.build(self.polynomials, conditions=0, size=(self.polynomials + 1) // 2)
