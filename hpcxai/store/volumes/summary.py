"""Say what files of volumes hold, before they are imported."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hpcxai.errors import UserError
from hpcxai.store.foreign.faults import naming
from hpcxai.store.foreign.listing import list_series
from hpcxai.store.volumes.channel import channel_fields, stated_period, stated_viscosity, velocity_names
from hpcxai.store.volumes.fields import absent, vector_names
from hpcxai.store.volumes.file import VolumeFile, volume_files
from hpcxai.store.volumes.settings import Role, VolumeSettings


class Summary(NamedTuple):
    lines: list[str]
    certain: bool
    """Whether the files cannot be planes in time."""


def summarise(path: Path) -> Summary:
    """It raises OtherContent if no file has an array of three or more axes."""
    settings = VolumeSettings(kind="channel", path=path)
    numbered, ignored = _series(settings)
    first = next(iter(numbered.values()))
    with ExitStack() as stack, naming(first):
        file = VolumeFile(first, settings, "import", stack)
        _require_volumes(file)
        needed = [f"  {line}" for line in _needed(file, settings)]
        lines = [
            f"format: {file.contents.format}" + ", in the .h5.uvw layout" * file.is_authors,
            f"files: {len(numbered)}, numbered {min(numbered)} to {max(numbered)}",
            *[f"ignored files: {len(ignored)}, such as {one.name}" for one in ignored[:1]],
            *_listing(file),
            *_pressure(file),
            f'besides import.kind = "channel" and import.path, the study must give{":" if needed else " nothing"}',
            *needed,
        ]
        return Summary(lines, file.is_authors or _answer(lambda: _has_depth(file)))


def _series(settings: VolumeSettings) -> tuple[dict[int, Path], list[Path]]:
    """Of several series of volumes, the one with velocities."""
    try:
        return list_series(settings.path, volume_files("snapshot", settings, "import", _require_volumes))
    except UserError:
        return list_series(settings.path, volume_files("snapshot", settings, "import", velocity_names))


def _require_volumes(file: VolumeFile) -> None:
    if not file.arrays(3):
        raise absent(file, "array of three axes", "{...}")


def _has_depth(file: VolumeFile) -> bool:
    z = file.line("z")
    return bool(z and z.sizes and vector_names(file))


def _listing(file: VolumeFile) -> Iterator[str]:
    yield f"datasets of {file.path.name}:"
    for name, variable in file.contents.variables.items():
        axes = f" along {', '.join(one.lstrip('/') for one in variable.dimensions)}" if any(variable.dimensions) else ""
        value = "" if variable.sizes else f" = {variable.values():g}"
        notes = "".join(f", {key} {variable.text(key)}" for key in variable.attributes)
        yield f"  {name} {variable.shape}{axes}{value}{notes}"
    if attributes := {name: value for name, value in file.attributes.items() if not name.startswith("_")}:
        yield "attributes:"
        yield from (f"  {name} = {_text(value):.80}" for name, value in attributes.items())


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else " ".join(map(str, np.ravel(value)[:8]))


def _needed(file: VolumeFile, settings: VolumeSettings) -> Iterator[str]:
    try:
        channel_fields(file, settings)
    except UserError as error:
        yield str(error).removeprefix(f"{file.path}: ")
    questions: dict[Role, tuple[str, Callable[[], object]]] = {
        "y": ('y: the wall-normal points, as a list or "cos"', lambda: file.line("y")),
        "x": ("lx: the period in x", lambda: file.line("x") or stated_period(file, "x")),
        "z": ("lz: the period in z", lambda: file.line("z") or stated_period(file, "z")),
        "viscosity": ("viscosity: the kinematic viscosity, in the files' units", lambda: stated_viscosity(file)),
        "t": ("time_per_number: the time from one number to the next", lambda: file.line("t")),
    }
    for role, (text, ask) in questions.items():
        if not _answer(ask):
            yield f"import.{text}; or import.variables.{role}, if the files have it under another name"


def _pressure(file: VolumeFile) -> Iterator[str]:
    """It is optional, so nothing else would say that one of an unusual name is left out."""
    if len(file.arrays(3)) > 3 and not _answer(lambda: file.name_of("p", file.arrays(3))):
        yield "pressure: not found, so it will be solved for, unless import.variables.p names it"


def _answer(ask: Callable[[], object]) -> bool:
    """Whether the file gives an answer, and only one."""
    try:
        return bool(ask())
    except UserError:
        return False
