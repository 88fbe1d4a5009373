"""Write docs/settings.md from the settings classes: python docs/make_settings.py"""

import ast
import inspect
import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

from hpcxai.settings import Settings, sections_in
from hpcxai.study import Study

INTRODUCTION = """# Settings

A study is one TOML file; `hpcxai init` writes one. `--set section.key=value` overrides any key for one command.
Keys marked * may change in a folder that already has results: see [running a study](studies.md).
`docs/make_settings.py` writes this page from the code.
"""
BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}


def _descriptions(model: type[Settings]) -> dict[str, str]:
    bodies = [ast.parse(inspect.getsource(base)).body[0].body for base in model.__mro__ if issubclass(base, Settings)]
    return {
        field.target.id: " ".join(text.value.value.split())
        for field, text in itertools.pairwise(itertools.chain(*bodies))
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


def _choices(annotation: object) -> list[object]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [] if get_origin(annotation) is dict else [c for part in get_args(annotation) for c in _choices(part)]


def _bounds(rules: Sequence[object], annotation: object) -> list[str]:
    """The range of a number, in words. Pydantic keeps it in the field, or inside a union's Annotated."""
    if get_origin(annotation) is Annotated:
        annotation, *rules = get_args(annotation)
    if get_origin(annotation) in (Union, UnionType):
        return [bound for part in get_args(annotation) for bound in _bounds(rules, part)]
    rules = [each for rule in rules for each in getattr(rule, "metadata", [rule])]
    found = [(sign, getattr(rule, key)) for key, sign in BOUNDS.items() for rule in rules if hasattr(rule, key)]
    return [f"{sign}\N{NO-BREAK SPACE}{value:,}" for sign, value in found] if annotation in (int, float) else []


def _tables(model: type[Settings], section: str) -> Iterator[str]:
    purpose = " for a channel" if "kind" in model.model_fields else " for PIV"
    yield f"\n## {f'[{section}]' if section else 'Top level'}{purpose * (section == 'import')}\n"
    if section in ("import", "own.NAME"):
        yield f"{model.__doc__}\n"
    yield "| Key | Default | Range | Meaning |\n|---|---|---|---|"
    descriptions, nested = _descriptions(model), []
    for name, field in model.model_fields.items():
        if sections := sections_in(field.annotation):
            key = f"{section}.{field.alias or name}".lstrip(".") + ".NAME" * (get_origin(field.annotation) is dict)
            nested += [(kind, key) for kind in sections]
            continue
        default = field.get_default(call_default_factory=True)
        shown = (
            "required"
            if field.is_required()
            else "unset"
            if default is None
            else f"`{json.dumps(default, default=str)}`"
        )
        choices = ", ".join(f"`{choice}`" for choice in _choices(field.annotation))
        meaning = f"{choices}{'. ' * bool(choices)}{descriptions.get(name, '')}".strip()
        bounds = ", ".join(_bounds(field.metadata, field.annotation))
        yield f"| `{name}`{' *' * (name in model.free)} | {shown} | {bounds} | {meaning} |"
    for kind, name in nested:
        yield from _tables(kind, name)


def page() -> str:
    return INTRODUCTION + "\n".join(_tables(Study, "")) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("settings.md").write_text(page())
