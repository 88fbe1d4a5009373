"""The Navier-Stokes equations for v and ω = ∂u/∂z − ∂w/∂x, Fourier in x and z and Legendre-Galerkin in y.

With L = D² − k², and the fluxes G, S, F and R of `hpcxai_kernels.channel`:

    ∂(Lv)/∂t = ν L²v − DG + (D² + k²) S        ∂ω/∂t = ν Lω + F − DR
    ∂U/∂t = f + ν U″ − D⟨uv⟩                   ∂W/∂t = ν W″ − D⟨vw⟩
"""

import math
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import numpy as np
import threadpoolctl

from hpcxai.device import Array
from hpcxai.dns import graph
from hpcxai.dns.columns import Columns
from hpcxai.dns.modes import Modes
from hpcxai.dns.nonlinear import NonlinearTerm
from hpcxai.parallel.world import World
from hpcxai.progress import log

# Spalart, Moser and Rogers: γ and ζ weigh this stage's and the last stage's nonlinear term, β the new viscous one.
STAGES = ((8 / 15, 0.0, 37 / 160), (5 / 12, -17 / 60, 5 / 24), (3 / 4, -5 / 12, 1 / 6))

# A step this much shorter than the way left means that the velocity is running away.
MOST_STEPS = 1e7
# With fewer, handing work to a thread costs more than it saves.
POINTS_A_THREAD = 2**17


class BlowUp(ArithmeticError):
    """The velocity is no longer finite."""


@dataclass(frozen=True)
class Physics:
    viscosity: float
    pressure_gradient: float = 1.0
    """f = −dP/dx."""
    bulk_velocity: float | None = None
    """If given, f follows from holding it."""
    frame_speed: float = 0.0
    """The solver's frame moves downstream at this speed, which allows a longer step."""


class Solver:
    """`state` and `time` are all that a restart needs. Each rank holds a slab of the Fourier modes."""

    def __init__(self, modes: Modes, physics: Physics, world: World, dtype: type = np.float64) -> None:
        threads = min(world.device.threads, modes.nx * modes.ny * modes.nz // (world.size * POINTS_A_THREAD))
        world = replace(world, device=replace(world.device, threads=max(threads, 1)))
        self.modes, self.physics, self.world, self.dtype = modes, physics, world, dtype
        self.time, self.steps = 0.0, 0
        self.nonlinear = NonlinearTerm(modes, world, dtype, physics.frame_speed)
        self.columns = Columns(modes, world, self.nonlinear.exchange.by_mode, physics.bulk_velocity)
        self.state = self.columns.state
        slab = world.slab(len(modes))
        self.mine = slice(slab.start, slab.stop)
        self._stages = world.device.xp.zeros((len(STAGES), 6), dtype)
        self._blas = threadpoolctl.ThreadpoolController()
        self._graphs: list[graph.Task] = []
        # A graph cannot hold the exchanges between ranks.
        if world.device.is_gpu and world.size == 1:
            self._capture()

    @property
    def replays_graphs(self) -> bool:
        return bool(self._graphs)

    def on_device(self, array: np.ndarray) -> Array:
        return self.world.device.xp.asarray(np.ascontiguousarray(array, self.dtype))

    def one_blas_thread(self) -> AbstractContextManager:
        """BLAS's own threads would spin on the cores that the FFTs need next."""
        return self._blas.limit(limits=1)

    def advance_to(self, time: float, cfl: float) -> None:
        """Take equal steps of at most `cfl` over the advective frequency, and land on `time` exactly."""
        with self.one_blas_thread():
            while self.time < time:
                left = time - self.time
                needed = left * self._begin_step() / cfl
                if not needed < MOST_STEPS:
                    raise BlowUp
                steps = max(1, math.ceil(needed))
                self._finish_step(left / steps)
                if steps == 1:
                    self.time = time

    def step(self, dt: float) -> None:
        with self.one_blas_thread():
            self._begin_step()
            self._finish_step(dt)

    def advective_rate(self) -> float:
        """The largest advective frequency anywhere, or NaN after a blow-up."""
        with self.one_blas_thread():
            return self._begin_step()

    def wall_normal_rms(self) -> float:
        """The rms of v over the volume, by Parseval's theorem."""
        return math.sqrt(sum(self.world.gather(float((self.state[0] ** 2).sum()))))

    def _begin_step(self) -> float:
        """All that comes before the length of the step is known. Return the rate that limits it."""
        (self._graphs[0] if self._graphs else self._first_fluxes)()
        return self.nonlinear.rate()

    def _finish_step(self, dt: float) -> None:
        nu, f = self.physics.viscosity, self.physics.pressure_gradient
        stages = [[g * dt, z * dt, b * nu * dt, (g + z) * nu * dt, 1, (g + z) * f * dt] for g, z, b in STAGES]
        self._stages[...] = self.on_device(np.array(stages))
        (self._graphs[1] if self._graphs else self._three_stages)()
        self.time += dt
        self.steps += 1

    def _first_fluxes(self) -> None:
        self.columns.fill_profiles()
        self.nonlinear.evaluate(with_rate=True)

    def _three_stages(self) -> None:
        for index in range(len(STAGES)):
            if index:
                self.nonlinear.evaluate()
            self.columns.advance(self._stages[index], refill=index + 1 < len(STAGES))

    def _capture(self) -> None:
        """Keep graphs of the step if they repeat a trial step taken without them.

        They are recorded from another state and step than the trial's, so whatever they have frozen or left out
        shows. The run itself then takes every step in one way, and resumes exactly.
        """
        eigenvalues = np.stack([self.modes.clamped.eigenvalues, self.modes.pinned.eigenvalues])[..., None, None]
        k2 = (self.modes.wavenumbers**2).sum(axis=0)
        noise = np.random.default_rng(0).standard_normal(self.state.shape) / (eigenvalues + k2)
        noise[0, ..., 0] = 0  # v has no mean.
        start = self.on_device(noise)

        def trial() -> tuple[float, Array]:
            self.state[...] = start
            rate = self._begin_step()
            self._finish_step(1 / rate)
            return rate, self.state - start

        rate, change = trial()
        try:
            self.state.fill(0)
            self._stages[:, :4] /= 2
            self._graphs = graph.capture([self._first_fluxes, self._three_stages], self.columns)
            replayed_rate, replayed = trial()
            norm = self.world.device.xp.linalg.norm
            errors = [abs(replayed_rate / rate - 1)]
            errors += [float(norm((b - a).ravel()) / norm(a.ravel())) for a, b in zip(change, replayed, strict=True)]
            if not np.max(errors) < np.finfo(self.dtype).eps ** 0.5:
                raise RuntimeError(f"a replayed step differs from a plain one by {np.max(errors):.1e}")
        except Exception as error:  # Whatever torch, CuPy or the driver objects to, the plain step still works.
            log.warning(f"The DNS runs without CUDA graphs, which is slower on small grids: {error}")
            self._graphs = []
        self.state.fill(0)
        self.columns.forget()
        self.time, self.steps = 0.0, 0
