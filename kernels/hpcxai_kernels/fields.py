"""Point-wise passes over fields. Those that are not compiled here, for the CPU alone, are formulas for `launch`."""

import numpy as np
from numba import njit


def dot(
    row: int,
    column: int,
    out: np.ndarray,
    adding: bool,
    a0: np.ndarray,
    a1: np.ndarray,
    a2: np.ndarray,
    b0: np.ndarray,
    b1: np.ndarray,
    b2: np.ndarray,
) -> None:
    """aᵢbᵢ, of flat fields, into `out` or added to it."""
    product = a0[column] * b0[column] + a1[column] * b1[column] + a2[column] * b2[column]
    if adding:
        product += out[column]
    out[column] = product


def split_parity(row: int, column: int, halves: np.ndarray, field: np.ndarray, about: np.ndarray, start: int) -> None:
    """The sum and the difference of a row of `field − about` and its mirror image, from column `start` on."""
    mirror = field.shape[0] - 1 - row
    near = field[row, max(start, 0) + column] - about[row]  # An index that cannot be negative vectorises.
    far = field[mirror, max(start, 0) + column] - about[mirror]
    halves[0, row, column] = near + far
    halves[1, row, column] = near - far


def join_parity(row: int, column: int, field: np.ndarray, even: np.ndarray, odd: np.ndarray, start: int) -> None:
    """A row and its mirror image, from their even and odd parts."""
    symmetric, antisymmetric = even[row, column], odd[row, column]
    field[field.shape[0] - 1 - row, max(start, 0) + column] = symmetric - antisymmetric
    field[row, max(start, 0) + column] = symmetric + antisymmetric


@njit(cache=True, nogil=True, fastmath={"contract"})
def filter_packed(out: np.ndarray, spectra: np.ndarray, own: np.ndarray, mirrored: np.ndarray) -> None:
    """own[k] Z[k] + mirrored[k] Z*[−k] for each row Z of `spectra`. All four are real views of complex arrays."""
    count = spectra.shape[1] // 2
    reverse = np.empty(2 * count, spectra.dtype)
    for row in range(len(spectra)):
        z, result = spectra[row], out[row]
        reverse[0], reverse[1] = z[0], z[1]
        for k in range(1, count):
            reverse[2 * k], reverse[2 * k + 1] = z[np.uint64(2 * (count - k))], z[np.uint64(2 * (count - k) + 1)]
        for k in range(count):
            re, im = 2 * k, 2 * k + 1
            a, b, c, d = z[re], z[im], reverse[re], reverse[im]
            real = own[re] * a - own[im] * b + mirrored[re] * c + mirrored[im] * d
            imaginary = own[re] * b + own[im] * a - mirrored[re] * d + mirrored[im] * c
            result[re], result[im] = real, imaginary


@njit(cache=True, nogil=True)
def norm(components: np.ndarray, out: np.ndarray) -> None:
    """The length of each column. Attributions are tiny, and their squares can underflow float32."""
    squares = np.empty(1024)
    for start in range(0, len(out), len(squares)):
        lengths = out[start : start + len(squares)]
        squares[:] = 0
        for component in range(len(components)):
            block = components[component][start : start + len(squares)]
            for i in range(len(block)):
                squares[i] += np.float64(block[i]) * np.float64(block[i])
        for i in range(len(lengths)):
            lengths[i] = np.sqrt(squares[i])
