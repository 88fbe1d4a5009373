"""What one `submit` queued. Its folder, logs/jobs/N, also has the frozen settings, the scripts and their logs."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from pydantic import PositiveInt, TypeAdapter, ValidationError

from hpcxai.errors import UserError
from hpcxai.settings import Count
from hpcxai.store.files import write_file

JOB_PREFIX = "hpcxai-"


def submit_lock(folder: Path) -> Path:
    """Held while a study is being queued, and while it runs locally."""
    return folder / "logs" / "locks" / "submit"


def _numbers(folder: Path) -> list[int]:
    return [int(path.name) for path in (folder / "logs" / "jobs").glob("*") if path.name.isdecimal()]


def next_place(folder: Path) -> Path:
    return folder / "logs" / "jobs" / str(max(_numbers(folder), default=0) + 1)


@dataclass
class Submission:
    place: Path
    cluster: str
    """The cluster file."""
    tasks: dict[str, Count]
    """How many each job has."""
    ids: dict[str, str] = field(default_factory=dict)
    """Slurm's."""
    runner: tuple[str, PositiveInt] | None = None
    """The host and the process, if the jobs run locally. Signalling a number below 1 would reach other processes."""

    def each_task(self) -> Iterator[tuple[str, int]]:
        return ((name, task) for name, count in self.tasks.items() for task in range(count))

    def script(self, name: str) -> Path:
        return self.place / f"{name}.sh"

    def file(self, name: str, task: int, kind: str) -> Path:
        return self.place / f"{name}.{task}.{kind}"

    def slurm_id(self, name: str, task: int) -> str:
        return self.ids.get(name, "") + f"_{task}" * (name in self.ids and self.tasks[name] > 1)

    def save(self) -> None:
        write_file(self.place / "jobs.json", json.dumps(asdict(self) | {"place": str(self.place.resolve())}, indent=1))

    @classmethod
    def latest(cls, folder: Path) -> Submission | None:
        path = folder / "logs" / "jobs" / str(max(_numbers(folder), default=0)) / "jobs.json"
        if not path.exists():
            return None
        try:
            stored = TypeAdapter(cls).validate_json(path.read_bytes())
            # The jobs that a copy of a run folder names belong to the original.
            return replace(stored, place=path.parent) if stored.place == path.parent.resolve() else None
        except ValidationError as error:
            raise UserError(f"{path}: is damaged. Cancel any jobs of this study, and delete that file.") from error
