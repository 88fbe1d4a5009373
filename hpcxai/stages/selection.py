"""From a user's words to fields and snapshots, alike for `hpcxai export` and for xarray."""

import fnmatch
import operator
import re
from collections.abc import Iterable, Sequence

import numpy as np

from hpcxai.errors import UserError, suggestion
from hpcxai.flow.quantities import QUANTITIES
from hpcxai.stages.stored_fields import StoredFields
from hpcxai.store.labelled import DIMENSIONS
from hpcxai.store.named import NamedField

Words = str | Sequence[str]
"""A list, or one text with commas."""
Snapshots = str | int | Iterable[int]

MADE_BY = {"terms": "budget", "attributions": "explain", "labels": "structures"}
RESULTS = ("attributions", "labels")


def words_in(words: Words) -> list[str]:
    texts = [words] if isinstance(words, str) else words
    return list(dict.fromkeys(filter(None, (word.strip() for text in texts for word in text.split(",")))))


def choose_fields(stored: StoredFields, words: Words | None) -> list[NamedField]:
    """Each word is a group, a name, a pattern with *, or a quantity. By default, the usual fields."""
    if words is None:
        return stored.usual
    chosen = {field.name: field for word in words_in(words) or [""] for field in _fields_of(stored, word)}
    # In the usual order, so that a vector's components are in theirs.
    return [chosen.pop(field.name) for field in stored.usual if field.name in chosen] + [*chosen.values()]


def _fields_of(stored: StoredFields, word: str) -> list[NamedField]:
    matches = [f for f in stored.usual if word in (f.group, f.vector) or fnmatch.fnmatchcase(f.name, word)]
    if matches:
        return matches
    # `velocity` is the total one here, as it is stored.
    if word == "fluctuation" or (word in QUANTITIES and word not in (*DIMENSIONS, "snapshot")):
        return stored.computed(QUANTITIES.get(word) or QUANTITIES["velocity"], word)
    if word in MADE_BY:
        raise UserError(f"{stored.study.folder}: holds no {word} yet. Run `hpcxai {MADE_BY[word]}` first.")
    known = {"fluctuation", *QUANTITIES, *(name for field in stored.usual for name in (field.name, field.group))}
    raise UserError(f"{stored.study.folder}: has no field named {word!r}. {suggestion(word, known)}")


def choose_snapshots(stored: StoredFields, fields: Sequence[NamedField], choice: Snapshots | None) -> list[int]:
    """Ascending. By default those of the chosen attributions and labels, or without such fields all."""
    present = stored.flow.indices
    if choice is None:
        chosen = _with_results(fields) or set(present)
    elif isinstance(choice, str):
        chosen = {index for word in words_in(choice) for index in _snapshots_of(stored, word)}
    else:
        numbers = [choice] if isinstance(choice, int | np.integer) else choice
        chosen = set(_existing(stored, map(operator.index, numbers)))
    if found := [index for index in present if index in chosen and any(index in f.snapshots for f in fields)]:
        return found
    raise UserError(
        f"{stored.study.folder}: none of the chosen snapshots has these fields. The flow has {present[0]} to "
        f"{present[-1]}; without a choice of snapshots, those that have the fields are taken."
    )


def _with_results(fields: Sequence[NamedField]) -> set[int]:
    return {index for field in fields if field.group in RESULTS for index in field.snapshots}


def _snapshots_of(stored: StoredFields, word: str) -> Iterable[int]:
    present = stored.flow.indices
    if word in ("all", "explained"):
        return present if word == "all" else _with_results(stored.usual)
    if re.fullmatch(r"[0-9]{1,18}", word):
        return _existing(stored, [int(word)])
    if match := re.fullmatch(r"([0-9]{0,18}):([0-9]{0,18})(?::([1-9][0-9]{0,17})?)?", word):
        start, stop, step = match.groups()
        return filter(range(int(start or 0), int(stop or present[-1] + 1), int(step or 1)).__contains__, present)
    raise UserError(f"{word!r} names no snapshots. Give all, explained, numbers like 13,14, or a range like 0:100:10.")


def _existing(stored: StoredFields, numbers: Iterable[int]) -> list[int]:
    numbers, present = list(numbers), stored.flow.indices
    if absent := set(numbers).difference(present):
        raise UserError(
            f"{stored.flow.folder}: has no snapshot {min(absent)}. Choose among its {len(present)}, from {present[0]} "
            f"to {present[-1]}."
        )
    return numbers
