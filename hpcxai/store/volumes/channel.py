"""Another solver's channel snapshots, on our grid but still in their own units."""

import math
from contextlib import ExitStack
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hpcxai.errors import UserError
from hpcxai.grid import Grid
from hpcxai.limits import MOST_PERIODIC_POINTS, MOST_SNAPSHOTS, MOST_WALL_POINTS
from hpcxai.store.foreign.listing import list_series
from hpcxai.store.volumes.fields import SPACE, Fields, absent, vector_names
from hpcxai.store.volumes.file import VolumeFile, volume_files
from hpcxai.store.volumes.placement import periodic, place, repeats_end, wall_normal
from hpcxai.store.volumes.settings import VolumeSettings


class Entry(NamedTuple):
    """A snapshot in the files."""

    path: Path
    place: int
    """Along the file's time axis."""
    number: int
    """The number in the file's name or, where files hold several snapshots, the count from 0."""
    time: float


@dataclass(frozen=True)
class _Setup:
    """What every file of a series must agree on. None stands for what neither the file nor the settings give."""

    shape: tuple[int, ...]
    fields: list[str]
    viscosity: float | None
    y: np.ndarray | None
    z: np.ndarray | None
    x: np.ndarray | None
    lz: float | None
    lx: float | None

    def difference(self, other: "_Setup") -> str | None:
        for name, mine in vars(self).items():
            theirs = getattr(other, name)
            if isinstance(mine, float | np.ndarray) and theirs is not None:
                if np.abs(mine - theirs).max() > 1e-5 * np.abs(mine).max():
                    return name
            elif not np.array_equal(mine, theirs):
                return name
        return None


class ChannelFiles:
    """Building it reads every file's header, and the first file's first snapshot. Close it after reading."""

    def __init__(self, settings: VolumeSettings) -> None:
        self._settings, self._stack = settings, ExitStack()
        self._open: Fields | None = None
        numbered, self.ignored = list_series(
            settings.path, volume_files("snapshot", settings, "import", velocity_names)
        )
        try:
            first = self._fields(next(iter(numbered.values())))
            _check_size(first)
            setup = _setup(first, settings)
            self._lay_out(first, setup)
            self.entries = self._list_entries(numbered, setup)
        finally:
            self.close()

    def read(self, entry: Entry) -> np.ndarray:
        """u, v, w and, if it is among `names`, p: float32, (field, y, z, x)."""
        fields, stack = self._fields(entry.path), np.zeros((len(self.names), *self.grid.shape), np.float32)
        for name, out in zip(self.names, stack, strict=True):
            place(fields.read(name, entry.place), self.placement, out, copy_to_walls=name == "p")
        return stack

    def close(self) -> None:
        self._open = None
        self._stack.close()

    def _fields(self, path: Path) -> Fields:
        """The last file stays open, since it may hold the next snapshot too."""
        if not self._open or self._open.file.path != path:
            self.close()
            self._open = channel_fields(VolumeFile(path, self._settings, "import", self._stack), self._settings)
        return self._open

    def _lay_out(self, first: Fields, setup: _Setup) -> None:
        path = first.file.path
        if setup.y is None:
            raise UserError(f"{path}: has no list of y points. Name it in import.variables, or give import.y.")
        if not setup.viscosity or setup.viscosity < 0:
            raise UserError(f"{path}: states no viscosity. Set import.viscosity, in the units of the files.")
        along_y, y, self.half_height = wall_normal(setup.y, self._settings.walls, path)
        repeats = np.any([_repeats(first.read(name)) for name in "uvw"], axis=0)
        along_z, lz = periodic("z", setup.shape[1], setup.z, setup.lz, repeats[0], path)
        along_x, lx = periodic("x", setup.shape[2], setup.x, setup.lx, repeats[1], path)
        self.grid = Grid.channel(y, along_x.kept, along_z.kept, lx / self.half_height, lz / self.half_height)
        self.placement, self.names, self.viscosity = (along_y, along_z, along_x), setup.fields, setup.viscosity

    def _list_entries(self, numbered: dict[int, Path], first: _Setup) -> list[Entry]:
        entries: list[Entry] = []
        step, turns = self._settings.time_per_number, []
        for number, path in numbered.items():
            fields = self._fields(path)
            if name := first.difference(_setup(fields, self._settings)):
                raise UserError(
                    f"{path}: differs from {next(iter(numbered.values())).name} in its {name}. "
                    "Remove it, or import the two sets separately."
                )
            if len(entries) + fields.count > MOST_SNAPSHOTS:
                raise UserError(f"{self._settings.path}: holds over {MOST_SNAPSHOTS:,} snapshots. Import fewer files.")
            times = np.zeros(fields.count) if step else fields.file.points("t", fields.count)
            if times is None:
                raise UserError(f"{path}: states no time. Name it in import.variables, or set import.time_per_number.")
            entries += [Entry(path, place, number, float(time)) for place, time in enumerate(times)]
            turns.append(_turns(fields))
        if len(entries) == len(numbered):
            return [entry._replace(time=entry.number * step) for entry in entries] if step else entries
        if step:
            ticks = zip(entries, _end_to_end(numbered, turns), strict=True)
            entries = [entry._replace(time=tick * step) for entry, tick in ticks]
        return [entry._replace(number=number) for number, entry in enumerate(entries)]


def _check_size(fields: Fields) -> None:
    ny, nz, nx = fields.shape
    if ny > MOST_WALL_POINTS or max(nx, nz) > MOST_PERIODIC_POINTS:
        raise UserError(
            f"{fields.file.path}: claims {nx} x {ny} x {nz} points, but a channel has at most {MOST_WALL_POINTS:,} "
            f"between its walls and {MOST_PERIODIC_POINTS:,} along them. Check import.axes, or write it again."
        )


def _turns(fields: Fields) -> np.ndarray:
    """Each snapshot's place in its file, where a missing group, as in step_10, step_20, step_40, keeps its own."""
    numbers = fields.file.group_numbers - fields.file.group_numbers[0]
    return numbers // np.gcd.reduce(numbers) if len(numbers) == fields.count > 1 else np.arange(fields.count)


def _end_to_end(numbered: dict[int, Path], turns: list[np.ndarray]) -> list[int]:
    """The turns of all files. They may count the files, or the steps before each."""
    lengths = [int(each[-1]) + 1 for each in turns]
    rises = [later - earlier for earlier, later in pairwise(numbered)]
    if len(set(rises)) > 1 and len(set(map(Fraction, rises, lengths))) > 1:
        after = list(numbered.values())[rises.index(max(rises))]
        raise UserError(
            f"{after}: a file seems to be missing after this one, and without stored times the gap cannot be kept. "
            "Put it back, or set import.path to files that follow one another."
        )
    return [start + int(turn) for start, each in zip(accumulate([0, *lengths]), turns, strict=False) for turn in each]


def velocity_names(file: VolumeFile) -> dict[str, str]:
    if names := vector_names(file):
        return names
    raise absent(file, "velocity of three components", '{u = "...", v = "...", w = "..."} or {stack = "..."}')


def channel_fields(file: VolumeFile, settings: VolumeSettings) -> Fields:
    names = velocity_names(file)
    if settings.use_pressure and (pressure := file.name_of("p", file.arrays(3))):
        names["p"] = pressure
    lengths = {str(role): math.prod(line.shape) for role in (*SPACE, "t") if (line := file.line(role))}
    if isinstance(settings.y, list):
        lengths["y"] = len(settings.y)
    if file.is_authors:
        lengths |= {letter: round(file.scalar(f"m{letter}") or 0) for letter in "zx"}
    return Fields.of(file, names, lengths)


def stated_viscosity(file: VolumeFile) -> float | None:
    """Elsewhere than in the authors' files, Re may be built on any speed and length."""
    reynolds = file.scalar("Re") if file.is_authors else None
    return file.scalar(file.name_of("viscosity")) or (1 / reynolds if reynolds else None)


def stated_period(file: VolumeFile, letter: str) -> float | None:
    wavenumber = file.scalar({"x": "alp", "z": "bet"}[letter]) if file.is_authors else None
    return 2 * math.pi / wavenumber if wavenumber else None


def _setup(fields: Fields, settings: VolumeSettings) -> _Setup:
    file, (ny, nz, nx) = fields.file, fields.shape
    return _Setup(
        fields.shape,
        [name for name in "uvw" + "p" * settings.use_pressure if name in fields.variables],
        settings.viscosity or stated_viscosity(file),
        file.points("y", ny) if settings.y is None else _given_y(settings, ny, file.path),
        file.points("z", nz),
        file.points("x", nx),
        settings.lz or stated_period(file, "z"),
        settings.lx or stated_period(file, "x"),
    )


def _given_y(settings: VolumeSettings, count: int, path: Path) -> np.ndarray:
    if isinstance(settings.y, str):
        low, high = sorted(settings.walls or (-1, 1))
        cosines = np.cos(np.linspace(0, np.pi, count)) * (1 if settings.y == "cos" else -1)
        return low + (high - low) * (cosines + 1) / 2
    if len(y := np.array(settings.y)) != count:
        raise UserError(f"{path}: has {count} points along y, but import.y lists {len(y)}. Check it and import.axes.")
    return y


def _repeats(field: np.ndarray) -> list[bool]:
    return [repeats_end(field, axis) for axis in (1, 2)]
