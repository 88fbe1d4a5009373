"""A scalar field in time, with the name and units that it has in xarray and in every exported file."""

from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from hpcxai.grid import Grid

LENGTH, TIME, VELOCITY = (0, 1), (-1, 1), (1, 0)
"""Powers of velocity and of length."""


def units_of(grid: Grid, powers: tuple[int, int]) -> str:
    """As in "u_tau^3 h^-1". A channel has the nominal friction velocity and half-height; a jet V and D."""
    symbols = ("u_tau", "h") if grid.is_channel else ("V", "D")
    factors = [symbol + f"^{power}" * (power != 1) for symbol, power in zip(symbols, powers, strict=True) if power]
    return " ".join(factors) or "1"


@dataclass(frozen=True, eq=False)
class NamedField:
    name: str
    snapshots: Set[int]
    """Those that have it."""
    read: Callable[[int], np.ndarray]
    """One snapshot's values: (y, z, x)."""
    dtype: np.dtype = field(default_factory=lambda: np.dtype(np.float32))
    attributes: Mapping[str, str] = field(default_factory=dict)
    """`long_name` and `units`, where they are known."""
    group: str = ""
    """The word that chooses it with others of its kind, such as terms."""
    vector: str | None = None
    """The vector that it is a component of."""
    stored: Callable[[int], tuple[Path, str]] | None = None
    """The file and the dataset that hold a snapshot's values as they are. None if they are computed or unpacked."""
