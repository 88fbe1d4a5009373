"""An open file of volumes, and which of its variables plays which role."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

import numpy as np

from hpcxai.errors import UserError, suggestion
from hpcxai.store.foreign.containers import list_classic_netcdf, list_hdf5, list_npy, list_npz
from hpcxai.store.foreign.faults import OtherContent, naming, signature
from hpcxai.store.foreign.listing import Wanted
from hpcxai.store.foreign.variables import Variable
from hpcxai.store.volumes.settings import Role, VolumeLayout

SUFFIXES = {".h5", ".hdf", ".hdf5", ".uvw", ".nc", ".nc4", ".cdf", ".npy", ".npz"}

_SIGNATURES = {
    b"\x89HDF": list_hdf5,
    b"CDF\x01": list_classic_netcdf,
    b"CDF\x02": list_classic_netcdf,
    b"PK\x03\x04": list_npz,
    b"\x93NUM": list_npy,
}
ALIASES: dict[Role, tuple[str, ...]] = {
    "u": ("u", "ux", "vx", "velocity_x"),
    "v": ("v", "uy", "vy", "velocity_y"),
    "w": ("w", "uz", "vz", "velocity_z"),
    "p": ("p", "pressure"),
    "stack": ("velocity", "uvw", "u"),
    "map": ("map", "mask"),
    "x": ("x",),
    "y": ("y",),
    "z": ("z",),
    "t": ("t", "time", "times"),
    "viscosity": ("nu", "viscosity"),
}


def bare(name: str) -> str:
    """Without its groups."""
    return name.rpartition("/")[2]


class VolumeFile:
    """It stays open until the stack closes. Numeric attributes of the file count as variables."""

    def __init__(self, path: Path, layout: VolumeLayout, section: str, stack: ExitStack) -> None:
        self.path, self.layout, self.section = path, layout, section
        lister = _SIGNATURES.get(signature(path))
        if not lister and path.suffix.lower() not in SUFFIXES:
            raise OtherContent(f"{path}: is not HDF5, NetCDF or NumPy. Set {section}.path to files of those formats.")
        with naming(path):  # HDF5's signature may come after a block of the user's.
            self.contents = (lister or list_hdf5)(path, stack)
            self.attributes = {str(name): value for name, value in self.contents.attributes.items()}
        numbers = {name: np.asarray(value) for name, value in self.attributes.items()}
        self.variables = {name: Variable.of(value) for name, value in numbers.items() if value.dtype.kind in "iuf"}
        self.variables |= self.contents.variables

    @property
    def is_authors(self) -> bool:
        """Whether it has the `.h5.uvw` layout, where Re, alp and bet have a known meaning."""
        return self.variables.keys() >= {"u", "v", "w", "y", "mx", "my", "mz"}

    def arrays(self, least_axes: int) -> list[str]:
        return [name for name, variable in self.variables.items() if len(variable.sizes) >= least_axes]

    def name_of(self, role: Role, among: list[str] | None = None) -> str | None:
        """The variable that the settings give the role, or else the one that is called so in any letter case."""
        given = self.layout.variables or {}
        if role in given:
            return self._given(role, given[role])
        # A capital T is a temperature.
        free = [name for name in (self.variables if among is None else among) if name not in (*given.values(), "T")]
        names = [name for name in free if bare(name).lower() in ALIASES[role]]
        names = [name for name in names if name == role] or names
        if len(names) > 1:
            raise UserError(
                f"{self.path}: both {names[0]} and {names[1]} could be {role}. "
                f'Choose with {self.section}.variables = {{{role} = "{names[0]}"}}.'
            )
        return names[0] if names else None

    def line(self, role: Role) -> Variable | None:
        """A coordinate or the times, if they are stored as a list."""
        name = self.name_of(role, [name for name, one in self.variables.items() if len(_once(one, role).sizes) <= 1])
        return None if name is None else _once(self.variables[name], role)

    def points(self, role: Role, count: int) -> np.ndarray | None:
        """The values of `line`, which must be `count` finite numbers."""
        if (line := self.line(role)) is None:
            return None
        if len(line.sizes) > 1 or math.prod(line.shape) != count:
            raise UserError(
                f"{self.path}: {role} has the shape {line.shape}, but the arrays have {count} along {role}. "
                f"Check {self.section}.axes and {self.section}.variables."
            )
        return self.read(line, role).ravel()

    def scalar(self, name: str | None) -> float | None:
        """A number that is stored once, or alike in each snapshot's group."""
        variable = self.variables.get(name or "")
        if variable is None or variable.sizes not in ((), self.group_numbers.shape):
            return None
        values = self.read(variable, str(name))
        return float(values.flat[0]) if np.ptp(values) == 0 else None

    @cached_property
    def group_numbers(self) -> np.ndarray:
        """Of the groups such as step_10, if there is one such series."""
        found = [one for name, one in self.variables.items() if name.endswith("*/frame")]
        return np.asarray(found[0].fetch((slice(None),))) if len(found) == 1 else np.zeros(1, int)

    def read(self, variable: Variable, label: str, largest: float = 1e30) -> np.ndarray:
        """In float64, without the axes of length 1. NetCDF fills what was never written with 9.97e36."""
        with naming(self.path):
            values = variable.values()
        if not -largest < values.min() <= values.max() < largest:
            raise UserError(
                f"{self.path}: {label} has missing, NaN or infinite values, or some beyond {largest:g}. "
                "Write the file again, or remove it."
            )
        return values

    def _given(self, role: Role, name: str) -> str:
        if name.lstrip("/") not in self.variables:
            raise OtherContent(
                f"{self.path}: {self.section}.variables gives {name} as {role}, but it is absent. "
                f"{suggestion(name, self.variables)}"
            )
        return name.lstrip("/")


def _once(variable: Variable, role: Role) -> Variable:
    """A coordinate that is repeated in a group for each snapshot is taken from the first."""
    repeated = role != "t" and variable.dimensions == ("t",) and len(variable.shape) > 1
    return variable.part(0, 0) if repeated else variable


def volume_files(noun: str, layout: VolumeLayout, section: str, probe: Callable[[VolumeFile], object]) -> Wanted:
    """For `list_series`. `probe` raises OtherContent for a file that lacks the wanted arrays."""
    return Wanted(
        noun,
        "run/field_*.h5",
        section,
        lambda file: not SUFFIXES.isdisjoint(suffix.lower() for suffix in file.suffixes),
        lambda path, stack: probe(VolumeFile(path, layout, section, stack)),
    )
