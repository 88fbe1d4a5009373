"""Where imported snapshots wait until all are there, so that a killed import resumes and never reads as whole."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from hpcxai.store.files import write_file, writing
from hpcxai.store.series import snapshot_path

_PLAN = TypeAdapter(list[tuple[int, str]])


class Staging:
    """A hidden folder beside the `destination`. Its plan says what each waiting snapshot was made from."""

    def __init__(self, destination: Path) -> None:
        self.destination, self._root = destination, destination.with_name(".importing")
        self._folder, self._plan = self._root / "snapshots", self._root / "plan.json"

    def path(self, number: int) -> Path:
        """Not a name that a series would take for a snapshot."""
        return snapshot_path(self._folder, number).with_suffix(".staged")

    def resume(self, stamps: Mapping[int, str]) -> set[int]:
        """The numbers that an earlier attempt finished with the same stamps. What else it left is removed."""
        try:
            earlier = dict(_PLAN.validate_json(self._plan.read_bytes()))
        except (FileNotFoundError, ValidationError):  # What waits is then of unknown origin, and is made again.
            earlier = {}
            self.remove()
        same = {number for number, stamp in earlier.items() if stamps.get(number) == stamp}
        with writing(self._plan):
            # Numbers below the first are of an import that is whole and recorded.
            for number in earlier.keys() - same - {n for n in earlier if n < min(stamps)}:
                for path in self._places(number):
                    path.unlink(missing_ok=True)
        write_file(self._plan, json.dumps(list(stamps.items())))
        return {number for number in same if any(path.exists() for path in self._places(number))}

    @property
    def is_empty(self) -> bool:
        return not any(self._folder.glob("[!.]*"))

    def publish(self) -> None:
        """A first import appears at once, and an extension in order of time."""
        with writing(self.destination):
            for path in list(self._folder.glob("*.staged")):
                path.replace(path.with_suffix(".h5"))
            if not self.destination.exists():
                for path in list(self._folder.glob(".*")):
                    path.unlink()
                self._folder.rename(self.destination)
            for path in sorted(self._folder.glob("[!.]*.h5")):
                path.replace(self.destination / path.name)

    def remove(self) -> None:
        shutil.rmtree(self._root, ignore_errors=True)

    def _places(self, number: int) -> list[Path]:
        """Where a snapshot may be, since publishing can be killed too."""
        return [self.path(number), snapshot_path(self._folder, number), snapshot_path(self.destination, number)]
