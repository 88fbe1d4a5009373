"""Check the elements of a MAT file older than version 7.3 before SciPy loads it.

SciPy trusts them: it allocates the cells that a header claims, and an unknown type of element crashes the process.
The layout is that of MathWorks' "MAT-File Format".
"""

import math
import struct
import zlib
from collections.abc import Iterator
from mmap import ACCESS_READ, mmap
from pathlib import Path

from scipy.io.matlab import matfile_version

from hpcxai.limits import DEEPEST_NESTING, MOST_COUNT, host_memory

HEADER = 128
MATRIX, COMPRESSED = 14, 15
NUMBERS = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
CELL, STRUCT, OBJECT, SPARSE, FUNCTION, OPAQUE = 1, 2, 3, 5, 16, 17
COMPLEX = 0x800
VERSION_4_BYTES = dict(enumerate((8, 4, 4, 2, 2, 1)))


def check_elements(path: Path) -> None:
    """Raise ValueError if the file contradicts itself, and MemoryError if it would not fit in memory."""
    with path.open("rb") as file:
        data = memoryview(mmap(file.fileno(), 0, access=ACCESS_READ))
    if matfile_version(path)[0] == 0:
        return _check_version_4(data)
    order, room = "<" if data[HEADER - 2 : HEADER] == b"IM" else ">", host_memory()
    for kind, content in _elements(data[HEADER:], order, padded=False):
        if kind == COMPRESSED:
            content = _inflated(content, order, room)
        if (room := room - len(content)) < 0:
            raise MemoryError
        _check_matrix(content, order, 1)


def _check_version_4(data: memoryview) -> None:
    """A plain list of arrays. The first number's digits give the byte order and the type."""
    order, at = "<" if int.from_bytes(data[:4], "little") < 5000 else ">", 0
    while at < len(data):
        code, rows, columns, is_complex, name = struct.unpack_from(f"{order}5I", data, at)
        at += 20 + name + rows * columns * (1 + (is_complex == 1)) * VERSION_4_BYTES.get(code // 10 % 10, len(data))
        if at > len(data) or max(rows, columns) > max(len(data), MOST_COUNT):
            raise ValueError(f"an array claims the shape {rows, columns} and a name of {name} bytes")


def _inflated(packed: memoryview, order: str, room: int) -> memoryview:
    """The content of the one element in it."""
    _, size = struct.unpack(f"{order}II", zlib.decompressobj().decompress(packed, 8))
    if size > room:
        raise MemoryError
    # One byte more than is due, so that zlib goes on to its checksum.
    whole = memoryview(zlib.decompressobj().decompress(packed, 8 + size + 1))
    return next(_elements(whole, order))[1]


def _elements(data: memoryview, order: str, padded: bool = True) -> Iterator[tuple[int, memoryview]]:
    at = 0
    while at < len(data):
        kind, size = struct.unpack_from(f"{order}II", data, at)
        if kind >> 16:  # Up to four bytes lie in the tag itself.
            yield kind & 0xFFFF, data[at + 4 : at + 4 + min(4, kind >> 16)]
            at += 8
            continue
        # Octave overstates the size of a short text by its padding.
        if at + 8 + size > len(data) + 4:
            raise ValueError(f"an element claims {size} bytes, where {len(data) - at - 8} are left")
        yield kind, data[at + 8 : at + 8 + size]
        at += 8 + size + (-size % 8 if padded else 0)


def _check_matrix(data: memoryview, order: str, depth: int) -> None:
    if not data:
        return
    if depth > DEEPEST_NESTING:
        raise ValueError(f"its structs and cells are nested over {DEEPEST_NESTING} deep")
    (_, flags), *parts = _elements(data, order)
    if len(flags) != 8 or not parts:
        raise ValueError("an array has no header")
    [flag] = struct.unpack_from(f"{order}I", flags)
    kind, types = flag & 0xFF, [kind for kind, _ in parts]
    if not CELL <= kind <= OPAQUE:
        raise ValueError(f"an array is of the unknown class {kind}")
    if kind not in (OPAQUE, SPARSE):
        sizes = struct.unpack_from(f"{order}{len(parts[0][1]) // 4}i", parts[0][1])
        # A value takes a byte at least, but blanks and structs without fields may take none.
        if len(sizes) < 2 or min(sizes) < 0 or math.prod(filter(None, sizes)) > max(len(data), MOST_COUNT):
            raise ValueError(f"an array of {len(data)} bytes claims the shape {sizes}")
    if kind in (CELL, STRUCT, OBJECT, FUNCTION, OPAQUE):
        for content in (content for part, content in parts if part == MATRIX):
            _check_matrix(content, order, depth + 1)
    elif not NUMBERS.issuperset(types) or len(types) != 3 + 2 * (kind == SPARSE) + bool(flag & COMPLEX):
        raise ValueError("an array holds something else than its numbers")
