"""A series of frames, in one file or in a file each."""

import weakref
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np

from hpcxai.errors import UserError
from hpcxai.settings import validate
from hpcxai.store.foreign.listing import Wanted, list_series
from hpcxai.store.piv.field import PlaneField
from hpcxai.store.piv.reader import SUFFIXES, open_source
from hpcxai.store.piv.scales import Facts
from hpcxai.store.piv.settings import Layout
from hpcxai.store.piv.stamps import count_steps
from hpcxai.store.piv.summary import summarise
from hpcxai.store.piv.units import SECONDS, canonical

GRID_TOLERANCE = 0.1
"""How far rounding may move a coordinate, in grid steps."""

SAMPLES = 20
"""How many frames `describe` reads."""


class Frames:
    """Frames in order of time. `frames[position]` reads one, and checks it against the first."""

    numbers: np.ndarray
    """Increasing frame numbers from 0. Frames are successive only if their numbers differ by 1."""
    interval: float | None
    """Seconds between successive frames, if the files hold times with a unit."""
    step: int
    """The common step of the file numbers, such as 2 for 1, 3, 5, where no stored times explain it."""
    source_numbers: list[int]
    """The number in each frame's file name, or its place in the one file."""

    def __init__(
        self, path: Path, layout: Layout, number_step: int | None = None, frame_interval: float | None = None
    ) -> None:
        numbered, self.ignored = list_series(path, _vector_files(layout))
        self.files, self._layout = list(numbered.values()), layout
        stack = ExitStack()
        self.close = weakref.finalize(self, stack.close)
        self._source = source = open_source(self.files[0], layout, stack)
        self.first = source.read(0)
        self.source_numbers = list(numbered if source.count == 1 else range(source.count))
        rises = (
            np.array([b - a for a, b in pairwise(numbered)]) if len(numbered) > 1 else np.ones(source.count - 1, int)
        )
        self.step, self.interval = int(np.gcd.reduce(rises)) or 1, None
        if number_step and len(numbered) > 1 and self.step % number_step:
            raise UserError(
                f"{path}: the file numbers do not rise in multiples of {number_step}. "
                "Correct or remove import.number_step."
            )
        if (times := self._times()) is not None and np.ptp(times) != 0:
            seconds = SECONDS.get(canonical(source.time_unit) or "")
            steps, interval = count_steps(times, seconds, frame_interval, path)
            rises, self.step = np.maximum(steps, rises // self.step), 1
            self.interval = interval * seconds if interval and seconds else None
        elif len(numbered) > 1:
            rises //= number_step or self.step
        self.numbers = np.append(0, np.cumsum(rises))

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, position: int) -> PlaneField:
        position = range(len(self))[position]
        if len(self.files) == 1:
            return self._checked(self._source.read(position), f"{self.files[0]}, frame {position}")
        with ExitStack() as stack:
            source = open_source(file := self.files[position], self._layout, stack)
            if source.count > 1:
                raise UserError(
                    f"{file}: holds {source.count} frames, and is one of {len(self.files)} files. "
                    "Set import.path to one such file, or export a file for each frame."
                )
            return self._checked(source.read(0), str(file))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _times(self) -> np.ndarray | None:
        if len(self.files) == 1 or self._source.times is None:
            return self._source.times
        times = np.empty(len(self.files))
        for position, file in enumerate(self.files):
            with ExitStack() as stack:
                stamp = open_source(file, self._layout, stack).times
            if stamp is None:
                raise UserError(f"{file}: has no time, but {self.files[0].name} has one. Export it again.")
            times[position] = stamp[0]
        return times

    def _checked(self, field: PlaneField, where: str) -> PlaneField:
        first = self.first
        same = field.u.shape == first.u.shape and all(
            np.abs(new - old).max() <= GRID_TOLERANCE * np.ptp(old) / len(old)
            for new, old in ((field.x, first.x), (field.y, first.y))
        )
        if not same or (field.length_unit, field.velocity_unit) != (first.length_unit, first.velocity_unit):
            raise UserError(
                f"{where}: {_outline(field)}, but the first frame has {_outline(first)}. "
                "If it is truncated, export it again; else remove it, or import the two sets separately."
            )
        return field


def _vector_files(layout: Layout) -> Wanted:
    return Wanted(
        "vector",
        "run/B*.txt",
        "import",
        lambda file: file.suffix.lower() in SUFFIXES,
        lambda file, stack: open_source(file, layout, stack),
    )


def open_frames(path: str | Path, number_step: int | None = None, **layout: Any) -> Frames:
    """Open a folder, a glob pattern or one file. The keywords are those of a study's `[import]` section."""
    return Frames(Path(path).expanduser(), validate(Layout, layout, str(path)), number_step)


def describe(path: str | Path, **layout: Any) -> list[str]:
    """The lines that say what a file or folder holds, and which keys a study must give for it."""
    with open_frames(path, **layout) as frames:
        positions = np.unique(np.linspace(0, len(frames) - 1, SAMPLES).astype(int))
        facts = Facts(frames.first, frames.interval, frames.step)
        return summarise(facts, frames.numbers, (frames[position] for position in positions), frames.ignored)


def _outline(field: PlaneField) -> str:
    x, y = field.x, field.y
    return (
        f"{len(x)} x {len(y)} vectors in {field.velocity_unit or 'no stated unit'}, "
        f"x from {x[0]:g} to {x[-1]:g} and y from {y[0]:g} to {y[-1]:g} {field.length_unit or ''}".rstrip()
    )
