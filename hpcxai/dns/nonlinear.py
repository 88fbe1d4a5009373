"""The nonlinear term: from profiles in y of each mode, through physical space, to fluxes."""

import math
from collections.abc import Callable

import numpy as np

from hpcxai.device import Array
from hpcxai.dns.modes import Modes
from hpcxai.parallel.fft import PlaneFFT, points_at_a_time
from hpcxai.parallel.transpose import Transpose
from hpcxai.parallel.world import World
from hpcxai_kernels import channel

Watcher = Callable[[slice, Array], None]
"""Is shown some of this rank's pairs, and their planes of u − frame speed, v and w."""


class NonlinearTerm:
    """Put profiles into `exchange.by_mode`, call `evaluate`, and find fluxes there.

    The fluxes are those of `hpcxai_kernels.channel`, times `4 nx nz`. Advection is by the velocity relative
    to a frame that moves downstream at `frame_speed`.
    """

    def __init__(self, modes: Modes, world: World, dtype: type, frame_speed: float) -> None:
        self.modes, self.world, self.device = modes, world, world.device
        self.exchange = Transpose(world, (2, 4), modes.pairs, len(modes), dtype, outward=(2, 3))
        self.pairs = world.slab(modes.pairs)
        self._frame_speed = dtype(frame_speed)

        # Chunks of nearly equal size, and as many for each thread.
        mine, threads = max(1, len(self.pairs)), self.device.workers
        most = mine if self.device.is_gpu else max(1, points_at_a_time(self.device) // (modes.nx * modes.nz))
        self._chunk = math.ceil(mine / (threads * math.ceil(mine / (most * threads))))
        self._starts = range(0, len(self.pairs), self._chunk)
        shape, workers = (self._chunk, modes.nz, modes.nx), max(1, min(threads, len(self._starts)))
        # Each thread's: three velocities, then five products and the rate.
        self.ffts = [PlaneFFT(self.device, (3, 5, 6), shape, modes.largest_x, dtype) for _ in range(workers)]
        self._rates: list[list[float]] = []

        xp, k = self.device.xp, modes.wavenumbers
        k2 = (k**2).sum(axis=0)
        self._waves = xp.asarray(np.concatenate([k, k / np.where(k2 > 0, k2, 1)]), dtype)
        places = [self.ffts[0].places_of_waves(*numbers) for numbers in (modes.numbers, -modes.numbers)]
        self._slots = xp.asarray(2 * np.array(places, np.uint32))
        self._largest = xp.asarray(self._largest_wavenumbers()[self.pairs.start : self.pairs.stop], dtype)

    def evaluate(self, with_rate: bool = False, watcher: Watcher | None = None) -> None:
        """On one GPU this only queues work, and never waits for it."""
        self.exchange.to_planes()
        self._rates = self.device.map(lambda worker: self._work(worker, with_rate, watcher), range(len(self.ffts)))
        self.exchange.to_modes()

    def rate(self) -> float:
        """The largest advective frequency anywhere (NaN on blow-up), just after an evaluation `with_rate`."""
        mine = [rate for rates in self._rates for rate in rates] + [float(f.physical[5].max()) for f in self.ffts]
        return float(np.max(self.world.gather(float(np.max(mine)))))

    def _work(self, worker: int, with_rate: bool, watcher: Watcher | None) -> list[float]:
        """Return the rates of all chunks but the last, whose own stay in the planes."""
        fft, launch, exchange = self.ffts[worker], self.device.launch, self.exchange.by_plane
        tables = self._waves, self._slots
        modes, points = len(self.modes), fft.physical.shape[2]
        starts, rates = self._starts[worker :: len(self.ffts)], []
        for first in starts:
            rows = range(min(self._chunk, len(self.pairs) - first))
            fft.clear()
            launch(channel.pack_velocity, rows, modes, exchange, *tables, self._frame_speed, first, fft.source)
            fft.inverse()
            if watcher:
                watcher(slice(first, first + len(rows)), fft.physical[:3, : len(rows)])
            launch(channel.multiply, rows, points, fft.physical, self._largest, first, int(with_rate))
            if with_rate and first != starts[-1]:
                rates.append(float(fft.physical[5].max()))
            if len(rows) < self._chunk:  # Spare planes would grow with every transform, until they overflow.
                fft.physical[3:5, len(rows) :] = 0
            fft.forward()
            launch(channel.unpack_fluxes, rows, modes, fft.spectra, *tables, first, exchange)
        return rates

    def _largest_wavenumbers(self) -> np.ndarray:
        """(pair, [kx, ky, kz]). Legendre polynomials of degree N have ky ≈ N/√(1 − y²)."""
        count = self.modes.polynomials
        ky = count / np.sqrt(1 - self.modes.upper[0] ** 2 + (np.pi / count) ** 2)
        kx, kz = self.modes.wavenumbers.max(axis=1)
        return np.stack(np.broadcast_arrays(kx, ky, kz), axis=1)
