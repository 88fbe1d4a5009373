"""The header that the files of a series share. To fill in its numbers takes a fiftieth of HDF5's time.

HDF5 makes the header, and a template is used only if it reproduces another one of HDF5's byte for byte.
"""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from hpcxai.grid import Grid
from hpcxai.store.header import Dataset, make_header

FILES_BEFORE_A_TEMPLATE = 8
"""Fewer do not repay making it."""
LONGEST_BLOCK = 4096

_seen: Counter[Hashable] = Counter()


def is_frequent(kind: Hashable) -> bool:
    """Count one more file of that kind, and tell whether it deserves a template."""
    if len(_seen) > 4096:
        _seen.clear()
    _seen[kind] += 1
    return _seen[kind] > FILES_BEFORE_A_TEMPLATE


class Template:
    """Raises ValueError for a header whose numbers it cannot place, as with more than eight attributes."""

    def __init__(self, datasets: Mapping[str, Dataset], attributes: Mapping[str, Any], grid: Grid | None) -> None:
        self.datasets, self._attributes, self.grid = dict(datasets), dict(attributes), grid
        self._types = {name: np.asarray(value).dtype for name, value in attributes.items() if _is_number(name, value)}
        if any(dtype not in (np.int64, np.float64) for dtype in self._types.values()):
            raise ValueError("a shorter number could be found in the wrong place")

        def marked(seed: int) -> tuple[list[bytes], tuple[bytes, int, dict[str, int]]]:
            words = np.random.default_rng(seed).integers(2**60, 2**62, len(self._types) + len(datasets))
            numbers = {name: word.view(dtype) for (name, dtype), word in zip(self._types.items(), words, strict=False)}
            sums = zip(datasets.items(), words[len(numbers) :].tolist(), strict=True)
            described = {name: dataset._replace(checksum=word) for (name, dataset), word in sums}
            return [word.tobytes() for word in words], make_header(described, {**attributes, **numbers}, grid)

        marks, (self._blank, self.size, self.offsets) = marked(0)
        self._places = [self._blank.index(mark) for mark in marks]
        self._blocks = np.array(sorted({self._block_around(place) for place in self._places}), np.int64).reshape(-1, 2)
        marks, (other, _, _) = marked(1)
        if self._filled(marks) != other:
            raise ValueError("HDF5 makes another header")

    def __len__(self) -> int:
        return len(self._blank)

    def _block_around(self, place: int) -> tuple[int, int]:
        """The piece of an object header that holds a place: from its signature to where its checksum fits."""
        from hpcxai_kernels.lookup3 import seal

        start = max(self._blank.rfind(signature, 0, place) for signature in (b"OHDR", b"OCHK"))
        piece = np.frombuffer(self._blank[start : start + LONGEST_BLOCK], np.uint8)
        for stop in range(place - start + 8, len(piece) - 3):
            sealed = piece.copy()
            seal(sealed, np.array([[0, stop]]))
            if sealed.tobytes() == piece.tobytes():
                return start, start + stop
        raise ValueError("the number is in no object header")

    def _filled(self, words: list[bytes]) -> bytearray:
        from hpcxai_kernels.lookup3 import seal

        header = bytearray(self._blank)
        for place, word in zip(self._places, words, strict=True):
            header[place : place + 8] = word
        seal(np.frombuffer(header, np.uint8), self._blocks)
        return header

    def fill(self, datasets: Mapping[str, Dataset], attributes: Mapping[str, Any]) -> bytes:
        numbers = [np.asarray(attributes[name], dtype).tobytes() for name, dtype in self._types.items()]
        return bytes(self._filled(numbers + [struct.pack("=q", dataset.checksum) for dataset in datasets.values()]))

    def parse(self, header: bytes) -> tuple[dict[str, Any], dict[str, int]] | None:
        """The attributes and the datasets' checksums, if the header is exactly what these numbers would give."""
        words = [header[place : place + 8] for place in self._places]
        if len(header) != len(self) or self._filled(words) != header:
            return None
        numbers = {
            name: np.frombuffer(word, dtype)[0] for (name, dtype), word in zip(self._types.items(), words, strict=False)
        }
        sums = struct.unpack(f"={len(self.datasets)}q", b"".join(words[len(numbers) :]))
        return self._attributes | numbers, dict(zip(self.datasets, sums, strict=True))


def _is_number(name: str, value: Any) -> bool:
    """One that may vary. A file of another format fits no template."""
    return not isinstance(value, str) and name != "format_version"


def header_of(
    datasets: Mapping[str, Dataset], attributes: Mapping[str, Any], grid: Grid | None
) -> tuple[bytes, int, dict[str, int]]:
    """As `make_header`."""
    blanks = tuple((name, dataset._replace(checksum=0)) for name, dataset in datasets.items())
    kinds = tuple(
        (name, np.asarray(value).dtype if _is_number(name, value) else value) for name, value in attributes.items()
    )
    if is_frequent((blanks, kinds, id(grid))) and (template := _template(blanks, kinds, grid)):
        return template.fill(datasets, attributes), template.size, template.offsets
    return make_header(datasets, attributes, grid)


@lru_cache(maxsize=32)
def _template(
    datasets: tuple[tuple[str, Dataset], ...], kinds: tuple[tuple[str, Any], ...], grid: Grid | None
) -> Template | None:
    attributes = {name: kind.type() if isinstance(kind, np.dtype) else kind for name, kind in kinds}
    try:
        return Template(dict(datasets), attributes, grid)
    except ValueError:
        return None
