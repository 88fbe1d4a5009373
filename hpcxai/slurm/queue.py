"""Slurm's commands: sbatch, squeue and scancel. None needs accounting."""

import io
import os
from collections.abc import Iterable, Sequence
from contextlib import redirect_stderr

from submitit.core.utils import FailedJobError
from submitit.helpers import CommandFunction

from hpcxai.errors import UserError
from hpcxai.parallel import stopping
from hpcxai.slurm.plan import Job
from hpcxai.slurm.submission import JOB_PREFIX, Submission


def call(*command: str) -> str:
    # Inside an allocation, its SLURM_ variables would pass into the new jobs.
    env = {key: text for key, text in os.environ.items() if not key.startswith("SLURM_") or "SLURM_CONF" in key}
    try:
        with redirect_stderr(io.StringIO()):  # submitit prints what it then raises.
            return CommandFunction(list(command), verbose=False, env=env)()
    except FileNotFoundError:
        raise UserError(f"there is no {command[0]} on this machine") from None
    except FailedJobError as error:
        raise UserError("; ".join(str(error).splitlines()).rstrip(".")) from None


def enqueue(jobs: Sequence[Job], submission: Submission) -> None:
    """Queue all the jobs, or none."""
    try:
        for job in jobs:
            submission.ids[job.name] = _sbatch(job, submission)
            submission.save()
            if stopping.asked():
                raise KeyboardInterrupt
    except BaseException:
        cancel(submission.ids.values())
        raise


def _sbatch(job: Job, submission: Submission) -> str:
    after = [f"--dependency=afterok:{':'.join(submission.ids[name] for name in job.after)}"] * bool(job.after)
    try:
        answer = call("sbatch", "--parsable", *after, str(submission.script(job.name)))
    except UserError as error:
        raise UserError(
            f"{submission.cluster}: the job {job.name} was not queued: {error}. Correct [{job.stage}] or [defaults] "
            'there, or without Slurm set scheduler = "local". No job is left in the queue.'
        ) from None
    return answer.splitlines()[-1].partition(";")[0]


def cancel(ids: Iterable[str]) -> None:
    if last_first := list(ids)[::-1]:
        try:
            call("scancel", "--quiet", *last_first)
        except UserError as error:
            raise UserError(f"Jobs were not cancelled: {error}. Run `scancel {' '.join(last_first)}`.") from None


def states(submission: Submission) -> dict[str, tuple[str, str]]:
    """{id: (state, reason)} of the tasks that Slurm remembers, which is for some minutes after their end."""
    if not submission.ids:
        return {}
    # By name, since an id that Slurm has forgotten is an error.
    names = ",".join(JOB_PREFIX + name for name in submission.ids)
    try:
        table = call("squeue", "--noheader", "--all", "--array", "--states=all", f"--name={names}", "-o", "%i|%T|%r")
    except UserError as error:
        raise UserError(
            f"{submission.place}: Slurm cannot be asked about these jobs: {error}. Try again on a login node, or "
            "delete that folder if they have ended."
        ) from None
    rows = (line.split("|", 2) for line in table.splitlines())
    return {number: (state, reason) for number, state, reason in rows}
