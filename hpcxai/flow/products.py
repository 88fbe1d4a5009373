"""Sums of products of vector and tensor fields, each in one pass over memory."""

from collections.abc import Sequence
from functools import reduce
from operator import add

import numpy as np

from hpcxai.device import Array, namespace
from hpcxai.flow.operators import device_of

Vector = Sequence[Array]
Tensor = Sequence[Vector]


def dot(*pairs: tuple[Vector, Vector]) -> Array:
    """aᵢbᵢ, summed over these pairs (a, b). Components broadcast."""
    factors = [[*a, *b] for a, b in pairs]
    like = factors[0][0]
    kinds = {(getattr(factor, "shape", ()), getattr(factor, "dtype", None)) for row in factors for factor in row}
    fits = len(kinds) == 1 and np.ndim(like) and like.dtype in (np.float32, np.float64)
    if not (fits and all(len(a) == len(b) == 3 for a, b in pairs)):
        return reduce(add, (x * y for a, b in pairs for x, y in zip(a, b, strict=True)))
    from hpcxai_kernels import fields

    out, device = namespace(like).empty(like.shape, like.dtype), device_of(like)
    for number, row in enumerate(factors):
        device.launch(fields.dot, range(1), out.size, out.ravel(), number > 0, *(factor.ravel() for factor in row))
    return out


def trace_of_square(a: Tensor) -> Array:
    """AᵢⱼAⱼᵢ."""
    return dot(*zip(a, zip(*a, strict=True), strict=True))


def determinant(a: Tensor) -> Array:
    return dot((a[0], [a[1][j] * a[2][k] - a[1][k] * a[2][j] for j, k in ((1, 2), (2, 0), (0, 1))]))
