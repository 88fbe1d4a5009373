"""Who may work in a run folder. The system drops a lock when its holder dies, so a kill leaves nothing to clear."""

import fcntl
import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from hpcxai.errors import UserError
from hpcxai.parallel.world import World
from hpcxai.store.files import writing


@dataclass(frozen=True)
class Assignment:
    """The part of a stage that one job does, while others do the rest."""

    target: str
    share: int = 0
    shares: int = 0
    """The number of array tasks that explain this target, or none for its training."""
    streamed: bool = False
    """Whether the tasks make the maps beyond `explain.keep`, and not the whole ones."""


@contextmanager
def locked(path: Path, refusal: str | None = None, shared: bool = False) -> Iterator[None]:
    """Hold a lock file. If another process has it, raise the `refusal`, or without one wait."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("a+")
    with file:
        deadline = time.monotonic() + (1 if refusal else math.inf)  # `is_held` has it for a moment too.
        while not _take(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                raise UserError(refusal)
            time.sleep(0.05)
        yield


def is_held(path: Path) -> bool:
    """Whether a process has this lock to itself."""
    if not path.exists():
        return False
    with path.open() as file:
        return not _take(file, fcntl.LOCK_SH)


def _take(file: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        raise UserError(
            f"{file.name}: cannot be locked: {error.strerror}. Choose a folder on a file system with flock."
        ) from error
    return True


@contextmanager
def in_turn(folder: Path, name: str, world: World) -> Iterator[None]:
    """Collective. Of the jobs that share a run folder, one at a time enters the blocks of this name."""
    with ExitStack() as stack:
        world.on_root(lambda: stack.enter_context(locked(folder / "logs" / "locks" / f"turn.{name}")))
        yield


@contextmanager
def claimed(folder: Path, part: Assignment | None = None) -> Iterator[None]:
    """Have the whole run folder or one part of its work, or refuse if that overlaps what another run has."""
    refusal = (
        f"{folder}: another hpcxai run is using this folder. Wait for it, stop it, or choose another folder with "
        "--set folder=NAME."
    )
    locks = folder / "logs" / "locks"
    with ExitStack() as stack:
        stack.enter_context(locked(folder / "logs" / "lock", refusal, shared=bool(part)))
        if part:
            stack.enter_context(locked(locks / f"target.{part.target}", refusal, shared=bool(part.shares)))
        if part and part.shares:
            stack.enter_context(locked(locks / f"share.{part.target}.{part.share}.{part.shares}", refusal))
            # The shares of an array of another size overlap this one.
            if any(is_held(path) for path in locks.glob(f"share.{part.target}.*") if path.suffix != f".{part.shares}"):
                raise UserError(refusal)
        yield
