"""The rows of a table of structures that belong to some snapshots, with their times."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import pandas as pd

from hpcxai.errors import UserError
from hpcxai.store.files import RECOMPUTE, discard, write_file

ROWS_AT_ONCE = 50_000


def write_table(path: Path, source: Path, times: Mapping[int, float]) -> None:
    """A part at a time, since a large channel's table has millions of rows. Numbers keep their digits."""

    def parts() -> Iterator[bytes]:
        try:
            with pd.read_csv(source, dtype=str, keep_default_na=False, chunksize=ROWS_AT_ONCE) as reader:
                for number, rows in enumerate(reader):
                    rows.insert(1, "time", rows["snapshot"].astype(int).map(times))
                    yield rows.dropna(subset="time").to_csv(index=False, header=not number).encode()
        except (OSError, KeyError, ValueError) as error:
            discard(path)
            raise UserError(f"{source}: is missing or damaged. {RECOMPUTE}") from error

    write_file(path, parts())
