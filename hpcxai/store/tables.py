"""Read the CSV tables of a run folder."""

from pathlib import Path
from typing import Any

from hpcxai.errors import UserError
from hpcxai.store.files import RECOMPUTE, read_error


def read_table(path: Path) -> Any:
    import pandas as pd

    try:
        table = pd.read_csv(path)
    except (FileNotFoundError, ValueError) as error:
        raise UserError(f"{path}: is missing or damaged. {RECOMPUTE}") from error
    except OSError as error:
        raise read_error(path, error) from error
    return table if len(table) else table.astype(float)
