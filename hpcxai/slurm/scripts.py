"""A job's shell script. It runs a plain hpcxai command, since submitit's executors would store and load pickles."""

import os
import shlex
import sys
from pathlib import Path

from submitit.slurm.slurm import _make_sbatch_string

from hpcxai.errors import UserError
from hpcxai.flow.quantities import registered_quantities
from hpcxai.slurm.plan import Job
from hpcxai.slurm.settings import Cluster, Resources
from hpcxai.slurm.submission import JOB_PREFIX
from hpcxai.study import Study

NEED_THEIR_GPU = ("simulate", "train", "explain")
PYTHON = shlex.quote(sys.executable)


def script(job: Job, study: Study, cluster: Cluster, place: Path) -> str:
    """`place` is the submission's folder."""
    needs, command = cluster.resources(job.stage), _command(job, study, cluster, place)
    setup = [
        "set -e",
        f"task=${{{'1' if cluster.scheduler == 'local' else 'SLURM_ARRAY_TASK_ID'}:-0}}",
        f'files={shlex.quote(str(place / job.name))}."$task"',
        'exec >>"$files.log" 2>&1',  # Not by --output, in which Slurm takes % and \ for its own.
        f"export OMP_NUM_THREADS={needs.cpus_per_rank}",
        *cluster.setup,
    ]
    if cluster.scheduler == "local":
        launch = f"mpiexec -n {needs.ranks} " * (needs.ranks > 1)
        path = f'PATH={shlex.quote(str(Path(sys.executable).parent))}:"$PATH"'  # The mpich wheel's mpiexec is there.
        return "\n".join(["#!/bin/bash", path, *setup, f"exec {launch}{command}", ""])
    limits = shlex.join([str(study.folder), str(cluster.idle_requeues), str(min(30, cluster.warning_seconds // 2))])
    supervised = (
        f'exec {PYTHON} -m hpcxai.slurm.supervisor "$files" {limits} \\\n  {srun(cluster, needs)} \\\n  {command}'
    )
    return sbatch_script(job, needs, cluster.warning_seconds, setup, supervised)


def srun(cluster: Cluster, needs: Resources) -> str:
    # Some versions of srun do not inherit --cpus-per-task from the job.
    return shlex.join(["srun", f"--mpi={cluster.mpi}", "-K1", f"--cpus-per-task={needs.cpus_per_rank}"])


def _command(job: Job, study: Study, cluster: Cluster, place: Path) -> str:
    # On a network file system, an array's last task may not yet see all maps, and then leaves their record open.
    stages = ["explain"] * (job.stage == "structures" and bool(study.explained)) + [job.stage]
    words = [str(place / "study.toml"), *stages]
    words += [f"--target={job.target}"] * bool(job.target) + ["--streamed"] * job.streamed
    if study.device == "cuda" and job.stage not in NEED_THEIR_GPU and not cluster.resources(job.stage).gpus_per_node:
        words.append("--device=auto")
    share = f' --share="$task" --shares={job.tasks}' * (job.stage == "explain")
    return f'{PYTHON} {_program(study)} job {shlex.join(words)}{share} --note="$files.stopped"'


def _program(study: Study) -> str:
    """A job knows a user's quantity only if it runs the script that registers it."""
    named = {*study.train.targets, *study.structures.averages, *study.classical, study.explain.kernel_shap.players}
    if not (own := named & registered_quantities()):
        return "-m hpcxai"
    if not os.path.isfile(path := getattr(sys.modules["__main__"], "__file__", "")):
        raise UserError(
            f"{study.folder}: its jobs would not know the quantity {min(own)}. Submit it from a script file that "
            "registers the quantity and then calls hpcxai.cli.main()."
        )
    return shlex.quote(os.path.abspath(path))


def sbatch_script(job: Job, needs: Resources, warning: int, setup: list[str], command: str) -> str:
    return _make_sbatch_string(
        command,
        folder=".",
        job_name=JOB_PREFIX + job.name,
        time=needs.minutes,
        nodes=needs.nodes,
        ntasks_per_node=needs.ranks_per_node,
        cpus_per_task=needs.cpus_per_rank,
        gpus_per_node=needs.gpus_per_node or None,
        mem=needs.memory,
        **needs.model_dump(include={"partition", "account", "qos", "constraint"}),
        map_count=job.tasks if job.tasks > 1 else None,
        array_parallelism=job.tasks,
        signal_delay_s=warning,
        setup=setup,
        wckey=None,  # type: ignore[arg-type]
        stderr_to_stdout=True,
        use_srun=False,
        additional_parameters={**needs.options, "output": os.devnull, "requeue": True, "kill-on-invalid-dep": "yes"},
    )
