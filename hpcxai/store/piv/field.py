"""What every format is read into."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hpcxai.store.piv.settings import Direction


@dataclass(frozen=True, eq=False)
class PlaneField:
    """One frame, with values and units as stored. `x` (nx,) and `y` (ny,) ascend; fields are (ny, nx)."""

    x: np.ndarray
    y: np.ndarray
    u: np.ndarray
    v: np.ndarray
    w: np.ndarray | None
    valid: np.ndarray
    length_unit: str | None
    """None where the file does not say, and "index" where it has no coordinates."""
    velocity_unit: str | None
    unknown_flags: tuple[str, ...]
    """The flag columns whose meaning is unknown. They have no part in `valid`."""
    format: str
    y_axis: Direction | None
    """Where both y and v point in the picture, or None if the format leaves that open."""
    names: tuple[tuple[str, str], ...] = ()
    """Each role, such as u, with the column or variable that it was read from."""


@dataclass(frozen=True, eq=False)
class Source:
    """An open file, which holds one frame or many."""

    count: int
    read: Callable[[int], PlaneField]
    times: np.ndarray | None = None
    time_unit: str | None = None
