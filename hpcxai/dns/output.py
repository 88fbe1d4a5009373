"""Velocity and pressure in physical space, in the frame of the walls."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from hpcxai.device import Array, to_host
from hpcxai.dns.columns import integrating_matrix
from hpcxai.dns.solver import Solver
from hpcxai.flow.operators import fft_module
from hpcxai.parallel.transpose import Transpose


class Output:
    """Each rank gets the planes of its pairs: `slabs()` gives them as runs of consecutive y."""

    def __init__(self, solver: Solver) -> None:
        self.solver = solver
        modes, y = solver.modes, solver.modes.upper[0]
        self._q = Transpose(solver.world, (2,), modes.pairs, len(modes), solver.dtype)
        self._q_values = solver.on_device(modes.free.at(y))
        self._q_tests = solver.on_device(integrating_matrix(modes, -modes.free.at(y)))
        self._q_slope_tests = solver.on_device(integrating_matrix(modes, -2 * modes.free.at(y, 1)))
        # [ψ ν v″] from wall to wall. An even ψ meets an odd v.
        wall = np.ones(1)
        curvature = 2 * solver.physics.viscosity * modes.clamped.at(wall, 2)[::-1]
        self._wall_terms = solver.on_device(modes.free.at(wall).transpose(0, 2, 1) @ curvature)
        self._eigenvalues = solver.on_device(modes.free.eigenvalues[:, :, None])
        # The plane at −y is the imaginary part, and that at +y the real.
        points = 2 * solver.nonlinear.ffts[0].places_of_points()
        self._points = [solver.world.device.xp.asarray(points + part) for part in (1, 0)]

    def slabs(self, dtype: type | None = None) -> list[tuple[int, np.ndarray]]:
        """[(first y index, (u, v, w, p) of shape (4, planes, nz, nx))], on the host, as `dtype` if given."""
        solver = self.solver
        modes, pairs, xp = solver.modes, solver.nonlinear.pairs, solver.world.device.xp
        sides = xp.empty((2, 4, len(pairs), modes.nz, modes.nx), solver.dtype)

        def keep_velocity(rows: slice, planes: Array) -> None:
            for side, points in zip(sides, self._points, strict=True):
                side[:3, rows] = planes.take(points, axis=2)

        with solver.one_blas_thread(), self._as_seen_from_the_walls():
            solver.columns.fill_profiles()
            solver.nonlinear.evaluate(watcher=keep_velocity)
            self._solve_pressure()
        if not pairs:
            return []
        sides[:, 0] += solver.physics.frame_speed
        q = self._q.by_plane[..., 0, :] + 1j * self._q.by_plane[..., 1, :]
        for side, sign in zip(sides, (-1, 1), strict=True):
            side[3] = self._pressure(q[0] + sign * q[1], side[1])
        lower, upper = to_host(sides.astype(dtype or solver.dtype, copy=False))
        upper = upper[:, : modes.ny // 2 - pairs.start][:, ::-1]  # without a centre plane
        return [(pairs.start, lower), (modes.ny - pairs.start - upper.shape[1], upper)]

    @contextmanager
    def _as_seen_from_the_walls(self) -> Iterator[None]:
        """Shift the state by the way that its frame has come, and put it back to the last bit."""
        solver = self.solver
        state, kept = solver.state, solver.state.copy()
        angle = solver.modes.wavenumbers[0, solver.mine] * (solver.physics.frame_speed * solver.time % solver.modes.lx)
        cos, sin = solver.on_device(np.cos(angle)), solver.on_device(np.sin(angle))
        try:
            state[..., 0, :] = cos * kept[..., 0, :] + sin * kept[..., 1, :]
            state[..., 1, :] = cos * kept[..., 1, :] - sin * kept[..., 0, :]
            yield
        finally:
            state[...] = kept

    def _solve_pressure(self) -> None:
        """q = p + vv solves Lq = G − 2DS, with Dq = ν v″ at the walls, and is constant in mode 0."""
        solver = self.solver
        fluxes, columns = solver.nonlinear.exchange.by_mode, len(solver.columns.k2)
        xp, k2 = solver.world.device.xp, solver.columns.k2
        for parity in (0, 1):
            g, s = fluxes[1 - parity, :2].reshape(2, solver.modes.pairs, columns)
            v = solver.state[0, 1 - parity].reshape(solver.state.shape[2], columns)
            load = self._wall_terms[parity] @ v + self._q_tests[parity] @ g + self._q_slope_tests[parity] @ s
            q = load / xp.where(k2 > 0, self._eigenvalues[parity] + k2, np.inf)
            self._q.by_mode[parity] = (self._q_values[parity] @ q).reshape(self._q.by_mode.shape[1:])
        self._q.to_planes()

    def _pressure(self, q: Array, v: Array) -> Array:
        """p = q − vv on planes, in the Fourier modes that q has."""
        modes, xp, fft = self.solver.modes, self.solver.world.device.xp, fft_module(v)
        x, z = xp.asarray(modes.numbers)
        spectrum = fft.rfft2(v * v, norm="forward")
        kept = q - spectrum[:, z, x]
        spectrum[...] = 0
        spectrum[:, z, x] = kept
        spectrum[:, modes.nz - modes.largest_z :, 0] = spectrum[:, modes.largest_z : 0 : -1, 0].conj()
        return fft.irfft2(spectrum, s=(modes.nz, modes.nx), norm="forward")
