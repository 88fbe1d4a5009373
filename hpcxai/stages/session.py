"""What every command that changes a run folder does first: check it, lock it, and start its log."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from hpcxai.parallel.world import World
from hpcxai.progress import log
from hpcxai.stages.locks import Assignment, claimed, in_turn
from hpcxai.stages.preflight import check_study
from hpcxai.store.files import write_file
from hpcxai.study import Study

COPY_HEADER = "# The settings of this run folder. hpcxai rewrites this file while it starts with this line.\n"


class _Log(logging.Handler):
    """Prints to whatever stdout is by then, which a progress bar replaces, and appends to a file if it has one."""

    def __init__(self, path: Path | None) -> None:
        super().__init__()
        self.path = path

    def emit(self, record: logging.LogRecord) -> None:
        if not getattr(record, "under_bar", False):
            print(record.getMessage(), flush=True)
        if not self.path:
            return
        # A full disk gets its one message from the result that cannot be written.
        with suppress(OSError), self.path.open("a", encoding="utf-8") as file:
            file.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {record.getMessage()}\n")


@contextmanager
def logging_to(path: Path | None) -> Iterator[None]:
    handler, level = _Log(path), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


@contextmanager
def session(study: Study, world: World, part: Assignment | None = None) -> Iterator[None]:
    """With a `part`, jobs that do other parts may use the folder meanwhile."""
    with ExitStack() as stack:
        world.on_root(lambda: _open(study, stack, part))
        yield
        world.barrier()


def _open(study: Study, stack: ExitStack, part: Assignment | None) -> None:
    check_study(study)
    logs, copy = study.folder / "logs", study.folder / "study.toml"
    stack.enter_context(claimed(study.folder, part))
    check_study(study)  # Another run may have ended since.
    # A study.toml that the user wrote there is theirs.
    if copy.exists() and not copy.read_bytes().startswith(COPY_HEADER.encode()):
        copy = logs / "study.toml"
    with in_turn(study.folder, "settings", World()):
        write_file(copy, COPY_HEADER + study.to_toml(copy.parent))
    stack.enter_context(logging_to(logs / "hpcxai.log"))
