"""A convolution on the CPU by Winograd's F(4 × 4, 3 × 3): 36 products for a tile of z and x, where a sum takes 144.

    tile = Aᵀ [Σ (G kernel Gᵀ) ⊙ (Bᵀ window B)] A,    summed over the channels and the kernel's taps in y

Fields are contiguous float32 (batch, y, z, x, channel), with a multiple of 8 channels. The work is a list of pencils,
each one tile wide and some planes high, which stay in cache from the first transform to the last.
"""

import math
from functools import partial
from typing import Any

import numba
import numpy as np

from hpcxai_kernels.simd import load, prefetch, store, zeros

# Interpolation at 0, ±a, ±b and infinity. With ab = 1, the relative error in float32 is about 1e-6.
A, B = 0.5**0.5, 2**0.5
G = np.array([[1, 0, 0], *(np.array([1, p, p * p]) / (2 * p**4 - 2) for p in (A, -A, B, -B)), [0, 0, 1]])
LANES = 8
BLOCK = 6
"""The rows of a product that are held in registers at once."""
TALLEST = 11 * BLOCK

_inlined = numba.njit(forceinline=True, error_model="numpy", _nrt=False)  # type: ignore[call-overload]
_compiled = numba.njit(cache=True, nogil=True, error_model="numpy", _nrt=False)  # type: ignore[call-overload]


@_inlined
def _spread(is_input: bool, d0: Any, d1: Any, d2: Any, d3: Any, d4: Any, d5: Any) -> Any:
    """Bᵀ of six inputs, or A of the gradients of the four outputs in their middle."""
    if is_input:
        first, last = d0 + d4 - (A * A + B * B) * d2, d1 + d5 - (A * A + B * B) * d3
        even_a, odd_a, even_b, odd_b = d4 - B * B * d2, d3 - B * B * d1, d4 - A * A * d2, d3 - A * A * d1
    else:
        first, last = d1, d4
        even_a, odd_a, even_b, odd_b = d1 + A * A * d3, d2 + A * A * d4, d1 + B * B * d3, d2 + B * B * d4
    return first, even_a + A * odd_a, even_a - A * odd_a, even_b + B * odd_b, even_b - B * odd_b, last


@_inlined
def _gather(m0: Any, m1: Any, m2: Any, m3: Any, m4: Any, m5: Any) -> Any:
    """Aᵀ of six products."""
    sum_a, difference_a, sum_b, difference_b = m1 + m2, m1 - m2, m3 + m4, m3 - m4
    return (
        m0 + sum_a + sum_b,
        A * difference_a + B * difference_b,
        A * A * sum_a + B * B * sum_b,
        m5 + A * A * A * difference_a + B * B * B * difference_b,
    )


@_inlined
def _load_six(array: Any, start: int, step: int, like: Any) -> Any:
    return (
        load(array, start, like),
        load(array, start + step, like),
        load(array, start + 2 * step, like),
        load(array, start + 3 * step, like),
        load(array, start + 4 * step, like),
        load(array, start + 5 * step, like),
    )


@_inlined
def _store_six(array: Any, start: int, step: int, vectors: Any) -> None:
    store(array, start, vectors[0])
    store(array, start + step, vectors[1])
    store(array, start + 2 * step, vectors[2])
    store(array, start + 3 * step, vectors[3])
    store(array, start + 4 * step, vectors[4])
    store(array, start + 5 * step, vectors[5])


@_inlined
def _look_ahead(field: Any, at: int) -> None:
    """A pencil strides from plane to plane, which no processor foresees."""
    prefetch(field, at + 2 * field.shape[2] * field.shape[3] * field.shape[4])


@_inlined
def _cell(field: Any, line: int, x: int) -> Any:
    nothing, at = zeros(8), line + x * field.shape[4]
    _look_ahead(field, at)
    return load(field, at, nothing) if x >= 0 else nothing


@_compiled
def _transform(is_input: bool, field: Any, batch: int, planes: Any, zs: Any, xs: Any, half: Any, pencil: Any) -> None:
    """Fill pencil[36, (plane, channel)]. `zs` and `xs` are the window's cells, and −1 where the field is zero."""
    _, height, depth, width, channels = field.shape
    step, nothing = pencil.shape[1], zeros(8)
    for y in range(planes[0], planes[1]):
        for channel in range(0, channels, LANES):
            for i in range(6):
                line = ((batch * height + y) * depth + zs[i]) * width * channels + channel
                if 0 <= y < height and zs[i] >= 0:
                    left = _cell(field, line, xs[0]), _cell(field, line, xs[1]), _cell(field, line, xs[2])
                    right = _cell(field, line, xs[3]), _cell(field, line, xs[4]), _cell(field, line, xs[5])
                    _store_six(half, 6 * i * LANES, LANES, _spread(is_input, *(left + right)))
                else:
                    _store_six(half, 6 * i * LANES, LANES, (nothing, nothing, nothing, nothing, nothing, nothing))
            for j in range(6):
                column = _spread(is_input, *_load_six(half, j * LANES, 6 * LANES, nothing))
                _store_six(pencil, j * step + (y - planes[0]) * channels + channel, 6 * step, column)


@_compiled
def _restore(pencil: Any, bias: Any, batch: int, planes: Any, z: int, x: int, half: Any, field: Any) -> None:
    """Write the tiles that start at z and x, as far as the field goes."""
    _, height, depth, width, channels = field.shape
    step, nothing = pencil.shape[1], zeros(8)
    for y in range(planes[0], planes[1]):
        for channel in range(0, channels, LANES):
            for j in range(6):
                start = j * step + (y - planes[0]) * channels + channel
                column = _gather(*_load_six(pencil, start, 6 * step, nothing))
                _store_six(half, j * LANES, 6 * LANES, (*column, nothing, nothing))
            for i in range(min(4, depth - z)):
                row = _gather(*_load_six(half, 6 * i * LANES, LANES, nothing))
                start = (((batch * height + y) * depth + z + i) * width + x) * channels + channel
                for j in range(4):
                    if x + j < width:
                        _look_ahead(field, start + j * channels)
                        store(field, start + j * channels, row[j] + load(bias, channel, nothing))


@_inlined
def _product(left: Any, strides: Any, right: Any, total: Any, sizes: Any, adds: bool, like: Any, lanes: int) -> None:
    """total[row, column] (+)= Σ left[row × strides[1] + term × strides[0]] right[term, column].

    The other strides are 2 to 5 times the row's. If LLVM knew that, it would find each address from the last, slowly.
    """
    (rows, terms, columns), (along, down, down2, down3, down4, down5) = sizes, strides
    for column in range(0, columns, lanes):
        for row in range(0, rows, BLOCK):
            t0 = t1 = t2 = t3 = t4 = t5 = like
            if adds:
                t0, t1, t2, t3, t4, t5 = _load_six(total, row * columns + column, columns, like)
            for term in range(terms):
                factor, at = load(right, term * columns + column, like), row * down + term * along
                t0 = t0 + left[np.uintp(at)] * factor
                t1 = t1 + left[np.uintp(at + down)] * factor
                t2 = t2 + left[np.uintp(at + down2)] * factor
                t3 = t3 + left[np.uintp(at + down3)] * factor
                t4 = t4 + left[np.uintp(at + down4)] * factor
                t5 = t5 + left[np.uintp(at + down5)] * factor
            _store_six(total, row * columns + column, columns, (t0, t1, t2, t3, t4, t5))


@_compiled
def _products(left: Any, strides: Any, right: Any, total: Any, sizes: Any, adds: bool) -> None:
    for k in range(36):
        if sizes[2] % 16:
            _product(left[k], strides, right[k], total[k], sizes, adds, zeros(8), 8)
        else:
            _product(left[k], strides, right[k], total[k], sizes, adds, zeros(16), 16)


@_compiled
def _work(part: int, x: Any, y: Any, kernels: Any, bias: Any, room: Any, cells: Any, sizes: Any) -> None:
    """One part of the pencils: y = kernels ∗ x + bias, or with no bias, kernels[part] += their gradient, given y's."""
    (batches, height, depth, width, inputs), outputs = x.shape, y.shape[4]
    taps, tall, strides, is_forward = sizes[0], sizes[1], sizes[2:], len(bias) > 0
    given, made, half = room[part, 0], room[part, 1], room[part, 2]
    along_x, along_z, along_y = (width + 3) // 4, (depth + 3) // 4, (height + tall - 1) // tall
    count = batches * along_y * along_z * along_x
    for pencil in range(count * part // len(room), count * (part + 1) // len(room)):
        rest, at_x = pencil // along_x, pencil % along_x * 4
        rest, at_z = rest // along_z, rest % along_z * 4
        batch, low = rest // along_y, rest % along_y * tall
        high = min(low + tall, height)
        reach = low - taps // 2, high + taps // 2
        _transform(np.bool_(True), x, batch, reach, cells[0, at_z:], cells[1, at_x:], half, given)
        if is_forward:
            _products(given, strides, kernels[0], made, (high - low, taps * inputs, outputs), not is_forward)
            _restore(made, bias, batch, (low, high), at_z, at_x, half, y)
        else:
            _transform(np.bool_(False), y, batch, (low, high), cells[2, at_z:], cells[3, at_x:], half, made)
            _products(given, strides, made, kernels[part], (taps * inputs, high - low, outputs), not is_forward)


@numba.njit(cache=True, nogil=True, parallel=True)
def _work_together(x: Any, y: Any, kernels: Any, bias: Any, room: Any, cells: Any, sizes: Any) -> None:
    for part in numba.prange(len(room)):
        _work(np.intp(part), x, y, kernels, bias, room, cells, sizes)


def _window_cells(length: int, wraps: bool, count: int) -> np.ndarray:
    cells = np.arange(-1, count + 4)
    return cells % length if wraps else np.where(cells < length, cells, -1)


def _run(parts: int, x: Any, y: Any, kernels: Any, bias: Any, taps: int, wraps: tuple[bool, bool]) -> None:
    (height, *lengths, inputs), outputs = x.shape[1:], y.shape[4]
    tall = BLOCK * math.ceil(height / math.ceil(height / TALLEST) / BLOCK)
    along, down = (1, inputs) if len(bias) else (inputs, 1)
    sizes = taps, tall, along, *range(down, BLOCK * down, down)
    cells = np.array(
        [_window_cells(*axis, max(lengths)) for axis in zip(lengths * 2, (*wraps, False, False), strict=True)]
    )
    # Spare rows for a last block, and a stride that does not crowd one set of the cache.
    room = np.zeros((parts, 3, 36, (tall + 2 + BLOCK) * max(inputs, outputs) // 32 * 32 + 48), np.float32)
    (partial(_work, 0) if parts == 1 else _work_together)(x, y, kernels, bias, room, cells, sizes)


def convolve(x: Any, kernels: Any, bias: Any, wraps: tuple[bool, bool], parts: int, out: Any) -> None:
    """`kernels` is G kernel Gᵀ as (36, tap in y, input, output). z and x wrap or end in zeros, and y ends in zeros."""
    if kernels.shape[2:] != (x.shape[4], len(bias)) or out.shape != (*x.shape[:4], len(bias)):  # No index is checked.
        raise ValueError(f"Kernels {kernels.shape} do not take a field {x.shape} to one {out.shape}.")
    _run(parts, x, out, kernels.reshape(1, 36, -1), bias, kernels.shape[1], wraps)


def kernel_gradient(x: Any, gradient: Any, taps: int, wraps: tuple[bool, bool], parts: int) -> np.ndarray:
    """Of `convolve`'s kernels, from that of its output."""
    inputs, outputs = x.shape[4], gradient.shape[4]
    totals = np.zeros((parts, 36, (taps * inputs + BLOCK) * outputs), np.float32)
    _run(parts, x, gradient, totals, np.zeros(0, np.float32), taps, wraps)
    return totals[..., : taps * inputs * outputs].sum(axis=0).reshape(36, taps, inputs, outputs)
