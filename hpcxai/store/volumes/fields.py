"""The fields of a file, read one at a time as (y, z, x) whatever the order of their axes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import permutations
from typing import cast

import numpy as np

from hpcxai.errors import UserError
from hpcxai.limits import LARGEST_VALUE, MOST_SNAPSHOTS, host_memory
from hpcxai.store.foreign.faults import OtherContent
from hpcxai.store.foreign.variables import Variable
from hpcxai.store.volumes.file import ALIASES, VolumeFile, bare
from hpcxai.store.volumes.settings import Role

SPACE: tuple[Role, ...] = ("y", "z", "x")
BYTES_A_CELL = 40
"""A snapshot with pressure in float32, and the work on one of its fields."""


@dataclass(frozen=True)
class Fields:
    file: VolumeFile
    variables: dict[str, Variable]
    """By their roles. They have one shape, with no axis of length 1."""
    order: str
    """A letter for each of their axes."""

    @classmethod
    def of(cls, file: VolumeFile, names: Mapping[str, str], lengths: Mapping[str, int], space: str = "yzx") -> "Fields":
        """From {role: variable}, and the known `lengths` of axes. A `stack` is split into its components."""
        variables = {role: _squeezed(file.variables[name]) for role, name in names.items()}
        role = next(iter(names))
        order = _axis_order(file, names[role], space + "c" * (role == "stack"), lengths)
        if role == "stack":
            variables |= _components(file, variables.pop("stack"), order.index("c"), "uvw"[: len(space)])
        fields = cls(file, variables, order.replace("c", ""))
        fields._check_shapes()
        return fields

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.order, next(iter(self.variables.values())).shape, strict=True))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.sizes.get(letter, 1) for letter in SPACE)

    @property
    def count(self) -> int:
        return self.sizes.get("t", 1)

    def read(self, role: str, place: int = 0) -> np.ndarray:
        """One field of the snapshot at a place along t: float64, (y, z, x)."""
        variable, order = self.variables[role], self.order.replace("t", "")
        if "t" in self.order:
            variable, label = variable.part(self.order.index("t"), place), f"{role} of snapshot {place}"
        else:
            label = role
        values = self.file.read(variable, label, LARGEST_VALUE)
        return values.transpose([order.index(letter) for letter in SPACE if letter in order]).reshape(self.shape)

    def _check_shapes(self) -> None:
        path, shapes = self.file.path, {role: variable.shape for role, variable in self.variables.items()}
        if len(set(shapes.values())) > 1:
            raise UserError(
                f"{path}: the fields differ in shape: {', '.join(f'{role} {one}' for role, one in shapes.items())}. "
                f"Check {self.file.section}.variables; interpolate staggered fields to the same points first."
                + f" With {self.file.section}.use_pressure = false, p is left out."
                * ("p" in shapes)
            )
        needed, memory = BYTES_A_CELL * math.prod(self.shape), host_memory()
        if not (0 < needed <= memory and 0 < self.count <= MOST_SNAPSHOTS):
            raise UserError(
                f"{path}: claims {self.count} snapshots of shape {self.shape}, each needing {needed / 2**30:.3g} "
                f"GiB of this machine's {memory / 2**30:.3g}. If that is so, use a larger machine; else write it again."
            )


def vector_names(file: VolumeFile, dimensions: int = 3) -> dict[str, str]:
    """{role: variable} of the components, or of the one array that stacks them. Empty if there are none."""
    arrays, given = file.arrays(dimensions), file.layout.variables or {}
    if "stack" not in given and "c" not in (file.layout.axes or ""):
        found = {role: file.name_of(cast(Role, role), arrays) for role in "uvw"[:dimensions]}
        if all(found.values()):
            return cast(dict[str, str], found)
        if any(list(found.values())[1:]):
            return {}
    stacks = [name for name in file.arrays(dimensions + 1) if _may_be_stack(file, name)]
    name = file.name_of("stack", stacks) or (stacks[0] if len(stacks) == 1 else None)
    return {"stack": name} if name else {}


def _may_be_stack(file: VolumeFile, name: str) -> bool:
    sizes = {len(file.layout.components)} if file.layout.components else {2, 3, 4}
    return "c" in (file.layout.axes or "") or (
        not file.layout.axes and not sizes.isdisjoint(file.variables[name].shape)
    )


def absent(file: VolumeFile, what: str, examples: str) -> OtherContent:
    listing = ", ".join(f"{name} {variable.shape}" for name, variable in list(file.variables.items())[:20])
    return OtherContent(
        f"{file.path}: found no {what} among: {listing or 'no arrays of numbers'}. "
        f"Name it with {file.section}.variables = {examples}."
    )


def _squeezed(variable: Variable) -> Variable:
    for axis in reversed(range(len(variable.shape))):
        if variable.shape[axis] == 1:
            variable = variable.part(axis, 0)
    return variable


def _components(file: VolumeFile, stack: Variable, axis: int, needed: str) -> dict[str, Variable]:
    letters = file.layout.components or needed
    if len(letters) != stack.shape[axis] or not set(needed) <= set(letters):
        raise UserError(
            f'{file.path}: has {stack.shape[axis]} entries along c, which are not "{letters}". Check '
            f'{file.section}.axes, or give a letter for each in {file.section}.components, such as "{needed}p".'
        )
    return {letter: stack.part(axis, letters.index(letter)) for letter in "uvwp" if letter in letters}


def _axis_order(file: VolumeFile, name: str, letters: str, lengths: Mapping[str, int]) -> str:
    """The order in the settings, or the only one that fits the axes' names and the known lengths."""
    variable, given = file.variables[name], file.layout.axes
    letters += "t" * (len(variable.sizes) > len(letters))
    if given:
        if len(given) == len(variable.shape):
            given = "".join(letter for letter, size in zip(given, variable.shape, strict=True) if size != 1)
        if sorted(given) != sorted(letters) or len(given) != len(variable.sizes):
            raise UserError(
                f'{file.path}: {file.section}.axes = "{file.layout.axes}" does not fit {name} of shape '
                f'{variable.shape}. Give a letter for each axis, out of "{letters}".'
            )
        return given
    named = [_letter(file, dimension) for dimension in _squeezed(variable).dimensions]

    def fits(order: str) -> bool:
        sizes = dict(zip(order, variable.sizes, strict=True))
        stacked = sizes.get("c", 0) <= len(file.layout.components or "uvwp")
        as_named = all(known in (None, letter) for known, letter in zip(named, order, strict=False))
        return stacked and as_named and all(lengths.get(letter, size) == size for letter, size in sizes.items())

    every = ["".join(order) for order in permutations(letters)] if len(letters) == len(variable.sizes) else []
    orders = [order for order in every if fits(order) and (order == "yzx" or not file.is_authors)]
    if len(orders) == 1:
        return orders[0]
    known = ", ".join(f"{count} along {letter}" for letter, count in lengths.items())
    choices = " or ".join(f'"{order}"' for order in orders[:6]) + " or another" * (len(orders) > 6)
    cause = f"it may be {choices}" if orders else f"none fits {known or 'it'}"
    raise UserError(
        f"{file.path}: cannot tell the order of the axes of {name}, of shape {variable.shape}: {cause}. "
        f"Set {file.section}.axes, with x streamwise, y wall-normal, z spanwise, t time and c the component."
    )


def _letter(file: VolumeFile, dimension: str) -> str | None:
    """The axis that a dimension's name stands for. It goes with the coordinate of that name."""
    name, given = bare(dimension).lower(), file.layout.variables or {}
    roles: tuple[Role, ...] = (*SPACE, "t")
    chosen = [role for role in roles if role in given and bare(given[role]).lower() == name]
    return next(iter(chosen or [role for role in roles if role not in given and name in ALIASES[role]]), None)
