"""The checksum of HDF5's metadata: Bob Jenkins's lookup3 (`hashlittle`, public domain), with an initial value of 0."""

import numpy as np
from numba import njit

WORD = 2**32 - 1


@njit(cache=True, nogil=True)
def _rotated(word: int, bits: int) -> int:
    return (word << bits | word >> (32 - bits)) & WORD


@njit(cache=True, nogil=True)
def _word(data: np.ndarray, start: int) -> int:
    """Little-endian, with zeros beyond the end."""
    word = 0
    for place in range(start, min(start + 4, len(data))):
        word |= int(np.int64(data[place])) << 8 * (place - start)
    return word


@njit(cache=True, nogil=True)
def seal(data: np.ndarray, blocks: np.ndarray) -> None:
    """After each block (start, stop) of the bytes, write its checksum."""
    for start, stop in blocks:
        block = data[start:stop]
        a = b = c = (0xDEADBEEF + len(block)) & WORD
        for at in range(0, len(block), 12):
            a, b, c = (
                (a + _word(block, at)) & WORD,
                (b + _word(block, at + 4)) & WORD,
                (c + _word(block, at + 8)) & WORD,
            )
            if at + 12 < len(block):
                for bits in (4, 6, 8, 16, 19, 4):  # Each line of `mix` is the one before with a, b and c moved on.
                    a, b, c = b, (c + b) & WORD, (a - c) & WORD ^ _rotated(c, bits)
        for bits in (14, 11, 25, 16, 4, 14, 24):  # Likewise `final`, whose result is the last word that it changes.
            a, b, c = b, ((c ^ b) - _rotated(b, bits)) & WORD, a
        for place in range(4):
            data[stop + place] = b >> 8 * place & 255
