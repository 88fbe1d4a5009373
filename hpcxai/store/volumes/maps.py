"""A user's own attributions or masks, brought onto the flow's grid."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from hpcxai.errors import UserError
from hpcxai.grid import Grid
from hpcxai.store.foreign.listing import list_series
from hpcxai.store.volumes.fields import SPACE, Fields, absent, vector_names
from hpcxai.store.volumes.file import VolumeFile, volume_files
from hpcxai.store.volumes.placement import Along, place
from hpcxai.store.volumes.settings import OwnSettings, Role


class Maps:
    """`placement` leads from the points of the maps to `grid`."""

    def __init__(self, settings: OwnSettings, section: str, grid: Grid, placement: tuple[Along, ...]) -> None:
        self._settings, self._section, self._grid, self._placement = settings, section, grid, placement
        self._lengths = {
            str(role): along.count for role, along in zip(SPACE, placement, strict=True) if along.count > 1
        }

    def files(self) -> dict[int, Path]:
        """By the numbers in their names."""
        return list_series(self._settings.path, volume_files("map", self._settings, self._section, self._names))[0]

    def names(self, path: Path) -> list[str]:
        """The datasets that `read` gives."""
        with ExitStack() as stack:
            return self._datasets(self._fields(path, stack))

    def read(self, path: Path) -> dict[str, np.ndarray]:
        """Float32 u, v and w or `map`, or uint8 `mask`, each (y, z, x). Added walls are zero."""
        with ExitStack() as stack:
            fields = self._fields(path, stack)
            placement = tuple(map(_oriented, [fields.file] * 3, SPACE, self._placement))
            if self._settings.kind == "masks":
                return {"mask": place(fields.read("map") != 0, placement, np.zeros(self._grid.shape, np.uint8))}
            return {
                name: place(fields.read(name), placement, np.zeros(self._grid.shape, np.float32))
                for name in self._datasets(fields)
            }

    def _datasets(self, fields: Fields) -> list[str]:
        return ["mask"] if self._settings.kind == "masks" else [name for name in fields.variables if name != "p"]

    def _names(self, file: VolumeFile) -> dict[str, str]:
        arrays = file.arrays(len(self._lengths))
        may_be_vector = self._settings.kind == "attributions" and "map" not in (self._settings.variables or {})
        if may_be_vector and (names := vector_names(file, len(self._lengths))):
            return names
        if name := file.name_of("map", arrays) or (arrays[0] if len(arrays) == 1 else None):
            return {"map": name}
        raise absent(file, "single map", '{map = "..."}' + ', {stack = "..."} or {u = "...", ...}' * may_be_vector)

    def _fields(self, path: Path, stack: ExitStack) -> Fields:
        file = VolumeFile(path, self._settings, self._section, stack)
        fields = Fields.of(file, self._names(file), self._lengths, "".join(self._lengths))
        if fields.sizes != self._lengths:
            found, wanted = (
                ", ".join(f"{n} along {axis}" for axis, n in one.items()) for one in (fields.sizes, self._lengths)
            )
            raise UserError(
                f"{path}: has {found}, but one snapshot of the flow has {wanted}. "
                f"Check {self._section}.axes, and save a file for each snapshot."
            )
        return fields


def _oriented(file: VolumeFile, role: Role, along: Along) -> Along:
    """A map that has coordinates says itself which way they run."""
    points = file.points(role, along.count) if along.count > 1 else None
    return along if points is None else replace(along, flipped=bool(points[0] > points[-1]))
