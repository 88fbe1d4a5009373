"""Find x, y, u and v among the names of columns or variables."""

import re
from collections.abc import Mapping
from functools import lru_cache
from itertools import product

from hpcxai.errors import UserError, suggestion
from hpcxai.store.foreign.faults import OtherContent
from hpcxai.store.piv.settings import Layout, Role
from hpcxai.store.piv.units import SECONDS, canonical, in_pixels

_POSITION = "{a} pos{a} {a}pos position{a} {a}position {a}coordinate coordinate{a} {a}grid"
_VELOCITY = "{c} v{a} u{a} velocity{c} {c}velocity velocity{a} {a}velocity vel{a} {c}vel intensity{a} {c}pix"
_BRACKETS = re.compile(r"[\[(]([^\[\]()]*)[\])]")
_SINGLE: tuple[Role, ...] = ("x", "y", "t")
_ALIASES: dict[Role, list[str]] = {
    "x": _POSITION.format(a="x").split(),
    "y": _POSITION.format(a="y").split(),
    "u": _VELOCITY.format(a="x", c="u").split(),
    "v": _VELOCITY.format(a="y", c="v").split(),
    "w": _VELOCITY.format(a="z", c="w").split(),
    "t": ["t", "time", "reltime", "times", "timestamp", "frame"],
}


@lru_cache(maxsize=1024)
def split_label(label: str) -> tuple[str, str | None]:
    """The bare name and the unit of a label such as `x (mm)[mm]`, `U m/s`, `x_mm` or `Velocity u [m/s]`.

    Marks that make it another quantity stay in the name: `|V|`, `u'`, `Δu`, `u (rms) [m/s]`.
    """
    _, name, unit = _parts(label)
    return re.sub(r"""[\s_\-.,:;"#%$=(){}\[\]]""", "", re.sub("^'(.*?)'?$", r"\1", name).lower()), unit


@lru_cache(maxsize=1024)
def _parts(label: str) -> tuple[str, str, str | None]:
    """The group, the name as written, and the unit."""
    name, unit = label, None
    if brackets := _BRACKETS.findall(label):
        unit = brackets[-1].strip() or None
        name = _BRACKETS.sub(lambda one: "" if one[1] == brackets[-1] or canonical(one[1]) else one[1], label)
    else:
        for gap in re.finditer("[ _/]", label):
            if canonical(label[gap.end() :]):
                name, unit = label[: gap.start()], label[gap.end() :]
                break
    group, _, name = name.rpartition("/")
    return group, name.strip(), unit


def roles_of(label: str) -> set[Role]:
    return {role for role, aliases in _ALIASES.items() if split_label(label)[0] in aliases}


def find_roles(units: Mapping[str, str | None], layout: Layout, needed: str, where: str) -> dict[Role, str]:
    """The label that plays each role, given every label's unit. The roles in `needed` must be found."""
    found = dict(layout.variables or {})
    for label in found.values():
        if label not in units:
            raise OtherContent(f"{where}: import.variables names {label}, which is absent. {suggestion(label, units)}")
    # A capital T is a temperature, unless it has a unit of time.
    hot = [label for label in units if re.fullmatch(r"T(\W.*)?", label) and canonical(units[label]) not in SECONDS]
    free = [label for label in units if label not in (*found.values(), *hot)]
    options = {role: [label for label in free if role in roles_of(label)] for role in _ALIASES}
    options |= {role: [label] for role, label in found.items()}
    for role in _SINGLE:
        ranked = [(_rank(label, role, units[label]), {role: label}) for label in options[role]]
        found |= _best(ranked, where)
    found |= _velocities(options, found, units, where)
    if missing := [role for role in needed if role not in found]:
        raise OtherContent(
            f"{where}: found no {', '.join(missing)} among: {', '.join(list(units)[:40])}. "
            f'If this is a vector file, name them with import.variables = {{{missing[0]} = "..."}}.'
            + (' If one array holds both u and v, set import.axes, such as "tcyx".' if needed == "uv" else "")
        )
    return found


def _rank(label: str, role: Role, unit: str | None) -> tuple[int, ...]:
    """Physical units beat pixels, which beat the rest; then the outermost group and the plainest name win."""
    name = split_label(label)[0]
    plainness = _ALIASES[role].index(name) if name in _ALIASES[role] else 0
    return _unit_rank(role, unit), label.count("/"), plainness, label != name


def _unit_rank(role: Role, unit: str | None) -> int:
    known = canonical(unit)
    return 2 if not known or (known in SECONDS) != (role == "t") else int(in_pixels(unit))


def _family(label: str, role: Role) -> tuple[str, int] | None:
    """What the components of one vector share: their group, and a scheme such as u, v or Vx, Vy."""
    name = split_label(label)[0]
    return (_parts(label)[0], _ALIASES[role].index(name)) if name in _ALIASES[role] else None


def _velocities(
    options: Mapping[Role, list[str]], given: Mapping[Role, str], units: Mapping[str, str | None], where: str
) -> dict[Role, str]:
    """u and v as a pair from one family, since a lone U or V is often the speed, and the w that goes with them."""

    def unlike(first: str, second: str) -> int:
        cases = [_parts(label)[1][:1].isupper() for label in (first, second)]
        return (cases[0] != cases[1]) + (units[first] != units[second])

    ranked: list[tuple[tuple[int, ...], dict[Role, str]]] = []
    for u, v in product(options["u"], options["v"]):
        families = _family(u, "u"), _family(v, "v")
        if families[0] == families[1] or None in families or given.keys() >= {"u", "v"}:
            # A group for each frame is not further in than the file's top level.
            depth = sum("*" not in group for group in _parts(u)[0].split("/") if group)
            unit = max(_unit_rank("u", units[u]), _unit_rank("v", units[v]))
            qualified = bool(units[u]) and not canonical(units[u])
            ranked.append(((unit, unlike(u, v), depth, qualified), {"u": u, "v": v}))
    if not (pair := _best(ranked, where)):
        return {}
    thirds = [w for w in options["w"] if _family(w, "w") == _family(pair["u"], "u")]
    if thirds and "w" not in given:
        pair["w"] = min(thirds, key=lambda w: unlike(pair["u"], w))
    return pair


def _best(ranked: list[tuple[tuple[int, ...], dict[Role, str]]], where: str) -> dict[Role, str]:
    """The choice with the lowest rank. A tie is for the user to settle."""
    ranked = sorted(ranked, key=lambda one: one[0])
    if len(ranked) > 1 and ranked[0][0] == ranked[1][0]:
        first, second = ranked[0][1], ranked[1][1]
        example = ", ".join(f'{role} = "{label}"' for role, label in first.items())
        raise UserError(
            f"{where}: both {', '.join(first.values())} and {', '.join(second.values())} could be "
            f"{', '.join(first)}. Choose with import.variables = {{{example}}}."
        )
    return ranked[0][1] if ranked else {}
