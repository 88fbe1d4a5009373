"""What can be wrong with another program's file."""

import csv
import errno
import lzma
import stat
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from scipy.io.matlab import MatReadError

from hpcxai.errors import UserError
from hpcxai.store.files import read_error

# What the libraries raise on a damaged file.
_DAMAGE = (
    *(OSError, ValueError, TypeError, LookupError, EOFError, RuntimeError, ArithmeticError, SyntaxError),
    *(MatReadError, csv.Error, struct.error, tokenize.TokenError, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
)
_FROM_CONTENT = (None, errno.EINVAL, errno.EOVERFLOW)
"""A damaged offset makes a seek fail with these."""


class OtherContent(UserError):
    """The file holds something else, as the notes and logs in an export folder do."""


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Turn a library's complaint about a file into a message."""
    try:
        yield
    except UserError:
        raise
    except MemoryError as error:
        raise UserError(
            f"{path}: needs more memory than there is. If it is that large, export a file for each frame or snapshot; "
            "else it is damaged: copy or export it again."
        ) from error
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno not in _FROM_CONTENT:
            raise read_error(path, error) from error
        raise UserError(
            f"{path}: cannot be read ({error}). The file is truncated or damaged: copy or export it again."
        ) from error


def signature(path: Path) -> bytes:
    """The first four bytes, which tell formats apart where names do not."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # Opening a pipe would wait for its writer.
            raise UserError(f"{path}: is a folder, a pipe or a device. Give the path of a file.")
        with path.open("rb") as file:
            start = file.read(4)
    except OSError as error:
        raise read_error(path, error) from None
    if start == b"CDF\x05":
        raise UserError(f"{path}: is NetCDF's CDF-5, which is not read. Convert it with `nccopy -k nc4`.")
    return start
