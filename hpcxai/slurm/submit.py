"""Check a study, freeze its settings, and queue its jobs. Nothing here starts MPI or imports torch."""

import os
import socket
from collections.abc import Sequence
from pathlib import Path

from hpcxai.errors import UserError
from hpcxai.slurm import queue, watch
from hpcxai.slurm.local import Runner
from hpcxai.slurm.plan import Job, plan
from hpcxai.slurm.scripts import script
from hpcxai.slurm.settings import Cluster
from hpcxai.slurm.submission import Submission, next_place, submit_lock
from hpcxai.stages.locks import claimed, locked
from hpcxai.stages.pipeline import refuse_short_flow
from hpcxai.stages.preflight import check_study
from hpcxai.stages.slabs import refuse_spare_ranks
from hpcxai.store.files import write_file
from hpcxai.study import Study


def submit(study: Study, cluster_file: Path, arguments: str, dry_run: bool = False) -> None:
    """`arguments` name the study on a command line."""
    cluster = Cluster.load(cluster_file)
    check_study(study)
    refuse_short_flow(study)
    way_out = f"Lower nodes or ranks_per_node under [simulate] in {cluster_file}."
    refuse_spare_ranks(study, cluster.resources("simulate").ranks, way_out)
    if dry_run:
        return print(_scripts(study, cluster) or _nothing_left(study))
    twice = f"{study.folder}: is already submitted. Wait for its jobs, or end them with: hpcxai cancel {arguments}"
    with locked(submit_lock(study.folder), twice):
        if (earlier := Submission.latest(study.folder)) and watch.active(watch.tasks_of(earlier)):
            raise UserError(twice)
        with claimed(study.folder):  # Refuses while `hpcxai run` is at work here.
            jobs = plan(study, cluster.explain.tasks)
        if not jobs:
            return print(_nothing_left(study))
        submission = _prepare(study, jobs, cluster, cluster_file)
        if cluster.scheduler == "local":
            succeeded = Runner(jobs, cluster, submission).run()
        else:
            queue.enqueue(jobs, submission)
            queued = [f"Queued {name} as job {number}" for name, number in submission.ids.items()]
            return print(*queued, f"Next: hpcxai status {arguments}", sep="\n")
    if not succeeded:
        raise UserError(f"{submission.place}: a job failed. Its cause is in: hpcxai status {arguments}")
    print(f"Next: open {study.report_record.folder / 'index.html'}")


def _nothing_left(study: Study) -> str:
    return f"Nothing is left to do. The report is {study.report_record.folder / 'index.html'}"


def _scripts(study: Study, cluster: Cluster) -> str:
    place = next_place(study.folder)
    return "\n".join(
        f"#### {job.name}.sh{f', {job.tasks} tasks' * (job.tasks > 1)}{', after ' * bool(job.after)}"
        f"{' and '.join(job.after)}\n{script(job, study, cluster, place)}"
        for job in plan(study, cluster.explain.tasks)
    )


def _prepare(study: Study, jobs: Sequence[Job], cluster: Cluster, cluster_file: Path) -> Submission:
    place = next_place(study.folder)
    scripts = {job.name: script(job, study, cluster, place) for job in jobs}  # A refusal leaves nothing behind.
    write_file(place / "study.toml", study.to_toml(place))
    runner = (socket.gethostname(), os.getpid()) if cluster.scheduler == "local" else None
    submission = Submission(place, str(cluster_file.absolute()), {job.name: job.tasks for job in jobs}, runner=runner)
    for name, text in scripts.items():
        write_file(submission.script(name), text)
    submission.save()
    return submission
