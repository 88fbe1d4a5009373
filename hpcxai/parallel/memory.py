"""Arrays for code that is bound by memory."""

import math

import numpy as np
from numpy.typing import DTypeLike

from hpcxai.device import Array, Device

CACHE_LINE = 64
HUGE_PAGE = 2**21


def keep_freed_memory() -> None:
    """Once it has freed a block this large, glibc reuses smaller ones and does not map each anew.

    That saves a tenth of a small network's time, and costs about 64 MiB.
    """
    np.empty(2**25 - 2**16, np.uint8)


def aligned_zeros(device: Device, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """On the CPU they start on a cache line and, unless small, on a huge page, which strided passes miss less."""
    if device.is_gpu:
        return device.xp.zeros(shape, dtype)
    size = math.prod(shape) * np.dtype(dtype).itemsize
    boundary = HUGE_PAGE if size > HUGE_PAGE // 8 else CACHE_LINE
    # numpy asks Linux for huge pages from 4 MiB on. Pages that are never touched take no memory.
    room = np.zeros(size + 2 * boundary, np.uint8)
    start = -room.ctypes.data % boundary
    return room[start : start + size].view(dtype).reshape(shape)
