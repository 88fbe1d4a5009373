"""A field that is mostly zero, stored as a bit for each cell and the values of the other cells."""

import math
from collections.abc import Sequence

import h5py
import numpy as np

from hpcxai.store.reader import read_stack

MASK, VALUES = ".mask", ".values"


def pack(name: str, field: np.ndarray) -> dict[str, np.ndarray]:
    inside = field != 0
    return {name + MASK: np.packbits(inside.reshape(len(field), -1), axis=1), name + VALUES: field[inside]}


def unpack(file: h5py.File, name: str, shape: tuple[int, ...]) -> np.ndarray:
    bits, values = (read_stack(file, [name + part])[0] for part in (MASK, VALUES))
    field = np.zeros(shape, values.dtype)
    field[np.unpackbits(bits, axis=1, count=math.prod(shape[1:])).view(bool).reshape(shape)] = values
    return field


def field_names(datasets: Sequence[str]) -> list[str]:
    return [name.removesuffix(MASK) for name in datasets if not name.endswith(VALUES)]
