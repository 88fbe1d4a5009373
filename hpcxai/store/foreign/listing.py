"""Find the one series of data files in a folder or pattern, and their numbers."""

import glob
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import pairwise
from math import gcd
from pathlib import Path

from hpcxai.errors import UserError
from hpcxai.limits import LONGEST_SERIES, MOST_SNAPSHOTS
from hpcxai.store.files import read_error
from hpcxai.store.foreign.faults import OtherContent

_NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?")


@dataclass(frozen=True)
class Wanted:
    """What kind of file a series is made of."""

    noun: str
    example: str
    """A pattern that such files might match."""
    section: str
    """Of the study file, where the path was given."""
    fits_name: Callable[[Path], bool]
    open: Callable[[Path, ExitStack], object]
    """It raises OtherContent for a file of another kind."""


def is_there(path: Path) -> bool:
    return os.path.exists(path) or bool(_matches(path))


def _matches(pattern: Path) -> list[Path]:
    """The folders that it starts with are taken as they stand, even if they are called run[2]."""
    root = next((folder for folder in pattern.parents if os.path.isdir(folder)), Path())
    return [root / name for name in glob.glob(str(pattern.relative_to(root)), root_dir=root, recursive=True)]


def file_stamp(path: Path) -> tuple[str, int, int]:
    """It changes when the file is written again, even at the same size."""
    status = path.stat()
    return path.name, status.st_size, status.st_mtime_ns


def bytes_by_suffix(path: Path) -> Counter[str]:
    """Of what is at a path or pattern now, which shows without opening a file that a series has grown."""
    sizes: Counter[str] = Counter()
    with suppress(OSError):  # Reading the series will say what is wrong.
        for file in _visible([path] if path.is_file() else path.iterdir() if path.is_dir() else _matches(path)):
            with suppress(OSError):
                sizes[file.suffix.lower()] += file.stat().st_size
    return sizes


def _visible(found: Iterable[Path]) -> list[Path]:
    return [file for file in found if not file.name.startswith((".", "~")) and not file.is_dir()]


def list_series(path: Path, wanted: Wanted) -> tuple[dict[int, Path], list[Path]]:
    """The files of the series by ascending number, and the other files that might have been data."""
    try:
        if path.is_file():
            return {_last_number(path): path}, []
        found = [file for file in path.iterdir() if wanted.fits_name(file)] if path.is_dir() else _matches(path)
    except OSError as error:
        raise read_error(path, error) from None
    files = sorted(_visible(found))
    if not files:
        if not path.exists() and not glob.has_magic(path.name):
            raise OtherContent(f"{path}: does not exist, so there are no {wanted.noun} files. Correct the path.")
        raise OtherContent(
            f"{path}: found no {wanted.noun} files. Give the folder that holds them, one file, or a pattern "
            f'such as "{wanted.example}".'
        )
    groups = defaultdict(list)
    for file in files:
        groups[(_NUMBER.sub("*", str(file).removesuffix(file.suffix)) + file.suffix).lower()].append(file)
    series = _choose(list(groups.values()), wanted, path)
    return _numbered(series, path, wanted.section), sorted(set(files) - set(series))


def _choose(groups: list[list[Path]], wanted: Wanted, path: Path) -> list[Path]:
    """The one group of like names that holds data. A lone file, such as a mean, yields to a series."""
    if len(groups) == 1:
        return groups[0]
    for lone in (False, True):
        candidates = [group for group in groups if (len(group) == 1) == lone and _holds_data(group, wanted)]
        if len(candidates) > 1:
            raise _two_series(path, wanted.section, candidates[0][0], candidates[1][0])
        if candidates:
            return candidates[0]
    return max(groups, key=len)  # reading it will say what is wrong


def _holds_data(group: list[Path], wanted: Wanted) -> bool:
    for file in {group[0], group[-1]}:
        try:
            with ExitStack() as stack:
                wanted.open(file, stack)
        except OtherContent:
            continue
        except UserError:
            pass  # a damaged series is still a series
        return True
    return False


def _last_number(file: Path) -> int:
    """The number of a file that has no others to compare with. The 5 of .h5 is none."""
    numbers = _NUMBER.findall(re.sub(r"(\.[A-Za-z]+[0-9]?)+$", "", file.name))
    return int(numbers[-1].replace(".", "")) if numbers else 0


def _numbered(files: list[Path], path: Path, section: str) -> dict[int, Path]:
    """Order the files by their numbers. The one that rises with every file, and by least, counts the frames."""
    texts = zip(*(_NUMBER.findall(str(file).removesuffix(file.suffix)) for file in files), strict=True)
    runs = [run for column in texts if len(set(column)) > 1 for run in _integers(column, path, section)]
    order = sorted(range(len(files)), key=lambda index: [run[index] for run in runs])
    files, runs = [files[index] for index in order], [[run[index] for index in order] for run in runs]
    if len(files) == 1:
        return {_last_number(files[0]): files[0]}
    if not (rising := [run for run in runs if all(a < b for a, b in pairwise(run))]):
        raise _two_series(path, section, *dict.fromkeys((files[0], files[1], files[-1])))
    numbers = min(rising, key=lambda run: run[-1] - run[0])
    if len(files) > MOST_SNAPSHOTS or numbers[-1] - numbers[0] > LONGEST_SERIES:
        raise UserError(
            f"{path}: has {len(files):,} files, numbered {numbers[0]} to {numbers[-1]}, but a series has at most "
            f"{MOST_SNAPSHOTS:,}, within {LONGEST_SERIES:,} numbers. Number them by a count, or import fewer."
        )
    return dict(zip(numbers, files, strict=True))


def _integers(texts: tuple[str, ...], path: Path, section: str) -> list[list[int]]:
    """A number from each name. With a point it is one decimal, counted in its last digit, or two integers."""
    before, _, after = zip(*(text.partition(".") for text in texts), strict=True)
    wholes, counters, width = [int(text) for text in before], [int(text or 0) for text in after], max(map(len, after))
    if not width:
        return [wholes]
    decimals = [int(whole + part.ljust(width, "0")) for whole, part in zip(before, after, strict=True)]
    # A jump where the whole part changes, as from cam1.0100 to cam2.0001, starts another series.
    rises = [(b - a, a // 10**width == b // 10**width) for a, b in pairwise(sorted(decimals))]
    inner = [rise for rise, within in rises if within]
    if inner and max(rise for rise, _ in rises) > max(inner):
        return [wholes, counters]
    if len(set(map(len, after))) == 1:
        return [decimals]
    # Does .15 come before .2 or after it? Take the reading that leaves fewer frames missing.
    as_decimals, as_counters = _filled(decimals), _filled(counters)
    if as_decimals == as_counters or max(as_decimals, as_counters) < 0.5:
        raise UserError(
            f"{path}: cannot tell the order of files numbered {', '.join(texts[:4])}. "
            f"Rename them with one count of digits after the point, or set {section}.path to one series."
        )
    return [decimals] if as_decimals > as_counters else [wholes, counters]


def _filled(numbers: list[int]) -> float:
    """The share of an evenly spaced series that the numbers fill, or 0 if one repeats."""
    rises = [b - a for a, b in pairwise(sorted(numbers))]
    return len(rises) * gcd(*rises) / sum(rises) if all(rises) else 0.0


def _two_series(path: Path, section: str, *examples: Path) -> UserError:
    return UserError(
        f"{path}: holds more than one series, with files such as {', '.join(map(str, examples))}. "
        f"Set {section}.path to one file, or to a pattern with * in place of the frame number."
    )
