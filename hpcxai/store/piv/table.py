"""The one reader of text formats: a header, then rows of numbers."""

import io
import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd

from hpcxai.errors import UserError
from hpcxai.limits import LARGEST_TEXT_FRAME, LONGEST_HEADER, MOST_SNAPSHOTS, MOST_VECTORS
from hpcxai.store.foreign.faults import OtherContent
from hpcxai.store.piv.field import PlaneField, Source
from hpcxai.store.piv.flags import is_flag
from hpcxai.store.piv.header import NUMBER, parse_header, split_cells, stated_size, stated_time
from hpcxai.store.piv.names import find_roles
from hpcxai.store.piv.placement import Column, assemble
from hpcxai.store.piv.settings import Layout, Role

_WINDOWS_NAN = r"[-+]?(?:nan\(\w*\)|1[.,]#(?:QNAN|SNAN|IND|INF)0*(?:e\+0+)?)"
_CELL = re.compile(rf"{NUMBER}|[-+]?(nan|inf|infinity)|{_WINDOWS_NAN}|#?n/?a|null|", re.IGNORECASE)
_LIKE_A_NUMBER = re.compile(r"[-+−(]?[.,]?\d[^a-df-z:/]*", re.IGNORECASE)
"""As a spreadsheet may show one: 1,200.5 or −3 or (2)."""
_POSITIONS: dict[Role, str] = {"x": "column 1", "y": "column 2", "u": "column 3", "v": "column 4"}


@dataclass(frozen=True)
class Block:
    """The bytes that hold one frame's rows, and what is stated about them."""

    start: int
    stop: int
    size: int | None
    time: tuple[float, str | None] | None


def open_table(path: Path, layout: Layout, stack: ExitStack) -> Source:
    table = Table(stack.enter_context(path.open("rb")), str(path), layout)
    stamps = [block.time for block in table.blocks if block.time]
    if len(stamps) < len(table.blocks):
        return Source(len(table.blocks), table.read)
    return Source(len(stamps), table.read, np.array([time for time, _ in stamps]), stamps[0][1])


class Table:
    """A text file with one frame, or with many: a Tecplot zone each, or told apart by a time column."""

    def __init__(self, file: BinaryIO, where: str, layout: Layout) -> None:
        self.file, self.where, self.layout = file, where, layout
        text, self.delimiter, self.first_row = self._skip_header()
        self.header = header = parse_header(text, self.first_row, layout, where)
        self.unnamed = all(label.startswith("column ") for label in header.labels)
        if self.unnamed and not layout.variables:
            layout = layout.model_copy(update={"variables": _POSITIONS})
        self.roles = find_roles(header.units, layout, "xyuv", where)
        others = [label for label in header.labels if label not in self.roles.values()]
        self.flags = [label for label in others if self.unnamed or is_flag(label, layout)]
        if "t" in self.roles:
            self.blocks = self._split_by_time(self.roles.pop("t"))
        else:
            self.blocks = self._split_by_zone(text)
        if len(self.blocks) > MOST_SNAPSHOTS:
            raise UserError(f"{where}: holds over {MOST_SNAPSHOTS:,} frames. Export fewer.")
        used = [*self.roles.values(), *self.flags]
        if repeated := [label for label in used if header.labels.count(label) > 1]:
            raise UserError(f"{where}: two columns are called {repeated[0]}. Rename or remove one.")
        self.used = {label: header.labels.index(label) for label in used}

    def read(self, position: int) -> PlaneField:
        header, block = self.header, self.blocks[position]
        where = f"{self.where}, frame {position}" if len(self.blocks) > 1 else self.where
        values = self._numbers(block)
        count = len(values[self.roles["x"]])
        if block.size not in (None, count):
            raise UserError(
                f"{where}: {count} rows, but the header promises {block.size}. "
                "The file is truncated or has missing or extra rows: export it again."
            )
        if self.unnamed and not self.layout.variables and self.flags and np.ptp(values["column 3"]) == 0:
            raise UserError(
                f"{where}: the columns have no names, and the third is constant, so it may be z. Name them "
                'with import.variables = {x = "column 1", y = "column 2", u = "column 4", v = "column 5"}.'
            )
        columns = {role: Column(values[label], header.units[label], label=label) for role, label in self.roles.items()}
        flags = {
            label: Column(values[label], legend=header.legends.get(label, {}))
            for label in self.flags
            # An unnamed column of fractions is a signal-to-noise ratio or the like.
            if not self.unnamed or (values[label] == np.rint(values[label])).all()
        }
        return assemble(columns, flags, header.format, self.layout, where)

    def _skip_header(self) -> tuple[str, str, list[str]]:
        """Move to the next row of numbers. Return the text above it, its delimiter and its cells."""
        text = line = ""
        while len(text) < LONGEST_HEADER and (raw := self.file.readline(LONGEST_HEADER)):
            above, line = line, _decode(raw)
            if b"\r" in raw.strip() and raw.count(b"\r") > 3 and b"\0" not in raw:
                raise OtherContent(f"{self.where}: its lines end in CR alone. Save it with LF or CRLF line ends.")
            for delimiter, cells in _splits(line):
                words = sum(not _CELL.fullmatch(cell) for cell in cells)
                if 4 * words < len(cells) and sum(map(bool, cells)) - words >= 2:
                    # Taking the first rows for a header would drop an edge of the grid without a word.
                    if len(split_cells(above, delimiter)) == len(cells):
                        self._refuse_misspelt_row(above)
                    self.file.seek(-len(raw), io.SEEK_CUR)
                    return text, delimiter, cells
            text += line
        if "\0" in text:
            raise OtherContent(f"{self.where}: is binary or UTF-16. Export it as text, in UTF-8 or ASCII.")
        self._refuse_misspelt_row(text.rstrip().rpartition("\n")[2], OtherContent)
        raise OtherContent(
            f"{self.where}: found no rows of four or more numbers. "
            "The file is truncated or holds no vectors: export it again."
        )

    def _refuse_misspelt_row(self, line: str, error: type[UserError] = UserError) -> None:
        for _, cells in _splits(line):
            if 2 * sum(bool(_LIKE_A_NUMBER.fullmatch(cell)) for cell in cells) >= len(cells) and (
                wrong := next((cell for cell in cells if not _CELL.fullmatch(cell)), None)
            ):
                raise error(
                    f"{self.where}: {wrong:.40} is not a number, in the row {line.strip()!r:.100}. Export plain "
                    "numbers, without thousands separators or units, and with NaN for missing ones."
                )

    def _split_by_zone(self, text: str) -> list[Block]:
        blocks, zoned = [], "Tecplot" in self.header.format
        while True:
            start, end = self.file.tell(), self.file.seek(0, io.SEEK_END)
            self.file.seek(start)
            zone = next((line for line in self.file if b"ZONE" in line.upper()), b"") if zoned else b""
            stop = self.file.tell() - len(zone) if zone else end
            blocks.append(Block(start, stop, stated_size(text), stated_time(text)))
            if not zone:
                return blocks
            text = _decode(zone) + self._skip_header()[0]

    def _split_by_time(self, label: str) -> list[Block]:
        index, offset = self.header.labels.index(label), self.file.tell()
        separator = None if self.delimiter == " " else self.delimiter.encode()
        starts, times, last = [], [], None
        for line in self.file:
            cell = b"".join(line.split(separator)[index : index + 1]).strip(b'" \r\n')
            if cell and cell != last and not line.startswith(b"#"):
                if not re.fullmatch(NUMBER, time := _decode(cell)):
                    raise UserError(f"{self.where}: the time {time} is not a number. Export it in seconds.")
                starts.append(offset)
                times.append((float(time.replace(",", ".")), self.header.units[label]))
                last = cell
            offset += len(line)
        if not starts or len({time for time, _ in times}) < len(times):
            raise UserError(f"{self.where}: the rows of each frame are not together. Sort them by {label}.")
        return [
            Block(start, stop, None, time)
            for start, stop, time in zip(starts, [*starts[1:], offset], times, strict=True)
        ]

    def _numbers(self, block: Block) -> dict[str, np.ndarray]:
        self.file.seek(block.start)
        size = block.stop - block.start
        if size > LARGEST_TEXT_FRAME or (body := self.file.read(size)).count(b"\n") > MOST_VECTORS:
            raise UserError(
                f"{self.where}: a frame has over {MOST_VECTORS:,} rows or {LARGEST_TEXT_FRAME:,} bytes. If these "
                "are many frames, name their time column with import.variables, or export a file for each."
            )
        if b"#" in body or b"(" in body:
            body = re.sub(rb"(?m)^#.*", b"", body)
            body = re.sub(_WINDOWS_NAN.encode(), b"nan", body, flags=re.IGNORECASE)
        commas = b"," in body if self.delimiter != "," else any("," in cell for cell in self.first_row)
        if commas and b"." in body:
            raise UserError(
                f"{self.where}: the numbers have both commas and points. "
                "Export them with one decimal mark and no thousands separator."
            )
        try:
            rows = pd.read_csv(
                io.BytesIO(body),
                sep=r"\s+" if self.delimiter == " " else self.delimiter,
                header=None,
                decimal="," if commas else ".",
                skipinitialspace=True,
                low_memory=False,
                encoding_errors="replace",
            )
            values = {label: self._floats(label, rows[index]) for label, index in self.used.items()}
        except (ValueError, KeyError) as error:
            self._check_rows(body, block)
            raise UserError(f"{self.where}: cannot read the rows ({error}). Export the file again.") from None
        # pandas pads a short row with NaN, so count the cells.
        if self.delimiter != " ":
            whole = body.count(self.delimiter.encode()) == len(rows) * (rows.shape[1] - 1)
        else:
            whole = not rows[rows.columns[-1]].hasnans or len(body.split()) == rows.size
        if not whole:
            self._check_rows(body, block)
        filled = ~(np.isnan(values[self.roles["x"]]) & np.isnan(values[self.roles["u"]]))
        return values if filled.all() else {label: column[filled] for label, column in values.items()}

    def _floats(self, label: str, cells: pd.Series) -> np.ndarray:
        if label in self.flags and self.header.format == "Dantec" and cells.dtype.kind == "O":
            cells = cells.str.lower() != "valid"
        return cells.to_numpy(np.float64)

    def _check_rows(self, body: bytes, block: Block) -> None:
        """Name the first row that is cut short, too long, or has a word in place of a number."""
        for number, line in enumerate(_decode(body).split("\n"), 1):
            cells = split_cells(line, self.delimiter)
            if any(cells) and len(cells) != len(self.first_row):
                problem = f"{len(cells)} values in place of {len(self.first_row)}"
            else:
                numbers = (cells[self.used[label]] for label in self.roles.values() if any(cells))
                problem = next((f"{cell} is not a number" for cell in numbers if not _CELL.fullmatch(cell)), "")
            if problem:
                self.file.seek(0)
                while self.file.tell() < block.start and self.file.readline():
                    number += 1
                raise UserError(
                    f"{self.where}, line {number}: {problem}. The file is truncated or damaged: export it again."
                )


def _splits(line: str) -> Iterator[tuple[str, list[str]]]:
    """Each delimiter that parts a line, other than a comment, into four or more cells; and those."""
    for delimiter in () if line.lstrip().startswith(("#", "%")) else ";\t ,":
        if len(cells := split_cells(line, delimiter)) >= 4:
            yield delimiter, cells


def _decode(raw: bytes) -> str:
    return raw.decode("utf-8-sig", errors="replace")
