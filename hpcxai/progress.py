"""Progress and time left: a bar on a terminal, plain lines in a log."""

from __future__ import annotations

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

log = logging.getLogger("hpcxai")

SECONDS_BETWEEN_LINES = 10.0


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


@contextmanager
def progress(title: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with each further number of finished items.

    It is silent where the `hpcxai` logger is, which is on every rank but the first.
    """
    from rich.console import Console
    from rich.progress import Progress

    started = last_line = time.monotonic()
    at_start = done
    on_terminal = sys.stdout.isatty() and log.isEnabledFor(logging.INFO)
    bar = Progress(console=Console(), transient=True, disable=not on_terminal)
    task = bar.add_task(title, total=total, completed=done)

    def advance(count: int) -> None:
        nonlocal done, last_line
        done = min(done + count, total)
        bar.update(task, completed=done)
        now = time.monotonic()
        if now - last_line >= SECONDS_BETWEEN_LINES and at_start < done < total:
            last_line = now
            left = (now - started) * (total - done) / (done - at_start)
            log.info(f"{title}: {done}/{total}, {duration(left)} left", extra={"under_bar": on_terminal})

    if on_terminal:
        bar.start()
    try:
        yield advance
    finally:
        if on_terminal:
            bar.stop()
