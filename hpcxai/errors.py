"""The one exception that users are meant to read."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """Something that the user can put right. The message names the file, the cause and the way out."""


def suggestion(word: str, known: Iterable[str], prefix: str = "") -> str:
    """A sentence that offers the known word nearest to a wrong one, or lists them all.

    A `prefix` that they share does not count as likeness.
    """
    choices = {choice.removeprefix(prefix).lower(): choice for choice in sorted(known)}
    nearest = difflib.get_close_matches(word.removeprefix(prefix).lower(), choices, n=1)
    if nearest or len(choices) == 1:
        return f"Did you mean {choices[[*nearest, *choices][0]]}?"
    return f"Choose from: {', '.join(choices.values())}."
