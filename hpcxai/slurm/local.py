"""Run a chain of jobs on this machine, as many at once as its cores and GPUs allow."""

import os
import signal
import subprocess
import time
from collections.abc import Sequence
from typing import NamedTuple

from hpcxai.parallel import stopping
from hpcxai.parallel.binding import usable_cores
from hpcxai.slurm.plan import Job
from hpcxai.slurm.settings import Cluster
from hpcxai.slurm.submission import Submission
from hpcxai.slurm.supervisor import outcome


class _Running(NamedTuple):
    process: subprocess.Popen
    cores: int
    gpus: list[str]


class Runner:
    def __init__(self, jobs: Sequence[Job], cluster: Cluster, submission: Submission) -> None:
        self.cluster, self.submission = cluster, submission
        self.waiting = [(job, task) for job in jobs for task in range(job.tasks)]
        self.running: dict[tuple[str, int], _Running] = {}
        self.unfinished = set(submission.each_task())

    def run(self) -> bool:
        """Return whether all jobs succeeded. After a failure, those that do not depend on it still run."""
        try:
            while not stopping.asked():
                self._collect()
                self.waiting = [(job, task) for job, task in self.waiting if not self._start(job, task)]
                if not self.running:
                    return not self.unfinished
                time.sleep(0.1)
            raise stopping.Stopped
        finally:
            self._stop()

    def _start(self, job: Job, task: int) -> bool:
        needs, machine, others = self.cluster.resources(job.stage), self.cluster.local, self.running.values()
        free = [gpu for gpu in map(str, machine.gpus) if not any(gpu in other.gpus for other in others)]
        cores, gpus = needs.ranks * needs.cpus_per_rank, free[: needs.gpus_per_node]
        # A job that asks for more cores than there are runs alone.
        crowded = others and cores + sum(other.cores for other in others) > (machine.cores or len(usable_cores()))
        if crowded or len(gpus) < needs.gpus_per_node or any(name in job.after for name, _ in self.unfinished):
            return False
        process = subprocess.Popen(
            ["bash", self.submission.script(job.name), str(task)],
            env=os.environ | {"CUDA_VISIBLE_DEVICES": ",".join(gpus)},
            stdin=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C reaches only this process, which lets the jobs save.
        )
        self.running[job.name, task] = _Running(process, cores, gpus)
        print(f"{job.name}.{task}: started" + f" on GPU {', '.join(gpus)}" * bool(gpus), flush=True)
        return True

    def _collect(self) -> None:
        for (name, task), running in list(self.running.items()):
            if (status := running.process.poll()) is not None:
                del self.running[name, task]
                state = "STOPPED" if self.submission.file(name, task, "stopped").exists() else outcome(status)
                if state == "COMPLETED":
                    self.unfinished.remove((name, task))
                self.submission.file(name, task, "ended").write_text(state)
                print(f"{name}.{task}: {state.lower()}", flush=True)

    def _stop(self) -> None:
        for running in self.running.values():
            running.process.send_signal(signal.SIGUSR1)  # The one that the mpiexec of both MPIs passes on.
        for running in self.running.values():
            running.process.wait()
        self._collect()
