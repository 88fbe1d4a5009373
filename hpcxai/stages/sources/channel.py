"""Another solver's channel as the source of an import."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from hpcxai.errors import UserError
from hpcxai.flow.plausibility import check_channel
from hpcxai.flow.statistics import WallUnits, plane_mean
from hpcxai.learn.split import pairs_in
from hpcxai.limits import IMPORTED_RE_TAU, LONGEST_SERIES
from hpcxai.stages.sources import Converted
from hpcxai.store.header import checksum
from hpcxai.store.volumes.channel import ChannelFiles, Entry
from hpcxai.store.volumes.numbering import common_step, number_snapshots
from hpcxai.store.volumes.settings import VolumeSettings


class ChannelSource:
    """In half-heights h and a nominal friction velocity: t u_τ/h, u/u_τ, p/(ρ u_τ²) and ν/(u_τ h).

    `earlier` are the scales of an import to extend, which further files must not change.
    """

    def __init__(self, settings: VolumeSettings, earlier: Mapping[str, float]) -> None:
        self._settings, self._files = settings, (files := ChannelFiles(settings))
        self.grid, times = files.grid, np.array([entry.time for entry in files.entries])
        step = settings.interval or earlier.get("interval") or common_step(times, settings.interval_tolerance)
        if not step and len(times) > 1:
            raise UserError(f"{settings.path}: every snapshot has the time {times[0]:g}. Set import.time_per_number.")
        if np.ptp(times) > LONGEST_SERIES * step:
            raise UserError(
                f"{settings.path}: its times run from {times.min():g} to {times.max():g}, which is over "
                f"{LONGEST_SERIES:,} intervals of {step:g}. Check import.interval, and the times in the files."
            )
        self._numbering = number_snapshots(times, step or 1.0, settings.interval_tolerance)
        self._entries = [files.entries[index] for index in self._numbering.chosen]
        self.numbers: Sequence[int] = self._numbering.numbers
        self.source_numbers: Sequence[int] = [entry.number for entry in self._entries]
        self._measured, self._checksum = self._measure_first()
        self._speed = settings.friction_velocity or earlier.get("friction_velocity") or self._measured
        for speed in (self._measured, self._speed):
            self._check_reynolds_number(speed * files.half_height / files.viscosity)
        self._viscosity = files.viscosity / (self._speed * files.half_height)
        self.facts: dict[str, Any] = {
            "interval": step * self._speed / files.half_height,
            "scales": {
                "half_height": files.half_height,
                "friction_velocity": self._speed,
                "viscosity": files.viscosity,
                "interval": step,
            },
            "placement": [asdict(along) for along in files.placement],
        }

    def __len__(self) -> int:
        return len(self.numbers)

    def file(self, position: int) -> Path:
        return self._entries[position].path

    def identity(self, count: int) -> Any:
        """Not sizes: a file with a time axis grows, and the files of any two runs on one grid are equally large."""
        snapshots = zip(self._entries[:count], self.numbers, strict=False)
        return [self._checksum, *((entry.path.name, entry.place, entry.time, number) for entry, number in snapshots)]

    def convert(self, position: int) -> Converted:
        entry = self._entries[position]
        fields = self._checked(entry)
        fields[:3] /= self._speed
        fields[3:] /= self._settings.density * self._speed**2
        attributes = {
            "time": entry.time * self._speed / self._files.half_height,
            "viscosity": self._viscosity,
            "units": "half-height, nominal friction velocity",
            "origin": f"import from {self._entries[0].path.name} on",
            "source": entry.path.name,
            "source_number": entry.number,
        }
        return Converted(dict(zip(self._files.names, fields, strict=True)), attributes)

    def remarks(self, count: int, stored: Sequence[int]) -> list[str]:
        (ny, nz, nx), scales, pairs = self.grid.shape, self.facts["scales"], len(pairs_in(stored, 1))
        lines = [
            f"{count} snapshots of {nx} x {ny} x {nz} points, with{'' if 'p' in self._files.names else 'out'} pressure",
            f"h = {scales['half_height']:.6g} and u_tau = {self._speed:.6g} in the files' units, so Re_tau = "
            f"{1 / self._viscosity:.1f}; the first snapshot has u_tau = {self._measured:.6g}",
            f"{pairs} pairs are {scales['interval']:.6g} apart (dt+ = {self.facts['interval'] / self._viscosity:.3g}), "
            f"to within {self._settings.interval_tolerance:.1%}; gaps: {len(stored) - 1 - pairs}",
        ]
        left_out = {
            "snapshots that repeat a time": self._numbering.repeated,
            "snapshots that lie within an interval": self._numbering.thinned,
            "files that are not of the series": len(self._files.ignored),
        }
        return lines + [f"left out {what}: {number}" for what, number in left_out.items() if number]

    def close(self) -> None:
        self._files.close()

    def _checked(self, entry: Entry) -> np.ndarray:
        fields, where = self._files.read(entry), f"{entry.path}" + f", snapshot {entry.place}" * (entry.place > 0)
        check_channel(fields[:3], self.grid, self._files.placement[0].added, self._settings.divergence_limit, where)
        return fields

    def _check_reynolds_number(self, re_tau: float) -> None:
        """A Reynolds or a Nusselt number, taken for the viscosity, passes every other test."""
        if not IMPORTED_RE_TAU[0] <= re_tau <= IMPORTED_RE_TAU[1]:
            raise UserError(
                f"{self._entries[0].path}: with the viscosity {self._files.viscosity:g}, Re_tau is {re_tau:.3g}, which "
                "no turbulent channel has. Set import.viscosity to the kinematic viscosity in the files' units, and "
                "check any import.friction_velocity."
            )

    def _measure_first(self) -> tuple[float, int]:
        """The first snapshot's u_τ, to the six digits that every machine agrees on, and its checksum."""
        try:
            velocity = self._checked(self._entries[0])[:3]
        finally:
            self.close()
        viscosity = self._files.viscosity / self._files.half_height  # The grid is in half-heights already.
        speed = WallUnits.of(plane_mean(velocity, self.grid), self.grid, viscosity).velocity
        return float(f"{speed:.6g}"), checksum(velocity[0])
