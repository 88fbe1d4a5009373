"""Vortex criteria, from the total velocity gradient Aᵢⱼ = ∂Uᵢ/∂xⱼ. Each is positive in a vortex."""

import math
from itertools import combinations_with_replacement

from hpcxai.device import Array
from hpcxai.flow.fluctuations import Fluctuations
from hpcxai.flow.products import determinant, dot, trace_of_square


def second_invariant(flow: Fluctuations) -> Array:
    """Q = −AᵢⱼAⱼᵢ/2: rotation less strain (Hunt, Wray and Moin)."""
    return -trace_of_square(flow.total_gradient) / 2


def discriminant(flow: Fluctuations) -> Array:
    """D = Q³ + 27R²/4 with R = −det A: positive where A has complex eigenvalues (Chong, Perry and Cantwell)."""
    a = flow.total_gradient
    q = -trace_of_square(a) / 2
    return q * q * q + 6.75 * determinant(a) ** 2


def minus_lambda2(flow: Fluctuations) -> Array:
    """−λ₂, with λ₂ the middle eigenvalue of S² + Ω² = (A² + A²ᵀ)/2 (Jeong and Hussain)."""
    a, xp = flow.total_gradient, flow.xp
    columns = list(zip(*a, strict=True))
    m = {(i, j): dot((a[i], columns[j]), (a[j], columns[i])) / 2 for i, j in combinations_with_replacement(range(3), 2)}
    # The cubic's roots in closed form: a library's eigenvalue routine takes a microsecond for each cell.
    mean = (m[0, 0] + m[1, 1] + m[2, 2]) / 3
    deviator = [[m[i, i] - mean if i == j else m[min(i, j), max(i, j)] for j in range(3)] for i in range(3)]
    size = xp.sqrt(trace_of_square(deviator) / 6)
    cosine = determinant(deviator) / xp.maximum(2 * size * size * size, xp.finfo(size.dtype).tiny)
    return -mean - 2 * size * xp.cos(xp.arccos(cosine.clip(-1, 1)) / 3 - 2 * math.pi / 3)
