"""What a stage was run with, and what came of it."""

import json
import os
import zlib
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from hpcxai.errors import UserError
from hpcxai.limits import LARGEST_RECORD
from hpcxai.store.files import FORMAT_VERSION, check_version, read_error, write_file

KEYS = {"format_version", "settings", "inputs", "result"}


def _checksum(content: dict[str, Any]) -> int:
    """Of the values, so that other line ends or indents do not count as damage."""
    return zlib.crc32(json.dumps(content).encode())


@dataclass(frozen=True)
class Record:
    """`record.json` in a folder of results. `settings` are the present ones that those results depend on."""

    folder: Path
    settings: dict[str, Any]

    @property
    def path(self) -> Path:
        return self.folder / "record.json"

    def read(self) -> dict[str, Any]:
        """The stored record, which is empty before the stage has begun."""
        try:
            with self.path.open("rb") as file:
                # Asking for the limit itself would allocate it.
                stored = json.loads(file.read(min(os.fstat(file.fileno()).st_size, LARGEST_RECORD)))
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except OSError as error:
            raise read_error(self.path, error) from error
        except (ValueError, RecursionError):
            stored = None
        if isinstance(stored, dict) and isinstance(stored.get("format_version"), int):
            check_version(self.path, stored["format_version"])
            # Records of 0.1.0 have no checksum. Digests of records leave it out, so theirs stay valid.
            claimed = stored.pop("checksum", None)
            if stored.keys() == KEYS and isinstance(stored["settings"], dict) and claimed in (None, _checksum(stored)):
                return stored
        raise UserError(
            f"{self.path}: is damaged or was edited. Restore it from a backup, or delete {self.folder} to compute it "
            "anew."
        )

    def conflicts(self) -> dict[str, tuple[Any, Any]]:
        """{key: (stored, present)} for each setting that is not that of the stored results."""
        record = self.read()
        stored = record.get("settings")
        if stored is None or (not record["result"] and list(islice(self.folder.glob("[!.]*"), 2)) == [self.path]):
            return {}  # The stage has not begun, or failed before it stored anything.
        pairs = {key: (stored.get(key), self.settings.get(key)) for key in {**stored, **self.settings}}
        return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}

    def write(self, inputs: Any = None, result: Any = None) -> None:
        """Record the start of the work or, with its `result`, the end."""
        content = {
            "format_version": FORMAT_VERSION,
            "settings": self.settings,
            "inputs": inputs,
            "result": result,
        }
        write_file(self.path, json.dumps(content | {"checksum": _checksum(content)}, indent=1))

    def stored_result(self) -> dict[str, Any]:
        """Empty unless the stage has finished, on whatever inputs."""
        return self.read().get("result") or {}

    def result(self, inputs: Any) -> Any:
        """The result of finished work on exactly these inputs, or None."""
        stored = self.read()
        return stored.get("result") if stored.get("inputs") == inputs else None
