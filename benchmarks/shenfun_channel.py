"""Channel-flow DNS built on shenfun: the one-core fp64 baseline that our step is timed against.

Velocity-vorticity form of Kim, Moin and Moser on [0, 2 pi] x [-1, 1] x [0, pi], Chebyshev-Galerkin in y,
3/2 dealiasing in all directions, and the IMEX Runge-Kutta scheme of Spalart, Moser and Rogers.
Run it with a Python that has shenfun (conda-forge) and with OMP_NUM_THREADS=1.
"""

import argparse
import json
import math
import statistics
import time
import warnings
from collections.abc import Sequence

import numba
import numpy as np
import shenfun as sf
from scipy.fft import next_fast_len
from shenfun.chebyshev.la import Biharmonic, Helmholtz

sf.config["optimization"]["mode"] = "numba"  # Its solvers are faster than the Cython ones.
warnings.filterwarnings("ignore", "Input has data type int64", FutureWarning)  # Raised inside shenfun.

# Weights of the old and the new viscous term, then of the current and the previous nonlinear term.
STAGES = (
    (29 / 96, 37 / 160, 8 / 15, 0.0),
    (-3 / 40, 5 / 24, 5 / 12, -17 / 60),
    (1 / 6, 1 / 6, 3 / 4, -5 / 12),
)
MEAN = np.s_[0, :, 0]
EXACT_GROWTH_RATE = 0.0022349756


def matrix(test: sf.TensorProductSpace, trial: sf.TensorProductSpace, order: int = 0) -> sf.SpectralMatrix:
    """Wall-normal Galerkin matrix of the derivative of the given order."""
    return sf.inner_product((test.bases[1], 0), (trial.bases[1], order))


def dense(m: sf.SparseMatrix, rows: int) -> np.ndarray:
    """The matrix as an array, with zero rows appended where shenfun keeps boundary values."""
    a = m.diags().toarray()
    return np.pad(a, ((0, rows - len(a)), (0, 0)))


def apply(a: np.ndarray, f: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Multiply along y by a real matrix. BLAS beats shenfun's strided matvecs at these sizes."""
    np.matmul(a, f.view(float), out=out.view(float))
    return out


@numba.vectorize(["c16(c16, c16, c16, c16, c16)"])
def combine(base: complex, a: complex, f: complex, b: complex, g: complex) -> complex:
    """base + a f + b g in one pass, because NumPy's temporaries cost a tenth of the step."""
    return base + a * f + b * g


class Channel:
    """State `v` (wall-normal velocity) and `g` (wall-normal vorticity), starting from laminar flow.

    The mean mode of `g` is free and obeys the same Helmholtz equation as the mean flow, so it holds U + iW.
    """

    def __init__(self, modes: Sequence[int], nu: float, dt: float) -> None:
        nx, ny, nz = modes
        self.dt, self.force = dt, 2 * nu
        x, z = sf.FunctionSpace(nx, "F", dtype="D"), sf.FunctionSpace(nz, "F", dtype="d", domain=(0, np.pi))
        nv = ny - ny % 2  # shenfun's biharmonic solver returns inf for an odd number of modes.
        plain, self.g_space, self.v_space = (
            sf.TensorProductSpace(sf.comm, (x, sf.FunctionSpace(n, "C", bc=bc), z), axes=(1, 0, 2))
            for n, bc in ((ny, None), (ny, (0, 0)), (nv, (0, 0, 0, 0)))
        )
        # A plain 3/2 gives 97 points for 65 modes, a prime that makes the DCT three times slower than 100.
        # nextafter keeps the product from rounding down to one point fewer.
        factor = math.nextafter(next_fast_len(math.ceil(1.5 * ny), real=True) / ny, math.inf)
        self.padded = plain.get_dealiased((1.5, factor, 1.5))

        kx, _, kz = (np.asarray(k, dtype=float) for k in plain.local_wavenumbers(scaled=True))
        k2 = kx**2 + kz**2
        self.ikx, self.ikz, self.k2 = 1j * kx, 1j * kz, k2 + 0j
        self.ikx_k2, self.ikz_k2 = (1j * k / np.where(k2 == 0, 1, k2) for k in (kx, kz))

        gs, vs = self.g_space, self.v_space
        self.ddy = dense(matrix(plain, plain, 1), ny) / plain.bases[1].l2_norm_sq()[:, None]
        self.g_test, self.v_test = dense(matrix(gs, plain), ny), dense(matrix(vs, plain), nv)
        self.g_expand = dense(gs.bases[1].stencil_matrix(), ny).T
        self.v_expand = np.pad(dense(vs.bases[1].stencil_matrix(), nv).T, ((0, ny - nv), (0, 0)))
        g_matrices, v_matrices = [matrix(gs, gs, n) for n in (2, 0)], [matrix(vs, vs, n) for n in (4, 2, 0)]
        self.solvers = [
            (
                Helmholtz(*g_matrices, -c, 1 + c * k2),
                Biharmonic(*v_matrices, -c, 1 + 2 * c * k2, -k2 - c * k2**2),
            )
            for c in (stage[1] * nu * dt for stage in STAGES)
        ]

        shape = plain.shape(True)
        self.g, self.g_rhs, self.g_new, self.g_cheb, self.v_cheb, self.dv = np.zeros((6, *shape), complex)
        self.v, self.v_rhs, self.v_new = np.zeros((3, *vs.shape(True)), complex)
        self.h, self.h_old, self.work = np.zeros((3, 2, *shape), complex)
        self.stress = np.zeros((5, *shape), complex)
        self.velocity = np.zeros((3, *self.padded.shape(False)))
        self.g[0, 0, 0] = 0.5  # The first Dirichlet basis function is 2 (1 - y^2).

    def perturb(self, amplitude: float) -> None:
        """Add smooth waves, two-dimensional and oblique, that satisfy the wall conditions."""
        x, y, z = self.v_space.local_mesh(True)
        v = (1 - y**2) ** 2 * (np.cos(x) + y * np.sin(x + 2 * z) + np.cos(2 * z))
        self.v += amplitude * self.v_space.forward(v)
        x, y, z = self.g_space.local_mesh(True)
        g = (1 - y**2) * (np.sin(2 * x - 2 * z) + y * np.cos(x + 2 * z))
        self.g += amplitude * self.g_space.forward(g)

    def update_velocity(self) -> None:
        """Rebuild u, v and w on the padded grid from the state."""
        g = apply(self.g_expand, self.g, self.g_cheb)
        v = apply(self.v_expand, self.v, self.v_cheb)
        dv = apply(self.ddy, v, self.dv)
        u, w = self.work
        combine(0, self.ikx_k2, dv, -self.ikz_k2, g, out=u)
        combine(0, self.ikz_k2, dv, self.ikx_k2, g, out=w)
        u[MEAN], w[MEAN] = g[MEAN].real, g[MEAN].imag
        for f, out in zip((u, v, w), self.velocity, strict=True):
            self.padded.backward(f, out)

    def update_nonlinear(self) -> None:
        """Put the explicit terms of the equations for g and for the Laplacian of v into `h`."""
        # Divergence form with vv absorbed in the pressure: 3 + 5 transforms, against 6 + 3 for u x omega.
        u, v, w = self.velocity
        uv, uw, vw, uu, ww = self.stress
        product = self.padded.forward.input_array
        for a, b, out in ((u, v, uv), (u, w, uw), (v, w, vw)):
            np.multiply(a, b, out=product)
            self.padded.forward(output_array=out)
        np.square(self.velocity, out=self.velocity)
        for a, out in ((u, uu), (w, ww)):
            np.subtract(a, v, out=product)
            self.padded.forward(output_array=out)

        ikx, ikz, (hg, hv), (first, second) = self.ikx, self.ikz, self.h, self.work
        xx, xz, zz = ikx * ikx, ikx * ikz, ikz * ikz
        curl = combine(0, ikx, vw, -ikz, uv, out=first)
        curl[MEAN] = -uv[MEAN] - 1j * vw[MEAN]
        combine(apply(self.ddy, curl, hg), xz, np.subtract(ww, uu, out=second), xx - zz, uw, out=hg)
        hg[0, 0, 0] += self.force
        div = combine(0, ikx, uv, ikz, vw, out=first)
        flux = combine(apply(self.ddy, div, second), xx, uu, zz, ww, out=second)
        flux += np.multiply(2 * xz, uw, out=uw)
        apply(self.ddy, flux, hv)
        hv += np.multiply(self.k2, div, out=div)
        self.h[:, len(ikx) // 2] = self.h[..., -1] = 0  # Nyquist modes have no well-defined derivative.

    def step(self) -> None:
        """Advance the state by one time step of three stages."""
        for (alpha, beta, gamma, zeta), (helmholtz, biharmonic) in zip(STAGES, self.solvers, strict=True):
            self.update_velocity()
            self.update_nonlinear()
            laplacian = apply(self.ddy, self.dv, self.work[0])
            laplacian -= np.multiply(self.k2, self.v_cheb, out=self.v_cheb)
            # Solving for new + ratio * old takes the explicit viscous term off the right-hand side.
            ratio = alpha / beta
            for f, h, old in zip((self.g_cheb, laplacian), self.h, self.h_old, strict=True):
                f *= 1 + ratio
                combine(f, gamma * self.dt, h, zeta * self.dt, old, out=f)
            self.g *= -ratio
            self.g += helmholtz(apply(self.g_test, self.g_cheb, self.g_rhs), self.g_new)
            self.v *= -ratio
            self.v += biharmonic(apply(self.v_test, laplacian, self.v_rhs), self.v_new)
            self.h, self.h_old = self.h_old, self.h


def benchmark(modes: Sequence[int], steps: int) -> dict[str, object]:
    """Median seconds a step, after two warm-up steps."""
    flow = Channel(modes, nu=1 / 3000, dt=1e-3)
    flow.perturb(0.05)
    seconds = []
    for _ in range(2 + steps):
        start = time.perf_counter()
        flow.step()
        seconds.append(time.perf_counter() - start)
    if not np.isfinite(flow.v).all():
        raise FloatingPointError("the flow blew up, so the timing is void")
    points = [int(n) for n in flow.padded.shape(False)]
    return {"seconds": statistics.median(seconds[2:]), "points": points, "version": sf.__version__}


def verify() -> dict[str, object]:
    """Growth rate of the Orr-Sommerfeld mode at alpha = 1, Re = 7500, once the others have decayed."""
    flow = Channel((4, 65, 4), nu=1 / 7500, dt=0.08)
    flow.perturb(1e-8)
    amplitudes = []
    for span in (400, 40):
        for _ in range(round(span / flow.dt)):
            flow.step()
        amplitudes.append(np.linalg.norm(flow.v[1, :, 0]))
    return {"growth_rate": math.log(amplitudes[1] / amplitudes[0]) / span, "exact": EXACT_GROWTH_RATE}


def main() -> None:
    """Print the timing or the verification as one line of JSON."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--modes", type=int, nargs=3, default=(64, 65, 64), metavar=("NX", "NY", "NZ"))
    parser.add_argument("--steps", type=int, default=10, help="number of timed steps")
    parser.add_argument("--verify", action="store_true", help="measure the Orr-Sommerfeld growth rate")
    args = parser.parse_args()
    if args.steps < 1 or min(args.modes) < 8 or args.modes[0] % 2 or args.modes[2] % 2:
        parser.error("need at least 1 step, at least 8 modes a direction, and even NX and NZ")
    if sf.comm.Get_size() > 1:
        parser.error("this baseline runs on one MPI rank")
    print(json.dumps(verify() if args.verify else benchmark(args.modes, args.steps)))


if __name__ == "__main__":
    main()
