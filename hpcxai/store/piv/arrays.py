"""The one reader of array formats: named variables, with axes in any order."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import permutations
from math import prod

import numpy as np

from hpcxai.errors import UserError
from hpcxai.limits import MOST_SNAPSHOTS, MOST_VECTORS
from hpcxai.store.foreign.variables import Variable
from hpcxai.store.piv.field import PlaneField, Source
from hpcxai.store.piv.flags import is_flag, parse_legend
from hpcxai.store.piv.names import find_roles, roles_of, split_label
from hpcxai.store.piv.placement import Column, assemble
from hpcxai.store.piv.settings import Layout, Role

COORDINATES: tuple[Role, ...] = ("x", "y")


def _legend(variable: Variable) -> dict[int, str]:
    codes = np.ravel(variable.attributes.get("flag_values", []))
    conventional = dict(zip(map(int, codes), variable.text("flag_meanings").split(), strict=False))
    return conventional or parse_legend(variable.text("flag_meaning"))


def open_arrays(variables: Mapping[str, Variable], format: str, layout: Layout, where: str) -> Source:
    if "c" in (layout.axes or ""):
        variables, layout = _split_components(variables, layout, where)
    units = {name: variable.text("units") or split_label(name)[1] for name, variable in variables.items()}
    roles = find_roles(units, layout, "uv", where)
    if "x" in roles or "y" in roles:
        roles = find_roles(units, layout, "xyuv", where)
    time, u = roles.pop("t", None), variables[roles["u"]]
    order = _axis_order(u, {role: variables[roles[role]] for role in COORDINATES if role in roles}, layout, where)
    axis = order.index("t") if "t" in order else None
    count, plane = 1 if axis is None else u.sizes[axis], _plane(u, order)
    if not 0 < count <= MOST_SNAPSHOTS or not 0 < prod(plane) <= MOST_VECTORS:
        raise UserError(
            f"{where}: {roles['u']} claims the shape {u.shape}, but a file has 1 to {MOST_SNAPSHOTS:,} frames of 1 to "
            f"{MOST_VECTORS:,} vectors. Check import.axes, or export it again."
        )
    if variables[roles["v"]].sizes != u.sizes:
        raise UserError(f"{where}: {roles['u']} and {roles['v']} differ in shape. Check import.variables.")
    fields = {name for name, variable in variables.items() if variable.sizes in (u.sizes, plane)}
    flags = [name for name in variables if name in fields and is_flag(name, layout)]
    axes = dict(zip(order.replace("t", ""), np.indices(plane), strict=True))

    def column(name: str, position: int) -> Column:
        variable = variables[name]
        values = variable.values(axis if variable.sizes == u.sizes else None, position)
        if values.shape != plane:
            raise UserError(f"{where}, frame {position}: {name} has the shape {values.shape}, not {plane}.")
        return Column(values.ravel(), units[name], _legend(variable), name)

    def line(role: Role, position: int) -> Column:
        if role not in roles:
            return Column(axes[role].ravel().astype(np.float64), "index")
        variable = variables[roles[role]]
        points = variable.values(0 if len(variable.sizes) > 1 else None, position)
        return Column(points[axes[role].ravel()], units[roles[role]], label=roles[role])

    def read(position: int) -> PlaneField:
        columns = {role: column(name, position) for role, name in roles.items() if name in fields}
        columns |= {role: line(role, position) for role in COORDINATES if role not in columns}
        return assemble(columns, {name: column(name, position) for name in flags}, format, layout, where)

    if time is None or prod(variables[time].shape) != count:
        return Source(count, read)
    return Source(count, read, variables[time].values().ravel(), units[time])


def _split_components(
    variables: Mapping[str, Variable], layout: Layout, where: str
) -> tuple[dict[str, Variable], Layout]:
    """Make a variable of each component of the one array that holds (u, v) or (u, v, w) along the axis c."""
    axes, given = layout.axes or "", layout.variables or {}
    axis = axes.index("c")
    names = [
        name
        for name, one in variables.items()
        if len(one.shape) == len(axes) and one.shape[axis] in (2, 3) and given.get("u", name) == name
    ]
    if len(names) != 1:
        raise UserError(
            f'{where}: import.axes is "{axes}", which fits {" and ".join(names) or "no array"}. One array must '
            'hold 2 or 3 components along c. Correct it, or name that array with import.variables = {u = "..."}.'
        )
    whole = variables[name := names[0]]

    whole = replace(whole, attributes={"units": split_label(name)[1] or "", **whole.attributes})
    labels = {role: f"{name}:{index}" for index, role in enumerate("uvw"[: whole.shape[axis]])}
    parts = {label: whole.part(axis, index) for index, label in enumerate(labels.values())}
    changes = {"axes": axes.replace("c", ""), "variables": dict([*given.items(), *labels.items()])}
    return {**variables, **parts}, layout.model_copy(update=changes)


def _plane(u: Variable, order: str) -> tuple[int, ...]:
    return tuple(size for size, letter in zip(u.sizes, order, strict=True) if letter != "t")


def _axis_order(u: Variable, coordinates: Mapping[Role, Variable], layout: Layout, where: str) -> str:
    """A letter for each of `u.sizes`: the one order that fits the settings, axis names and coordinates."""

    def fits(order: str) -> bool:
        names = [name for name, size in zip(u.dimensions, u.shape, strict=False) if size != 1]
        return all(roles_of(name) <= {letter} for name, letter in zip(names, order, strict=False)) or bool(layout.axes)

    def lined(order: str) -> bool:
        """Whether x and y are lists of grid lines, stored once or in a cell for each frame."""
        sizes = dict(zip(order, u.sizes, strict=True))
        return "p" not in order and all(
            one.sizes == ((sizes.get("t"), sizes[role]) if one.dimensions == ("t",) else (sizes[role],))
            for role, one in coordinates.items()
        )

    def meshed(order: str) -> bool:
        return bool(coordinates) and all(one.sizes in (u.sizes, _plane(u, order)) for one in coordinates.values())

    # p stands for a flat list of points.
    orders = possible = ["".join(order) for letters in ("p", "tp", "yx", "tyx") for order in permutations(letters)]
    if layout.axes and len(layout.axes) == len(u.shape):
        orders = ["".join(letter for letter, size in zip(layout.axes, u.shape, strict=True) if size != 1)]
    elif layout.axes:
        orders = [layout.axes]
    orders = [order for order in orders if len(order) == len(u.sizes) and order in possible]
    orders = [order for order in orders if fits(order) and (meshed(order) or lined(order))]
    if "yx" in orders and meshed("yx"):
        return "yx"
    # Where every vector has its own coordinates, only the place of the time axis matters.
    if len({order.find("t") if meshed(order) else order for order in orders}) == 1:
        return orders[0]
    shapes = "".join(f", {role} {variable.shape}" for role, variable in coordinates.items())
    raise UserError(
        f"{where}: cannot tell the order of the axes from the shapes: u {u.shape}{shapes}. "
        'Set import.axes to their order, such as "tyx" or "yxt". Only one plane can be read.'
    )
