import os
import signal
import subprocess
import sys
import time
from functools import partial

import pytest
from support import environment

from hpcxai import UserError
from hpcxai.device import Device
from hpcxai.parallel.tasks import run_tasks
from hpcxai.parallel.world import World
from hpcxai.stages.locks import locked

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
WORLD = World(Device(threads=3))


def refuse(number):
    raise UserError(f"fault {number}")


def test_forks_return_results_in_order_and_the_first_error():
    tasks = [partial(lambda n: (time.sleep(0.02 * (5 - n)), n, os.getpid()), n) for n in range(5)]
    _, numbers, processes = zip(*run_tasks(tasks, WORLD, 2), strict=True)
    assert numbers == (0, 1, 2, 3, 4)
    assert os.getpid() not in processes
    assert run_tasks([os.getpid] * 2, WORLD, 0) == [os.getpid()] * 2
    with pytest.raises(UserError, match="fault 1"):
        run_tasks([int, partial(refuse, 1), partial(refuse, 2)], WORLD, 2)


def test_killed_fork_is_an_error_and_no_hang():
    with pytest.raises(UserError, match="was killed"):
        run_tasks([signal.pause, lambda: os.kill(os.getpid(), signal.SIGKILL)], WORLD, 2)


def test_forks_of_a_killed_process_free_its_lock(tmp_path):
    script = f"""
import os, pathlib, time
from hpcxai.device import Device
from hpcxai.parallel.tasks import run_tasks
from hpcxai.parallel.world import World
from hpcxai.stages.locks import locked
with locked(pathlib.Path({str(tmp_path / "lock")!r})):
    run_tasks([lambda: (os.write(1, b"."), time.sleep(60))] * 2, World(Device(threads=2)), 2)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, env=environment()) as process:
        assert process.stdout.read(2) == b".."
        process.kill()
    with locked(tmp_path / "lock", "a fork still has it"):
        pass
