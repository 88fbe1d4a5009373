"""Find the damage on which the HDF5 library never returns.

Texts in attributes lie in "global heaps", which have no checksum. The library steps through a heap by the sizes of its
objects, and so loops for ever on a block of zeros, such as a crashed disk leaves. Seen with HDF5 2.0.
"""

import os
import struct
from pathlib import Path

_BLOCK = 2**14
_START = b"GCOL\x01\0\0\0"
_HEAD = struct.Struct("<H6xQ")
"""An object's number and size. The heap's own head has its size in the same place."""


def check_heaps(path: Path, reach: int = _BLOCK) -> None:
    """Raise ValueError for such a heap within `reach` bytes of either end. Ours are in the first few hundred."""
    with path.open("rb", buffering=0) as file:
        descriptor, size = file.fileno(), os.fstat(file.fileno()).st_size
        for offset in (*range(0, min(reach, size), _BLOCK), *range(max(reach, size - reach), size, _BLOCK)):
            block, at = os.pread(descriptor, _BLOCK + _HEAD.size, offset), -1
            while 0 <= (at := block.find(_START, at + 1)) <= len(block) - _HEAD.size:
                _walk(os.pread(descriptor, min(reach, _HEAD.unpack_from(block, at)[1]), offset + at))


def _walk(heap: bytes) -> None:
    """As the library does. It notices itself when a step leads outside the heap."""
    at = _HEAD.size
    while at + _HEAD.size <= len(heap):
        number, size = _HEAD.unpack_from(heap, at)
        # Number 0 is the free space, whose size includes its head.
        step = (_HEAD.size + size + -size % 8) % 2**64 if number else size
        if not step:
            raise ValueError("the texts of its attributes are overwritten")
        at += step
