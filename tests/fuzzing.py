"""Seeded damage, and what counts as a good end for any input: a result, or a message for the user."""

import os
import signal
import traceback
import warnings
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from hypothesis import HealthCheck, settings

import hpcxai
from hpcxai.errors import UserError
from hpcxai.stages.sources.channel import ChannelSource
from hpcxai.stages.sources.plane import PlaneSource
from hpcxai.store.piv.settings import ImportSettings
from hpcxai.store.volumes.settings import VolumeSettings

LONGER = 25 if os.environ.get("HPCXAI_LONG_TESTS") else 1
CPU_SECONDS = 30
"""For an input that takes milliseconds. It is the process's own time, so a busy machine cannot fail a test."""
WORDS = [
    *(b"", b"\0", b"\n", b"\r", b" ", b"\t", b",", b";", b".", b"-", b'"', b"#", b"[", b"]", b"=", b"\\", b"\xff"),
    *(b"nan", b"inf", b"1e999", b"1e300", b"1e-300", b"9" * 25, b"0", b"true", b"ZONE", b"x", b"t", "µ１".encode()),
]
NUMBERS = [bytes(4), bytes(16), b"\xff" * 8, b"\xff\xff\xff\x7f", b"\x7f\xff\xff\xff", b"\0\0\0\x40", b"\x0e\0\0\0"]


def examples(count):
    return settings(max_examples=count * LONGER, suppress_health_check=list(HealthCheck))


def damaged(content, seed):
    """Cut, flipped, overwritten, shortened or repeated, in one to three places."""
    random, content = np.random.default_rng(seed), bytearray(content)
    is_text = b"\0" not in content
    for _ in range(random.choice([1, 1, 2, 3])):
        # Headers are at the start, and matter most.
        at, length = int(len(content) * random.random() ** 2), int(random.choice([1, 2, 8, 60, 512]))
        match random.integers(10):
            case 0:
                del content[at:]
            case 1:
                del content[at : at + length]
            case 2:
                content[at:at] = content[at : at + length]
            case 3:
                content[at : at + length] = bytes(len(content[at : at + length]))
            case 4 | 5 | 6 if is_text:
                content[at : at + random.integers(4)] = WORDS[random.integers(len(WORDS))]
            case 4 | 5 | 6:
                number = NUMBERS[random.integers(len(NUMBERS))]
                content[at // 4 * 4 : at // 4 * 4 + len(number)] = number
            case _ if content:
                content[at] ^= 1 << int(random.integers(8))
    return bytes(content)


class Hang(BaseException):
    pass


def _hang(*_):
    raise Hang


@contextmanager
def ends_well(*names):
    """Let only a UserError out of the block, which must mention one of the `names` and hide no fault of ours."""
    earlier = signal.signal(signal.SIGPROF, _hang)
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    # Python's handlers cannot interrupt a loop in C. This one ends the process.
    signal.setitimer(signal.ITIMER_VIRTUAL, 2 * CPU_SECONDS)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except UserError as error:
        if not any(str(name) in str(error) for name in names):
            raise AssertionError(f"The message names none of {names}") from error
        if _is_our_fault(error.__cause__):
            raise AssertionError("The message blames the file for a fault of ours") from error
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGPROF, earlier)


def _is_our_fault(cause):
    """An allocation that was tried, or a slip in our own lines that a reader's catch of libraries' errors took."""
    if isinstance(cause, MemoryError | LookupError | ArithmeticError | TypeError):
        last = traceback.extract_tb(cause.__traceback__)[-1]
        is_ours = Path(last.filename).is_relative_to(Path(hpcxai.__file__).parent)
        return not last.line.startswith("raise") and (is_ours or isinstance(cause, MemoryError))
    return False


def convert_all(source):
    """Whatever an import accepts must be fit to store."""
    with closing(source):
        assert (np.diff(source.numbers) > 0).all()
        for converted in filter(None, map(source.convert, range(len(source)))):
            assert all(one.shape == source.grid.shape and np.isfinite(one).all() for one in converted.fields.values())
            assert np.isfinite([converted.attributes["time"], converted.attributes["viscosity"]]).all()


def import_planes(path, **keys):
    jet = {"diameter": 0.004, "exit_speed": 50, "streamwise": "+x", "length_unit": "mm", "velocity_unit": "m/s"}
    jet |= {"frame_interval": 0.002, "y_axis": "up", "v_axis": "up", "find_outliers": False}
    convert_all(PlaneSource(ImportSettings(path=path, **jet | keys)))


def import_channel(path, **keys):
    convert_all(ChannelSource(VolumeSettings(kind="channel", path=path, **keys), {}))
