"""The work in y, mode by mode: from fluxes, through one stage of the time scheme, to the next profiles."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hpcxai.device import Array
from hpcxai.dns.modes import Modes
from hpcxai.parallel.memory import aligned_zeros
from hpcxai.parallel.world import World
from hpcxai_kernels import channel

# On the CPU, this many columns go through a whole stage while they are in cache. A power of two would collide there.
COLUMNS_IN_CACHE = 1016

Product = tuple[Array, Array, Array]
"""A matrix, the rows that it multiplies, and where the result goes."""


def integrating_matrix(modes: Modes, *functions: np.ndarray) -> np.ndarray:
    """The matrices, by parity, that integrate consecutive fluxes against these functions, and add the results."""
    weights = modes.upper[1][:, None] / (2 * modes.nx * modes.nz)
    return np.concatenate([f * weights for f in functions], axis=1).transpose(0, 2, 1)


@dataclass(frozen=True)
class _Block:
    first: np.uint32
    k2: Array
    moments: Array
    before: Array
    tests: list[Product]
    values: list[Product]


class Columns:
    """This rank's `state`, whose profiles and fluxes pass through `exchange`. `hpcxai_kernels.channel` has the shapes.

    If there is a `bulk_velocity`, the pressure gradient is the one that holds it.
    """

    def __init__(self, modes: Modes, world: World, exchange: Array, bulk_velocity: float | None) -> None:
        self.device, self._has_mean = world.device, world.is_root
        xp, dtype, slab = self.device.xp, exchange.dtype, world.slab(len(modes))
        self.multiply: Callable[[Array, Array, Array], object] = lambda a, b, out: xp.matmul(a, b, out=out)

        def on_device(array: np.ndarray) -> Array:
            return xp.asarray(np.ascontiguousarray(array, dtype))

        phi, psi, (y, weights) = modes.clamped, modes.pinned, modes.upper
        outside, chi = phi.curvature_outside()
        size, count = psi.eigenvalues.shape[1], 2 * len(slab)
        self.state = aligned_zeros(self.device, (2, 2, size, 2, len(slab)), dtype)
        self.k2 = on_device(np.tile((modes.wavenumbers[:, slab.start : slab.stop] ** 2).sum(axis=0), 2))
        self._state = self.state.reshape(2, 2, size, count)
        self._before = aligned_zeros(self.device, (self.state.size,), dtype)
        self._factors = on_device(np.dstack([phi.eigenvalues, outside, psi.eigenvalues]))
        self._integrals = on_device(2 * weights @ psi.at(y)[0])
        self._flow_rate = int(bulk_velocity is not None), dtype.type(2 * (bulk_velocity or 0))

        # Each matrix, with the fields of the exchange that it reads or writes.
        tests = [
            (on_device(integrating_matrix(modes, -phi.at(y, 1))), slice(0, 1)),
            (on_device(integrating_matrix(modes, -np.dstack([phi.at(y), chi.at(y)]))), slice(1, 2)),
            (on_device(integrating_matrix(modes, psi.at(y), psi.at(y, 1))), slice(2, 4)),
        ]
        values = [
            (on_device(np.concatenate([phi.at(y), phi.at(y, 1)], axis=1)), slice(0, 2)),
            (on_device(psi.at(y)), slice(2, 3)),
        ]

        def block(columns: slice, scratch: Array) -> _Block:
            def rows(parity: int, fields: slice) -> Array:
                return exchange[parity, fields].reshape(-1, count)[:, columns]

            k2 = self.k2[columns]
            moments = scratch[: 6 * (size + 2) * len(k2)].reshape(3, 2, size + 2, len(k2))
            return _Block(
                np.uint32(columns.start),  # Unsigned, or Numba checks each index for wrapping, and cannot vectorise.
                k2,
                moments,
                self._before[4 * size * columns.start :][: 4 * size * len(k2)].reshape(2, 2, size, len(k2)),
                [
                    (matrix[p], rows(p, fields), moments[part, p, : matrix.shape[1]])
                    for p in (0, 1)
                    for part, (matrix, fields) in enumerate(tests)
                ],
                [
                    (matrix[p], self._state[part, p, :, columns], rows(p, fields))
                    for p in (0, 1)
                    for part, (matrix, fields) in enumerate(values)
                ],
            )

        # The blocks do not depend on the number of threads, so neither does the rounding.
        width = max(1, count if self.device.is_gpu else min(count, COLUMNS_IN_CACHE))
        starts, self._shares = range(0, count, width), []
        for worker in range(min(self.device.workers, len(starts))):
            scratch = aligned_zeros(self.device, (6 * (size + 2) * width,), dtype)
            self._shares.append([block(slice(s, s + width), scratch) for s in starts[worker :: self.device.workers]])

    def fill_profiles(self) -> None:
        """Evaluate v, ∂v/∂y and ω at the points in y."""
        self._for_each_block(lambda block: self._apply(block.values))

    def advance(self, stage: Array, refill: bool) -> None:
        """Add one stage's increment to the state. With `refill`, its profiles then replace the fluxes."""
        launch, state, factors = self.device.launch, self._state, self._factors

        def advance(block: _Block) -> None:
            self._apply(block.tests)
            here, rows, width = (state, block.first, block.moments), range(2 * state.shape[2]), len(block.k2)
            for formula in (channel.advance_vorticity, channel.advance_velocity):
                launch(formula, rows, width, *here, block.before, factors, block.k2, stage)
            launch(channel.weigh_correction, range(2), width, block.moments, factors, stage)
            launch(channel.correct_velocity, rows, width, *here, factors)
            if self._has_mean and not block.first:
                launch(channel.drive_mean, range(1), 1, state, factors, self._integrals, stage, *self._flow_rate)
            if refill:
                self._apply(block.values)

        self._for_each_block(advance)

    def forget(self) -> None:
        """Drop the last stage's nonlinear term. A new step gives it no weight, but zero times NaN is NaN."""
        self._before.fill(0)

    def _apply(self, products: list[Product]) -> None:
        for product in products:
            self.multiply(*product)

    def _for_each_block(self, task: Callable[[_Block], object]) -> None:
        self.device.map(lambda share: [task(block) for block in share], self._shares)
