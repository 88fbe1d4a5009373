"""How a command ends: with its lines printed once, or with one message and a status for all ranks."""

import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer

from hpcxai.errors import UserError
from hpcxai.parallel import stopping


def _message(error: BaseException) -> str:
    if isinstance(error, stopping.Stopped):
        return "Stopped by a signal, with the work so far saved. The same command resumes."
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted. The same command resumes."
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return "Error: out of memory. `hpcxai check` shows what each stage needs; the same command resumes."
    if isinstance(error, UserError | OSError):
        return f"Error: {error}"
    return "".join(traceback.format_exception(error))


@contextmanager
def ending_all_ranks() -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        from hpcxai.parallel.world import fail_together

        message, status = (
            _message(error),
            {KeyboardInterrupt: 130, stopping.Stopped: stopping.EXIT_STATUS}.get(type(error), 1),
        )

        def tell() -> None:
            print(message, file=sys.stderr, flush=True)

        if fail_together(tell, status):
            tell()
        raise typer.Exit(status) from None


def print_once(lines: Callable[[], list[str]]) -> None:
    from hpcxai.parallel.world import World

    with ending_all_ranks():
        World.start("cpu").on_root(lambda: print("\n".join(lines())))
