"""What has become of a study's jobs, and cancelling them."""

import os
import re
import shlex
import signal
import socket
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from hpcxai.errors import UserError
from hpcxai.slurm import queue
from hpcxai.slurm.submission import Submission, submit_lock
from hpcxai.slurm.supervisor import START_LINE
from hpcxai.stages.locks import is_held

FAILED = {"FAILED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL", "BOOT_FAIL", "DEADLINE", "PREEMPTED", "KILLED"}
ENDED = {*FAILED, "COMPLETED", "CANCELLED", "STOPPED"}
# The most telling first: ours, Python's, Slurm's, and whatever came last.
CAUSES = (
    r"^Error: (.+)",
    r"^([\w.]*(?:Error|Exception)\b.*)",
    r"(?i)^(.*oom[-_]kill.*)",
    r"^(srun: error.*)",
    r"^(.+)",
)
LOG_TAIL = 2**16


class Task(NamedTuple):
    name: str
    number: int
    state: str
    """In Slurm's words."""
    reason: str = ""


def tasks_of(submission: Submission, running_locally: bool = False) -> list[Task]:
    known = queue.states(submission)

    def look_up(name: str, task: int) -> Task:
        if answer := known.get(submission.slurm_id(name, task)):
            return Task(name, task, *answer)
        if (ended := submission.file(name, task, "ended")).exists():
            return Task(name, task, ended.read_text() or "KILLED")
        started, unstarted = ("RUNNING", "PENDING") if running_locally else ("KILLED", "CANCELLED")
        return Task(name, task, started if submission.file(name, task, "log").exists() else unstarted)

    return [look_up(*each) for each in submission.each_task()]


def active(tasks: list[Task]) -> list[str]:
    """The names of the jobs that have not ended."""
    return list(dict.fromkeys(task.name for task in tasks if task.state not in ENDED))


def _runs_locally(submission: Submission, folder: Path) -> bool:
    return bool(submission.runner) and is_held(submit_lock(folder))


def describe_jobs(folder: Path, arguments: str) -> tuple[list[str], str | None]:
    """Lines on the latest submission, and what to do next. `arguments` name the study on a command line."""
    if not (submission := Submission.latest(folder)):
        return [], None
    try:
        tasks = tasks_of(submission, _runs_locally(submission, folder))
    except UserError as error:
        return [f"Jobs: {error}"], f"hpcxai status {arguments}"
    lines = [f"Jobs: {submission.place}"]
    for name in submission.tasks:
        lines += _describe(submission, [task for task in tasks if task.name == name], folder)
    if active(tasks):
        return lines, f"wait, or: hpcxai cancel {arguments}"
    return lines, f"hpcxai submit {arguments} --cluster {shlex.quote(submission.cluster)}"


def _describe(submission: Submission, tasks: list[Task], folder: Path) -> list[str]:
    """One job's states, the progress of a task that runs, and the cause of one that failed."""
    name, width = tasks[0].name, max(map(len, submission.tasks)) + 2
    counts = Counter(task.state.lower() + f" ({task.reason})" * (task.reason not in ("", "None")) for task in tasks)
    states = ", ".join(f"{count} " * (len(tasks) > 1) + state for state, count in counts.items())
    lines = [f"  {name:<{width}}{submission.ids.get(name, 'local'):<9} {states}"]
    for kinds, patterns in (({"RUNNING"}, CAUSES[-1:]), (FAILED, CAUSES)):
        if task := next((task for task in tasks if task.state in kinds), None):
            log = submission.file(name, task.number, "log")
            lines += [f"    {log.name}: {line}" for line in _last_match(log, patterns, folder)]
    return lines


def _last_match(log: Path, patterns: tuple[str, ...], folder: Path) -> list[str]:
    """From the log of a task's latest run, the last line of the first pattern that has one."""
    if not log.exists():
        return ["is not there. The nodes must be able to write to the run folder."]
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - LOG_TAIL))
        text = file.read().decode(errors="replace")
    text = re.split(rf"{START_LINE} \d+", text)[-1].replace(str(folder), " ".join(str(folder).splitlines()))
    return next((found[-1:] for pattern in patterns if (found := re.findall(pattern, text, re.MULTILINE))), [])


def cancel(folder: Path) -> str:
    submission = Submission.latest(folder)
    if not submission or not (names := active(tasks_of(submission, _runs_locally(submission, folder)))):
        return f"{folder}: has no queued or running job."
    if submission.runner:
        host, process = submission.runner
        if host != socket.gethostname():
            raise UserError(f"{folder}: its jobs run on {host}. Cancel them there.")
        os.kill(process, signal.SIGTERM)
    else:
        queue.cancel(submission.ids[name] for name in names)
    return f"Cancelled {', '.join(names)}. Submitting the study again resumes it."
