"""What an import reads from, as snapshots in our units."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from hpcxai.grid import Grid


class Converted(NamedTuple):
    fields: Mapping[str, np.ndarray]
    attributes: Mapping[str, Any]


class Source(Protocol):
    """Snapshots by their position, in order of time."""

    grid: Grid
    numbers: Sequence[int]
    """Ours, for each position. They rise, and consecutive ones are one interval apart."""
    source_numbers: Sequence[int]
    """The user's, for each position."""
    facts: dict[str, Any]
    """For the record."""

    def __len__(self) -> int: ...

    def file(self, position: int) -> Path: ...

    def identity(self, count: int) -> Any:
        """What tells the first `count` snapshots from others. It survives a copy, as modification times do not."""

    def convert(self, position: int) -> Converted | None:
        """None for a snapshot that is unfit, and becomes a gap."""

    def remarks(self, count: int, stored: Sequence[int]) -> list[str]:
        """For the log, once the first `count` positions have given the `stored` numbers."""

    def close(self) -> None: ...
