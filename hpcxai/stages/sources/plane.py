"""PIV frames as the source of an import."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hpcxai.stages.sources import Converted
from hpcxai.store.piv.measurement import Measurement
from hpcxai.store.piv.settings import ImportSettings

FIRST_FRAME = "first_frame"
LEAST_VALID = 0.05
"""A frame with a smaller share of valid vectors, such as one that the laser missed, becomes a gap."""
USUAL_SPAN = (0.2, 500)
"""Of a picture, in diameters. Millimetres taken for metres, or the reverse, fall outside."""


class PlaneSource:
    """In diameters and exit speeds."""

    def __init__(self, settings: ImportSettings) -> None:
        self._measurement = measurement = Measurement(settings)
        self.grid = measurement.grid
        self.numbers: Sequence[int] = measurement.numbers.tolist()
        self.source_numbers: Sequence[int] = measurement.source_numbers
        self.facts = {
            "interval": measurement.interval,
            "unknown_flags": list(measurement.unknown_flags),
            FIRST_FRAME: measurement.checksum,
        }

    def __len__(self) -> int:
        return len(self.numbers)

    def file(self, position: int) -> Path:
        return self._measurement.file(position)

    def identity(self, count: int) -> Any:
        return [(path.name, path.stat().st_size) for path in self._measurement.files[:count]]

    def convert(self, position: int) -> Converted | None:
        measurement, files = self._measurement, self._measurement.files
        velocity, flags = measurement.frame(position)
        if np.mean(flags == 0) < LEAST_VALID:
            return None
        attributes = {
            "time": self.numbers[position] * measurement.interval,
            "viscosity": measurement.viscosity,
            "units": "diameter, exit speed",
            "origin": f"import of {files[0].name}" + " and the files after it" * (len(files) > 1),
        }
        return Converted({"u": velocity[0], "v": velocity[1], "flags": flags}, attributes)

    def remarks(self, count: int, stored: Sequence[int]) -> list[str]:
        measurement, along, across = self._measurement, self.grid.x.length, self.grid.y.length
        lines = [
            f"{count} frames of {self.grid.shape[2]} x {self.grid.shape[0]} vectors",
            f"they span {along:.3g} diameters along the flow and {across:.3g} across it; Re = "
            f"{1 / measurement.viscosity:.0f}; the exit speed covers {measurement.interval:.3g} diameters a frame",
        ]
        if not USUAL_SPAN[0] < max(along, across) < USUAL_SPAN[1]:
            lines.append("WARNING: that span is unusual. Check the length unit, and that import.diameter is in metres")
        if lacking := count - len(stored):
            lines.append(f"{lacking} of them are left out, having under {LEAST_VALID:.0%} of valid vectors")
        if flags := self._measurement.unknown_flags:
            lines.append(f"ignored flag columns of unknown meaning: {', '.join(flags)}")
        return lines

    def close(self) -> None:
        self._measurement.close()
