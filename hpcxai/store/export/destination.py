"""An export's folder. New files appear together when all are whole, and replace only those of earlier exports."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from hpcxai.errors import UserError
from hpcxai.store.files import write_file, writing


@dataclass(frozen=True)
class Destination:
    folder: Path

    @property
    def lock(self) -> Path:
        """It also tells an export's folder from others."""
        return self.folder / ".hpcxai-export"

    @property
    def unfinished(self) -> Path:
        return self.folder / ".hpcxai-unfinished"

    @property
    def _list(self) -> Path:
        return self.folder / ".hpcxai-files"

    def _ours(self) -> set[Path]:
        names = map(Path, self._list.read_text().splitlines()) if self._list.exists() else ()
        return {name for name in names if not name.is_absolute() and ".." not in name.parts}

    def refuse_to_overwrite(self, names: Iterable[Path]) -> None:
        folder = self.folder
        if folder.exists() and not self.lock.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise UserError(f"{folder}: exists, and is neither empty nor an earlier export. Choose another --output.")
        if theirs := [name for name in set(names) - self._ours() if (folder / name).exists()]:
            raise UserError(f"{folder / min(theirs)}: is not from an export. Move it, or choose another --output.")

    def clear_unfinished(self) -> None:
        shutil.rmtree(self.unfinished, ignore_errors=True)

    def publish(self, outdated: Iterable[str]) -> None:
        """Move the new files in. Earlier ones under the `outdated` top-level names go."""
        new = {path.relative_to(self.unfinished) for path in self.unfinished.rglob("*") if path.is_file()}
        ours, outdated = self._ours(), set(outdated)
        old = {name for name in ours if name.parts[0] in outdated}
        self._record(ours | new)
        # An index lies above its data, so it goes first and comes last.
        for name in sorted(old, key=lambda name: len(name.parts)):
            (self.folder / name).unlink(missing_ok=True)
        for name in sorted(new, key=lambda name: -len(name.parts)):
            with writing(self.folder / name):
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                (self.unfinished / name).replace(self.folder / name)
        self._record(ours - old | new)

    def _record(self, names: set[Path]) -> None:
        write_file(self._list, "".join(f"{name}\n" for name in sorted(names)))
