"""A Slurm job's batch process. It runs srun, and requeues the job if that is stopped or runs out of time.

Slurm signals the ranks before the time limit, and when it pre-empts with a grace time. It signals this process only
when the job is already over: cancelled, or requeued by Slurm itself. It imports nothing slow.
"""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hpcxai.parallel import stopping

START_LINE = "hpcxai job: start"
SECONDS_BETWEEN_QUESTIONS = 600
SECONDS_BEFORE_RETRY = 10
RESULTS = (".h5", ".pt", ".staged")
"""The last is what an import's snapshots are called until all are there."""
# Python does not listen while it starts up. Not SIGTERM, with which srun also ends the ranks beside a failed one.
STOPPED = {stopping.EXIT_STATUS, -signal.SIGUSR1, 128 + signal.SIGUSR1, 128 + signal.SIGUSR2}


def outcome(status: int) -> str:
    return "COMPLETED" if status == 0 else "STOPPED" if status in STOPPED else "FAILED"


def supervise(files: str, folder: Path, idle_requeues: int, margin: int, command: Sequence[str]) -> int:
    """`files` starts the names of this task's files. With `margin` seconds left, wait no more for a safe point."""
    note, ended = Path(f"{files}.stopped"), Path(f"{files}.ended")
    for path in (note, ended):
        path.unlink(missing_ok=True)
    print(f"{START_LINE} {int(os.environ.get('SLURM_RESTART_COUNT', 0)) + 1}", flush=True)
    if (idle := _count_idle_starts(Path(f"{files}.idle"), folder)) > idle_requeues:
        print(f"Error: {idle} runs in a row stored nothing. Raise minutes or idle_requeues in the cluster file.")
        status = 1
    else:
        status = _run(command, margin)
    status = stopping.EXIT_STATUS if note.exists() else status
    if status in STOPPED:
        _requeue()
    ended.write_text(outcome(status))
    return status


def _count_idle_starts(counter: Path, folder: Path) -> int:
    """How many starts in a row have found no new result in the run folder."""
    idle = 0
    if counter.exists() and not _has_results_since(counter.stat().st_mtime_ns, folder):
        idle = int(counter.read_text() or 0) + 1
    counter.write_text(str(idle))
    return idle


def _has_results_since(moment: int, folder: Path) -> bool:
    for parent, _, names in os.walk(folder, followlinks=True):
        for name in names:
            with suppress(FileNotFoundError):  # Other jobs are at work.
                if name.endswith(RESULTS) and Path(parent, name).stat().st_mtime_ns > moment:
                    return True
    return False


def _run(command: Sequence[str], margin: int) -> int:
    process = subprocess.Popen(command)
    # A job that reaches its limit has failed, and takes those that depend on it along. So requeue it just before.
    while (left := _seconds_left() - margin) > 0:
        with suppress(subprocess.TimeoutExpired):
            return process.wait(min(left, SECONDS_BETWEEN_QUESTIONS))
    _requeue()
    process.wait()
    return stopping.EXIT_STATUS


def _job() -> str:
    """One task of an array has the array's own number, which alone would mean all tasks."""
    env = os.environ
    return (
        f"{env['SLURM_ARRAY_JOB_ID']}_{env['SLURM_ARRAY_TASK_ID']}"
        if "SLURM_ARRAY_JOB_ID" in env
        else env["SLURM_JOB_ID"]
    )


def _seconds_left() -> float:
    answer = subprocess.run(["squeue", "-h", "-j", _job(), "-o", "%L"], stdout=subprocess.PIPE, text=True).stdout
    parts = answer.strip().replace("-", ":").split(":")[::-1]
    if not all(part.isdecimal() for part in parts):
        return float("inf")  # There is no limit, or the controller is busy.
    return sum(int(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False))


def _requeue() -> None:
    # Without "Incomplete", this would also bring back a job that was cancelled a moment ago.
    command = ["scontrol", "requeue", "Incomplete", _job()]
    for _ in range(6):  # The controller may be busy.
        if stopping.asked() or subprocess.run(command).returncode == 0:
            return
        time.sleep(SECONDS_BEFORE_RETRY)


def main(files: str, folder: str, idle_requeues: str, margin: str, *command: str) -> int:
    with stopping.listening():  # The ranks get the time to save.
        return supervise(files, Path(folder), int(idle_requeues), int(margin), command)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
