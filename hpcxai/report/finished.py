"""How far a study has come. It is apart from the results, so that a report that is skipped imports nothing slow."""

from collections.abc import Sequence
from typing import Any, NamedTuple


class Finished(NamedTuple):
    """What is up to date beyond the flow and its budget."""

    targets: Sequence[str]
    """Whose networks are trained."""
    explained: Sequence[tuple[str, str]]
    structures: bool = True
    """All sets, and their overlap."""
    trust: Any = None
    """That stage's result."""
    waiting: Sequence[str] = ()
    """The stages that have not finished."""
