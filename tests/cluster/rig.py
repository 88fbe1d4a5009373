"""The MPI installations under test, and processes that never outlive a test."""

import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from support import environment

ROOT = Path(__file__).parents[2]

# Folders with a python and an mpiexec. The wheel's MPICH has a serial h5py; the others have the mpio driver.
WHEEL = Path(sys.executable).parent
MPICH = ROOT / ".conda" / "mpich" / "bin"
OPEN_MPI = ROOT / ".conda" / "openmpi" / "bin"

OPEN_MPI_WITH_SERIAL_H5PY = {"MPI4PY_LIBMPI": str(OPEN_MPI.parent / "lib" / "libmpi.so.40")}
"""Makes the wheel's python load Open MPI."""
NO_MPI = {"MPI4PY_LIBMPI": "/no/libmpi.so"}


def hpcxai_in(installation, *arguments):
    return [installation / "python", "-m", "hpcxai", *arguments]


@contextmanager
def started(command, **options):
    """A process that gets SIGTERM, which launchers pass on to their ranks, when the block or pytest ends."""
    with subprocess.Popen(["setpriv", "--pdeathsig=TERM", *map(str, command)], text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(15)
            except subprocess.TimeoutExpired:
                process.kill()


def run(*command, env=None, check=True, timeout=180, **options):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with started(command, env=environment() | (env or {}), **pipes, **options) as process:
        stdout, stderr = process.communicate(timeout=timeout)
    assert not check or process.returncode == 0, stdout + stderr
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def wait_until(condition, seconds, explain):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, explain()
        time.sleep(0.1)
    return result


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]
