"""A scheduler's request to stop, which stages heed where they can save. It imports nothing slow."""

from __future__ import annotations

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hpcxai.parallel.world import World

SIGNALS = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM)
EXIT_STATUS = 75
"""EX_TEMPFAIL: try again."""

# Not a threading.Event: a second signal may interrupt the first one's handler while that holds the event's lock.
_received: list[int] = []


class Stopped(BaseException):
    """All ranks have saved their work and left it. The same command resumes."""


def hold() -> None:
    """Keep the signals waiting until `release`, by when the program knows whether it listens."""
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)


def release() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)


def ignore() -> None:
    """For a program that is ending, which takes torch a second. A signal then would replace its exit status."""
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)


@contextmanager
def listening() -> Iterator[None]:
    """Take the time-limit and pre-emption signals as requests to stop."""
    before = {number: signal.signal(number, lambda number, _: _received.append(number)) for number in SIGNALS}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        _received.clear()


def asked() -> bool:
    """Whether this rank has had a signal. Others may get it later, or never."""
    return bool(_received)


def any_asked(world: World) -> bool:
    """Collective. If so, all ranks must save and raise `Stopped`."""
    return any(world.gather(asked()))


def stop_if_asked(world: World) -> None:
    """Collective. Call it where all work so far is on the disk."""
    if any_asked(world):
        raise Stopped
