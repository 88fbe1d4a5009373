"""Files that are whole or absent, whatever happens to the process or the disk."""

import contextlib
import errno
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from hpcxai.errors import UserError

FORMAT_VERSION = 1
RECOMPUTE = "Restore it from a backup, or delete its folder and run the study again."


def partial_path(path: Path) -> Path:
    """Where a file is written before it is whole. A later attempt overwrites what a killed one left."""
    return path.with_name(f".{path.name}.partial")


def nearest_folder(folder: Path) -> Path:
    """That one, or the nearest above it that exists."""
    return next(filter(Path.exists, (folder, *folder.parents)))


def write_error(path: Path, cause: Exception) -> UserError:
    if getattr(cause, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        reason, way_out = "the disk is full or a quota is reached", "Free some space"
    else:
        reason, way_out = getattr(cause, "strerror", None) or str(cause), "Make the folder writable"
    return UserError(
        f"{path}: cannot be written: {reason}. {way_out} and run the same command again; stored results are whole."
    )


def read_error(path: Path, cause: OSError) -> UserError:
    """For the system's refusal, which says nothing about the content."""
    return UserError(
        f"{path}: cannot be read: {os.strerror(cause.errno or errno.EIO)}. Check that it is a file that you may read, "
        "and that no other program has it open for writing."
    )


def commit(path: Path) -> None:
    """Give a whole partial file its name, once its bytes would survive a power cut."""
    with partial_path(path).open("r+b") as file:
        os.fsync(file.fileno())
    partial_path(path).replace(path)


def discard(path: Path) -> None:
    with contextlib.suppress(OSError):
        partial_path(path).unlink()


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write `path` into a message, and remove the partial file."""
    try:
        yield
    except OSError as error:
        discard(path)
        raise write_error(path, error) from error


def write_file(path: Path, content: str | bytes | Iterable[bytes]) -> None:
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        content = content.encode() if isinstance(content, str) else content
        with partial_path(path).open("wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
        commit(path)


def check_version(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path}: has format version {version}, and this hpcxai reads up to {FORMAT_VERSION}. Upgrade hpcxai."
        )
