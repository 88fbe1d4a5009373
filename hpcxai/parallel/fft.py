"""Planned, unnormalised complex FFTs of stacks of (z, x) planes whose high wavenumbers are zero.

FFTW's timed plans differ from run to run, and turbulence amplifies the rounding. Its estimated plans repeat, but
take up to twice as long wherever they need twiddle factors. So on the CPU a length is split into coprime factors
that FFTW has straight-line code for: by Good and Thomas, a transform of 96 points is one of 3 × 32 without
twiddles, and with the waves and the points in another order. Products of fields do not care about that order.
"""

import itertools
import math
from collections.abc import Callable
from functools import partial

import numpy as np

from hpcxai.device import Array, Device
from hpcxai.parallel.fftw import import_pyfftw
from hpcxai.parallel.memory import aligned_zeros

CODELETS = (*range(2, 17), 20, 25, 32, 64, 128)
"""The lengths that FFTW transforms in one vectorised pass."""

GAP = 40
"""Complex numbers left free after a large plane."""

Steps = list[Callable[[], object]]


def points_at_a_time(device: Device) -> int:
    """Of one field. They should stay in cache, but threads that make many short calls wait for Python's lock."""
    return 8192 if device.workers == 1 else 40000


def coprime_codelets(length: int) -> tuple[int, ...] | None:
    """The fewest and most even such factors of a length, in ascending order, if it has any."""
    divisors = [factor for factor in CODELETS if length % factor == 0]
    for count in (1, 2, 3):
        splits = [s for s in itertools.combinations(divisors, count) if math.prod(s) == math.lcm(*s) == length]
        if splits:
            return min(splits, key=max)
    return None


class Order:
    """Where a transform of this length, as one of shape `factors`, keeps each wave and each point."""

    def __init__(self, length: int, split: bool) -> None:
        factors = coprime_codelets(length) if split else None
        self.length, self.in_place, self.factors = length, bool(factors), factors or (length,)
        digits = np.indices(self.factors).reshape(len(self.factors), length)
        self.waves = np.argsort(length // np.array(self.factors) @ digits % length)
        self.points = np.ravel_multi_index([np.arange(length) % factor for factor in self.factors], self.factors)


class PlaneFFT:
    """`inverse()` takes the first fields from `source` to `physical`, and `forward()` from there to `spectra`.

    The three are real views, of shape (field, plane, 2 × place), and may share memory. To fill `source`, call
    `clear()` and then set the same waves as ever. Only those with |kx| ≤ `kx_max` are read, or valid in `spectra`.
    `fields` counts those of the inverse, those of the forward transform, and those that `physical` has room for.
    """

    def __init__(
        self, device: Device, fields: tuple[int, int, int], shape: tuple[int, int, int], kx_max: int, dtype: type
    ) -> None:
        planes, nz, nx = shape
        self._z, self._x = Order(nz, not device.is_gpu), Order(nx, not device.is_gpu)
        # On the CPU, rows of a multiple of 64 points collide in the cache, which slows the FFT across them.
        self._pitch = nx if device.is_gpu or nx % 64 else nx + 4
        self._fields, self._at_a_time = fields, points_at_a_time(device)
        self._clear: Steps = []
        self._inverse: Steps = []
        self._forward: Steps = []
        plan = self._plan_cufft if device.is_gpu else partial(self._plan_fftw, kx_max=kx_max)
        stacks = plan((planes, nz, self._pitch), np.result_type(dtype, np.complex64))
        self.source, self.physical, self.spectra = (s.view(dtype).reshape(len(s), planes, -1) for s in stacks)

    def places_of_waves(self, x: np.ndarray, z: np.ndarray) -> np.ndarray:
        """For the modes with these whole waves in x and z, of either sign."""
        return self._z.waves[z] * self._pitch + self._x.waves[x]

    def places_of_points(self) -> np.ndarray:
        """(z, x)"""
        return self._z.points[:, None] * self._pitch + self._x.points

    def clear(self) -> None:
        for step in self._clear:
            step()

    def inverse(self) -> None:
        for step in self._inverse:
            step()

    def forward(self) -> None:
        for step in self._forward:
            step()

    def _plan_fftw(self, shape: tuple[int, int, int], dtype: np.dtype, kx_max: int) -> tuple[Array, Array, Array]:
        pyfftw = import_pyfftw()
        inward, outward, room = self._fields
        # A large plane goes through all its passes alone, while it is in cache. A gap after it keeps the same wave of
        # different fields from colliding there.
        size = math.prod(shape)
        alone = shape[0] == 1 and size > self._at_a_time
        new = partial(aligned_zeros, Device(), (room, size + GAP * alone), dtype)
        # Lengths that do not split are faster out of place.
        spectra = new()
        between = spectra if self._z.in_place else new()
        physical = between if self._x.in_place else new()
        used = [spectra] if between is spectra else [spectra, between]
        self._clear = [partial(stack[:inward].view(np.uint8).fill, 0) for stack in used]
        bands = self._bands(kx_max, 32 // dtype.itemsize)

        def passes(fields: slice) -> list[tuple[np.ndarray, np.ndarray, tuple[int, ...]]]:
            """From the spectra towards physical space: both sides of each pass, and its axes."""
            x, z = self._x, self._z
            views = [stack[fields, :size].reshape(-1, self._pitch) for stack in (spectra, between, physical)]
            columns = [view.reshape(-1, *z.factors, self._pitch) for view in views[:2]]
            rows = [view[:, : x.length].reshape(-1, *x.factors) for view in views[1:]]
            axes = tuple(range(1, 1 + len(z.factors)))
            found = [(columns[0][..., band], columns[1][..., band], axes) for band in bands]
            found += [(rows[0], rows[1], (axis,)) for axis in range(1, len(x.factors))]
            # Given padded rows whole, FFTW vectorises over the few runs of one row instead of over the rows.
            runs = np.ndindex(x.factors[:-1]) if self._pitch > x.length else [(...,)]
            return found + [(rows[0][:, *run, :], rows[1][:, *run, :], (-1,)) for run in runs]

        plan = partial(pyfftw.FFTW, flags=("FFTW_ESTIMATE",), threads=1)

        def batches(count: int) -> list[slice]:
            return [slice(i, i + 1) for i in range(count)] if alone else [slice(count)]

        for fields in batches(inward):
            self._inverse += [plan(a, b, axes, "FFTW_BACKWARD").execute for a, b, axes in passes(fields)]
        for fields in batches(outward):
            self._forward += [plan(b, a, axes, "FFTW_FORWARD").execute for a, b, axes in passes(fields)[::-1]]
        return spectra, physical, spectra

    def _bands(self, kx_max: int, group: int) -> list[slice]:
        """The runs of columns that hold the waves. They are whole groups, which keeps FFTW's vectors aligned."""
        groups = np.unique(self._x.waves[np.arange(-kx_max, kx_max + 1)] // group)
        runs = np.split(groups, np.flatnonzero(np.diff(groups) > 1) + 1)
        return [slice(group * run[0], group * (run[-1] + 1)) for run in runs]

    def _plan_cufft(self, shape: tuple[int, int, int], dtype: np.dtype) -> tuple[Array, Array, Array]:
        import cupy
        from cupy.cuda import cufft
        from cupyx.scipy.fft import get_fft_plan

        inward, outward, room = self._fields
        # The inverse leaves its source as it is, so the zeros there need no clearing.
        source, physical = cupy.zeros((inward, *shape), dtype), cupy.zeros((room, *shape), dtype)

        def step(first: Array, second: Array, direction: int) -> Callable[[], object]:
            first, second = (stack.reshape(-1, *shape[1:]) for stack in (first, second))
            return partial(get_fft_plan(first, axes=(1, 2), value_type="C2C").fft, first, second, direction)

        self._inverse = [step(source, physical[:inward], cufft.CUFFT_INVERSE)]
        self._forward = [step(physical[:outward], physical[:outward], cufft.CUFFT_FORWARD)]
        return source, physical, physical
