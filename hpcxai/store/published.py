"""Published channel profiles in wall units: text tables as Moser, Kim and Mansour's and Iwamoto's are."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from hpcxai.errors import UserError
from hpcxai.limits import LARGEST_PUBLISHED_FILE
from hpcxai.store.files import read_error

COLUMNS = {
    "U_plus": ("umean", "u_mean"),
    "u_rms_plus": ("u_rms", "r_uu"),
    "v_rms_plus": ("v_rms", "r_vv"),
    "w_rms_plus": ("w_rms", "r_ww"),
    "uv_plus": ("r_uv", "-uv"),
    "production": ("produc", "prod"),
    "turbulent_transport": ("t-diff", "turb_diff"),
    "velocity_pressure_gradient": ("p-diff", "pres_diff"),  # The pressure-strain of k is zero.
    "viscous_diffusion": ("v-diff", "visc_diff"),
    "dissipation": ("dissip", "diss"),
    "sum": ("bal", "residual"),
}
OTHER_BUDGET = re.compile(r"budget (for|of) (?!k\b)|balance equation for (?!kinetic)")


@dataclass(frozen=True)
class Published:
    profiles: pd.DataFrame
    """`y_plus`, and the `COLUMNS`."""
    re_tau: float
    files: list[str]
    credit: list[str]
    """The lines in which the files name their authors and the work to cite."""


def _tables(lines: list[str]) -> Iterator[pd.DataFrame]:
    """Each run of numbers under a heading that names y+, but for the budgets of single stresses."""
    comments: list[str] = []
    rows: list[list[str]] = []
    for number, line in enumerate([*(line.lower() for line in lines), "end"], 1):
        cells = re.split(r"[\s,;]+", line.replace('"', "").strip(" \t#%,;"))
        if cells == [""]:
            continue
        if re.fullmatch(r'[-+\d\s.,;e"]*', line) and re.search(r"\d", cells[-1]):
            rows.append(cells)
            continue
        if rows:
            names = comments[-1].split() if comments else []
            if "y+" in names and not OTHER_BUDGET.search("\n".join(comments)):
                # Such a row would end the table early, and its last y+ is taken for Re_tau.
                if len(cells) == len(names) and re.match(r"[-+\s]*\d", line):
                    raise ValueError(f"line {number} has a value that is no number")
                yield _table(names, rows)
            comments, rows = [], []
        comments.append(" ".join(cells))


def _table(names: list[str], rows: list[list[str]]) -> pd.DataFrame:
    if row := next((row for row in rows if len(row) != len(names)), None):
        raise ValueError(f"a row has {len(row)} values under {len(names)} names, as after a cut or with decimal commas")
    table = pd.DataFrame(np.array(rows, float), columns=names)
    if not np.isfinite(table.to_numpy()).all():
        raise ValueError("it has an infinite value")
    return table.loc[:, ~table.columns.duplicated()]


def _credit(text: str) -> list[str]:
    found = re.findall(r"(?m)^#\s*(?:Authors:|Reference:|\[\d+\]).*(?:\n#\s{4,}\S.*)*", text)
    return [" ".join(entry.replace("#", " ").split()) for entry in found]


def read_published(paths: Sequence[Path]) -> Published:
    """Join the tables of one case's files."""
    tables, credit = [], []
    for path in paths:
        try:
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                text = file.read(LARGEST_PUBLISHED_FILE + 1)
            if len(text) > LARGEST_PUBLISHED_FILE:
                raise ValueError(f"it is over {LARGEST_PUBLISHED_FILE:,} bytes")
            found = list(_tables(text.split("\n")))
        except (IsADirectoryError, ValueError) as error:
            raise UserError(f"{path}: is no table of profiles ({error}). Name the published text files.") from error
        except OSError as error:
            raise read_error(path, error) from error
        if not found:
            raise UserError(f"{path}: has no table with a y+ column. Name the files of means, stresses and k budget.")
        tables += [(path, table) for table in found if any(key in table for key in chain(*COLUMNS.values()))]
        credit += _credit(text)
    columns = {name: table[name] for _, table in tables for name in table}
    profiles = {name: _column(columns, name, paths) for name in COLUMNS}
    first = tables[0][1]["y+"]
    for path, table in tables:
        if len(table) != len(first) or not np.allclose(table["y+"], first, rtol=1e-3):
            raise UserError(f"{path}: has other y+ than {paths[0]}, so it is of another case. Give one case's files.")
    if len(first) < 4 or first.iloc[0] != 0 or not (np.diff(first) > 0).all():
        raise UserError(f"{paths[0]}: its y+ must rise from 0 at the wall to the centre. Give the whole table.")
    names = [path.name for path in paths]
    return Published(
        pd.DataFrame({"y_plus": first} | profiles), float(first.iloc[-1]), names, list(dict.fromkeys(credit))
    )


def _column(columns: dict[str, pd.Series], name: str, paths: Sequence[Path]) -> pd.Series:
    key = next((key for key in COLUMNS[name] if key in columns), None)
    if key is None:
        raise UserError(
            f"{', '.join(map(str, paths))}: no column is named {' or '.join(COLUMNS[name])}. Give the case's files of "
            "means, stresses and k budget together."
        )
    if key.startswith("r_") and "rms" in name:
        return columns[key].clip(lower=0) ** 0.5
    return -columns[key] if key.startswith("-") else columns[key]
