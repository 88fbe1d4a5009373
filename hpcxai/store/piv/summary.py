"""Say what a series holds, before it is imported."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from hpcxai.store.piv.field import PlaneField
from hpcxai.store.piv.scales import QUESTIONS, Facts


def summarise(facts: Facts, numbers: np.ndarray, sample: Iterable[PlaneField], ignored: list[Path]) -> list[str]:
    first, fields = facts.field, list(sample)
    valid = np.array([field.valid for field in fields])
    u, v = np.where(valid, np.array([(field.u, field.v) for field in fields]).swapaxes(0, 1), np.nan)
    gaps = [str(number) for number in numbers[:-1][np.diff(numbers) > 1]]
    lost = numbers[-1] + 1 - len(numbers)
    zeros = np.mean((u == 0) & (v == 0))
    unknown = sorted({name for field in fields for name in field.unknown_flags})
    lines = {
        "format": first.format + (", with a third component, which is not imported" if first.w is not None else ""),
        "columns": ", ".join(f"{role} = {label}" for role, label in first.names),
        "frames": f"{len(numbers)}" + (f", in files numbered in steps of {facts.step}" if facts.step > 1 else ""),
        "gaps": f"after frame {_some(gaps)}; frames missing: {lost}" if gaps else "none",
        "ignored files": _some([file.name for file in ignored]),
        "grid": f"{len(first.x)} x {len(first.y)}, x from {first.x[0]:g} to {first.x[-1]:g}, "
        f"y from {first.y[0]:g} to {first.y[-1]:g}",
        "units": f"length {first.length_unit or 'unstated'}, velocity {first.velocity_unit or 'unstated'}",
        "interval": f"{facts.interval:g} s" if facts.interval else "unstated",
        "invalid": f"{1 - valid.mean():.2%} of the vectors in {len(fields)} of {len(numbers)} frames",
        "exact zeros": f"{zeros:.1%}; if they mark missing vectors, set import.zeros_invalid" * int(zeros > 0.01),
        "unknown flags": _some(unknown) and f"{_some(unknown)}; not applied unless import.good_flags explains them",
        "mean flow": _mean_flow(u[valid], v[valid]),
        "continuity": _continuity(u, v),
    }
    asked = [f"  import.{key}: {QUESTIONS[key]}" for key, value in facts.answers({}).items() if value is None]
    return [
        *(f"{name}: {text}" for name, text in lines.items() if text),
        "besides import.path, import.diameter and import.exit_speed, the study must give:",
        *asked,
    ]


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def _mean_flow(u: np.ndarray, v: np.ndarray) -> str:
    if not u.size:
        return ""
    name, mean = max(("x", u.mean()), ("y", v.mean()), key=lambda pair: abs(pair[1]))
    return f"u = {u.mean():.3g}, v = {v.mean():.3g}, mostly along {'-' if mean < 0 else '+'}{name} (a hint only)"


def _continuity(u: np.ndarray, v: np.ndarray) -> str:
    """In incompressible flow du/dx and dv/dy tend to cancel, so their signs show whether v points along y."""
    product = (u[:, 1:-1, 2:] - u[:, 1:-1, :-2]) * (v[:, 2:, 1:-1] - v[:, :-2, 1:-1])
    votes = np.sign(product[np.isfinite(product)])
    if votes.size < 100 or abs(votes.mean()) < 0.1:
        return ""
    if votes.mean() < 0:
        return "v seems to point along y (a hint only)"
    return "v seems to point against y, so import.v_axis may be the opposite of import.y_axis (a hint only)"
