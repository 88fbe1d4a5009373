"""What the lines above a table say: its format, column names, units, size and time."""

import csv
import re
from dataclasses import dataclass

from hpcxai.errors import UserError
from hpcxai.store.piv.flags import parse_legend
from hpcxai.store.piv.names import roles_of, split_label
from hpcxai.store.piv.settings import Layout

NUMBER = r"[-+]?(?:\d+(?:[.,]\d+|\.)?|\.\d+)(?:[eE][-+]?\d+)?"

_SIGNATURES = {
    "DaVis text": r"^#DaVis|Velocity u \[",
    "Dantec": r">>\*DATA\*<<|x \(mm\)\[mm\]",
    "PIVlab text": r"^PIVlab|Vector type \[|u \[px/frame\]",
    "Insight": r'"CHC"',
    "DaVis Tecplot": r'^TITLE\s*=\s*"B\d+"|"intensity-x"|"isValid"',
    "Tecplot": r"\bVARIABLES\s*=",
    "OpenPIV": r"^#\s*x\W+y\W+u\W+v\W.*\b(flags|mask)\b|^x\W+y\W+u\W+v\W+flags\W+mask\b",
}
_SIZES = (
    r"^#DaVis \S+ \dD-vector \d+ (\d+) (\d+)",
    r"Width=(\d+)\W+Height=(\d+)",
    r"\bZONE\b.*?\bI\s*=\s*(\d+)\W+J\s*=\s*(\d+)",
)
_FLAGS = re.IGNORECASE | re.MULTILINE
_LONGEST_LABELS = 5000
"""Longer lines are comments. Splitting one into labels takes the square of its length."""


@dataclass(frozen=True)
class Header:
    format: str
    labels: list[str]
    units: dict[str, str | None]
    legends: dict[str, dict[int, str]]


def split_cells(line: str, delimiter: str) -> list[str]:
    """The cells of a line. A blank as the delimiter stands for any run of white space."""
    line = " ".join(line.split()) if delimiter == " " else line.replace("\r", " ").rstrip("\n")
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def parse_header(text: str, row: list[str], layout: Layout, where: str) -> Header:
    """Read the lines above a table, whose first row has the given cells."""
    format = next((name for name, sign in _SIGNATURES.items() if re.search(sign, text, _FLAGS)), None)
    if re.search(r"\b(F|DATAPACKING)\s*=\s*BLOCK", text, _FLAGS):
        raise UserError(f"{where}: Tecplot BLOCK packing is not supported. Export it with POINT packing.")
    labels = _davis_labels(text) or _tecplot_labels(text) or _line_labels(text, row, layout)
    if labels is None:
        format, labels = format or "unnamed columns", []
    elif not _fits(labels, row):
        raise UserError(
            f"{where}: the header names {len(labels)} columns, but the first row has {len(row)}. "
            "Correct the header, or export the file again."
        )
    labels = [
        labels[index] if index < len(labels) and labels[index] else f"column {index + 1}" for index in range(len(row))
    ]
    # PIVview explains each column in a comment: # var 4: 'u' - velocity component X in [m/s]
    notes = dict(re.findall(r"^#[^'\n]*'(\w+)' - (.*)", text, _FLAGS))
    units = {label: split_label(label)[1] or split_label(notes.get(label, ""))[1] for label in labels}
    legends = {label: parse_legend(note) for label, note in notes.items()}
    return Header(format or "named columns", labels, units, legends)


def stated_size(text: str) -> int | None:
    """The number of vectors that a header promises."""
    sizes = (re.search(pattern, text, _FLAGS | re.DOTALL) for pattern in _SIZES)
    return next((int(size[1]) * int(size[2]) for size in sizes if size), None)


def stated_time(text: str) -> tuple[float, str | None] | None:
    """The time of Dantec's `TimeStamp:#3, 0.002 s` or of a Tecplot zone, and its unit."""
    stamp = re.search(rf"(?:^TimeStamp:\s*(?:#\d+,)?|SOLUTIONTIME\s*=)\s*({NUMBER}) *([mu]?s\b)?", text, _FLAGS)
    return (float(stamp[1].replace(",", ".")), stamp[2]) if stamp else None


def _fits(labels: list[str], row: list[str]) -> bool:
    """Whether there is a label for each cell, but for trailing delimiters on either line."""
    return not any(labels[len(row) :]) and not any(row[len(labels) :])


def _davis_labels(text: str) -> list[str] | None:
    if not (line := re.search(r"^#DaVis \S+ ([23])D-vector.*", text, _FLAGS)):
        return None
    units = re.findall(r'"[^"]*"\s+"\[?([^"\]]*)\]?"', line[0]) or [""]
    positions, velocities = "xyz"[: int(line[1])], "uvw"[: int(line[1])]
    return [f"{name} [{units[0]}]" for name in positions] + [f"{name} [{units[-1]}]" for name in velocities]


def _tecplot_labels(text: str) -> list[str] | None:
    if not (names := re.search(r"\bVARIABLES\s*=(.*?)(\bZONE\b|\bDATASETAUXDATA\b|^#|\Z)", text, _FLAGS | re.S)):
        return None
    return [(quoted or bare).strip() for quoted, bare in re.findall(r'"([^"]*)"|([^\s,]+)', names[1])]


def _line_labels(text: str, row: list[str], layout: Layout) -> list[str] | None:
    """The cells of the last line that names x, y, u and v; failing that, of a last line that fits the row."""
    chosen = {label: role for role, label in (layout.variables or {}).items()}
    lines = [line.lstrip("#% ").rstrip() for line in text.splitlines() if line.strip("#% \t,;")]
    lines = [line for line in lines if len(line) <= _LONGEST_LABELS]
    splits = [
        [
            *(split_cells(line, delimiter) for delimiter in ";\t,"),
            re.findall(r'[^\s"]+(?:\s*[\[(][^\])]*[\])])*', line),  # x [mm] y [mm]
            re.findall(r"\S[^\]]*\]", line),  # names with blanks in them, each ending in a unit
        ]
        for line in reversed(lines)
    ]
    for options in splits:
        named = [
            labels
            for labels in options
            if set("xyuv") <= {role for label in labels for role in {*roles_of(label), chosen.get(label)}}
        ]
        if named:
            return next((labels for labels in named if _fits(labels, row)), named[0])
    return next((labels for options in splits[:1] for labels in options if _fits(labels, row)), None)
