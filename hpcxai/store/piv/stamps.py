"""Number frames by their time stamps, which may be rounded."""

from pathlib import Path

import numpy as np

from hpcxai.errors import UserError
from hpcxai.limits import LARGEST_VALUE, LONGEST_SERIES

REGULAR = 8
"""So many doubled steps, evenly spread, come from rounding: dropped frames would not keep time so well."""


def count_steps(
    times: np.ndarray, seconds: float | None, claimed: float | None, path: Path
) -> tuple[np.ndarray, float | None]:
    """How many intervals lie between neighbouring times, and that interval if the times settle it.

    `seconds` is the unit of the times, if known, and `claimed` the study's interval in seconds.
    """
    gaps = np.diff(times)
    if not (rising := (gaps > 0) & np.isfinite(gaps)).all():
        position = int(np.argmin(rising)) + 1
        raise UserError(
            f"{path}: frame {position} has the time {times[position]:g}, after {times[position - 1]:g}. "
            "Import one recording at a time, in order."
        )
    times, least = times - times[0], gaps.min()
    if times[-1] > LONGEST_SERIES * least or not 1 / LARGEST_VALUE < least * (seconds or 1) < LARGEST_VALUE:
        raise UserError(
            f"{path}: its times span {times[-1]:g}, in steps from {least:g}, which no recording does. "
            "Export the times again, or choose others with import.variables."
        )
    successive = gaps < 1.45 * least
    steps, interval = _steps(gaps, successive)
    plain = steps, interval if np.ptp(gaps[successive]) < 0.2 * interval else None
    tick = _last_digit(times, least)
    # Whole numbers without a unit count frames, and are exact.
    if not tick or np.ptp(gaps) < tick / 2 or (tick >= 1 and not seconds):
        return plain
    if claimed and seconds and (fitted := _steps_of(times, claimed / seconds, tick)) is not None:
        return fitted, claimed / seconds

    # Rounding makes successive steps differ by one tick.
    successive = gaps < least + 1.5 * tick
    if not (longer := np.sum(successive & (gaps > least + tick / 2))):
        return plain
    steps, _ = _steps(gaps, successive)
    numbers = np.append(0, np.cumsum(steps))
    interval = float(np.polyfit(numbers, times, 1)[0])
    uniform = np.ptp(times - interval * numbers) < 1.25 * tick
    if least > 1.5 * tick:
        return (steps, interval) if uniform else plain
    # Steps of one tick and of two: either rounding, or exact times with dropped frames.
    wanted = claimed / seconds if claimed and seconds else 0.0
    if uniform and (longer >= REGULAR or (longer >= 3 and abs(wanted / interval - 1) < 0.01)):
        return steps, interval
    doubtful = longer >= 3 and (uniform or longer > len(gaps) / 10)
    if doubtful and wanted:
        raise UserError(
            f"{path}: the times are too coarse to tell rounding from dropped frames, and do not fit "
            f"import.frame_interval = {claimed:g}. Give it with all its digits, or export the times with more."
        )
    return (plain[0], None) if doubtful else plain


def _steps(gaps: np.ndarray, successive: np.ndarray) -> tuple[np.ndarray, float]:
    interval = float(gaps[successive].mean())
    return np.where(successive, 1, np.maximum(2, np.rint(gaps / interval))).astype(np.int64), interval


def _last_digit(times: np.ndarray, least: float) -> float | None:
    """The power of ten that the times were rounded to, if it is coarse enough to matter."""
    top = int(np.floor(np.log10(1.02 * least)))
    ticks = (10.0**top, 10.0 ** (top - 1))
    return next((tick for tick in ticks if np.abs(times / tick - np.rint(times / tick)).max() < 0.02), None)


def _steps_of(times: np.ndarray, interval: float, tick: float) -> np.ndarray | None:
    """The steps, if frames at this interval, most of them successive, could have been rounded to these times."""
    turns = times / interval
    numbers = np.rint(turns - np.angle(np.exp(2j * np.pi * turns).sum()) / (2 * np.pi))
    steps = np.diff(numbers).astype(np.int64)
    fits = interval > 0.999 * tick and np.ptp(times - interval * numbers) < 1.02 * tick
    return steps if fits and steps.min() == 1 and np.mean(steps == 1) >= 0.5 else None
