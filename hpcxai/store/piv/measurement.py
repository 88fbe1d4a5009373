"""PIV frames as the rest of the project wants them: dimensionless, streamwise along x, and without holes."""

import zlib
from pathlib import Path

import numpy as np

from hpcxai.errors import UserError
from hpcxai.grid import Grid
from hpcxai.store.piv.frames import GRID_TOLERANCE, Frames
from hpcxai.store.piv.scales import Facts, resolve, si_units
from hpcxai.store.piv.settings import ImportSettings
from hpcxai_kernels.vectors import GOOD, INVALID, OUTLIER, fill_flagged, flag_outliers

FASTEST_USUAL = 3.0
"""In exit speeds: the most that a frame's own speeds can raise the reference of the speed limit."""

ABSURD = 10.0
"""In exit speeds. A faster vector is a placeholder such as -9999, or is in another unit."""


class Measurement:
    """The frames of a study, in diameters and exit speeds. Building it checks the settings against the files.

    The picture, with x to the right and y up, is turned until the flow runs along +x. It is never mirrored,
    so vorticity keeps its sign.
    """

    def __init__(self, settings: ImportSettings) -> None:
        self._settings = settings
        self._frames = frames = Frames(
            settings.path.expanduser(), settings, settings.number_step, settings.frame_interval
        )
        first, diameter, speed = frames[0], settings.diameter, settings.exit_speed
        answers = resolve(Facts(first, frames.interval, frames.step), settings)
        metres, metres_per_second = si_units(answers, diameter)
        y_up, v_up = (1 if answers[key] == "up" else -1 for key in ("y_axis", "v_axis"))
        sign = 1 if answers["streamwise"][0] == "+" else -1
        # The file's axis that becomes each of x and y, and whether it is reversed.
        self._swap = answers["streamwise"][1] == "y"
        self._signs = (sign, -sign * y_up) if self._swap else (sign, sign * y_up)
        lines = [self._uniform(first.x, "x"), self._uniform(first.y, "y")]
        factors = [1, y_up * v_up]
        if self._swap:
            lines, factors = lines[::-1], factors[::-1]
        self._factors = np.multiply(factors, self._signs) * metres_per_second / speed
        x, y = (sign * line[::sign] * metres / diameter for line, sign in zip(lines, self._signs, strict=True))

        self.grid = Grid.plane(x, y)
        self.viscosity = settings.viscosity / (speed * diameter)
        self.interval: float = answers["frame_interval"] * speed / diameter
        self.numbers = frames.numbers
        self.source_numbers = frames.source_numbers
        self.unknown_flags = first.unknown_flags
        # Files of two recordings may have the same names and sizes.
        self.checksum = zlib.crc32(np.where(first.valid, [first.u, first.v], 0).astype("<f4").tobytes())
        self.files = frames.files
        self.ignored = frames.ignored

    def __len__(self) -> int:
        return len(self._frames)

    def file(self, position: int) -> Path:
        return self.files[position if len(self.files) > 1 else 0]

    def frame(self, position: int) -> tuple[np.ndarray, np.ndarray]:
        """The velocity (2, ny, 1, nx), filled where it is flagged, and the flags (ny, 1, nx).

        A flag is 0 for a good vector, 1 for one that is invalid in the file, and 2 for an outlier.
        """
        field, settings = self._frames[position], self._settings
        flags = np.ascontiguousarray(np.where(self._turned(field.valid), GOOD, INVALID), np.uint8)
        velocity = np.zeros((2, *flags.shape), np.float32)
        for index, stored in enumerate((field.v, field.u) if self._swap else (field.u, field.v)):
            velocity[index] = self._turned(np.where(field.valid, stored, 0)) * self._factors[index]
        self._flag_fast(np.hypot(*velocity), flags, position)
        if settings.find_outliers:
            flag_outliers(velocity, flags, settings.median_threshold, settings.median_noise)
        fill_flagged(velocity, flags)
        return velocity[:, :, None], flags[:, None]

    def close(self) -> None:
        self._frames.close()

    def _flag_fast(self, speed: np.ndarray, flags: np.ndarray, position: int) -> None:
        """PIV software smooths a wild vector into a bump, whose flanks pass the median test."""
        settings = self._settings
        if speed.max() <= settings.speed_limit:
            return
        valid, limit = speed[flags == GOOD], max(ABSURD, settings.speed_limit)
        if settings.find_outliers and (sane := valid[valid <= limit]).size:
            limit = min(limit, settings.speed_limit * float(np.clip(np.quantile(sane, 0.9), 1, FASTEST_USUAL)))
        if np.mean(valid > limit) > 0.5:
            raise UserError(
                f"{self.file(position)}, frame {position}: most vectors are over "
                f"{limit:.3g} times import.exit_speed ({settings.exit_speed:g} m/s), with a median of "
                f"{np.median(valid) * settings.exit_speed:.4g} m/s. Check import.exit_speed and the units "
                "(import.velocity_unit, pixel_size, pulse_separation). If such values mark missing vectors, "
                "export them as NaN."
            )
        flags[speed > limit] = OUTLIER

    def _turned(self, plane: np.ndarray) -> np.ndarray:
        return (plane.T if self._swap else plane)[:: self._signs[1], :: self._signs[0]]

    def _uniform(self, points: np.ndarray, name: str) -> np.ndarray:
        """Evenly spaced points, in place of the rounded ones that were stored."""
        even, step = np.linspace(points[0], points[-1], len(points), retstep=True)
        if len(points) < 3 or np.abs(points - even).max() > GRID_TOLERANCE * step:
            raise UserError(
                f"{self._frames.files[0]}: the {len(points)} {name} values are too few or unevenly spaced. "
                "Export a whole, uniform grid of 3 x 3 vectors or more, with enough digits."
            )
        return even
