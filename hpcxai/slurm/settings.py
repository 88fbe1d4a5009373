"""The cluster file: where jobs run, and with what resources."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from hpcxai.settings import Count, CountOrZero, Settings, read_toml, validate

STAGES = ("simulate", "import", "budget", "train", "explain", "structures", "trust", "report")
OWN_OPTIONS = {
    *("array", "dependency", "error", "job-name", "kill-on-invalid-dep", "no-requeue", "open-mode"),
    *("output", "requeue", "signal", "time", "nodes", "ntasks", "ntasks-per-node", "cpus-per-task", "wait", "wrap"),
}

# A line break would end an #SBATCH line, and make a command of the rest.
Line = Annotated[str, Field(pattern=r"^[^\r\n]+$")]
OptionName = Annotated[str, Field(pattern=r"^[a-z][a-z-]*$")]


class Resources(Settings):
    """Of one job, or of one task of an array."""

    nodes: Count = 1
    ranks_per_node: Count = 1
    cpus_per_rank: Count = 1
    gpus_per_node: CountOrZero = 0
    minutes: Count = 240
    """The time limit. A job that needs longer requeues itself."""
    memory: Line | None = None
    """For each node, such as "64G"."""
    partition: Line | None = None
    account: Line | None = None
    qos: Line | None = None
    constraint: Line | None = None
    options: dict[OptionName, Line | int | Literal[True]] = Field(default_factory=dict)
    """Further long options of sbatch. A stage's are added to the defaults'."""

    @field_validator("options")
    @classmethod
    def _not_our_own(cls, options: dict[str, object]) -> dict[str, object]:
        if taken := OWN_OPTIONS & options.keys():
            raise ValueError(f"hpcxai sets --{min(taken)} itself, so remove it")
        return options

    @property
    def ranks(self) -> int:
        return self.nodes * self.ranks_per_node


class ArrayResources(Resources):
    tasks: Annotated[int, Field(ge=1, le=1000)] = 1
    """The most array tasks for each target. Slurm's default MaxArraySize allows 1,001."""


class Machine(Settings):
    """What the jobs of the local scheduler share."""

    gpus: tuple[CountOrZero | Line, ...] = ()
    """As CUDA_VISIBLE_DEVICES names them."""
    cores: Count | None = None
    """By default, all."""


class Cluster(Settings):
    scheduler: Literal["slurm", "local"] = "slurm"
    mpi: Line = "pmi2"
    """srun's --mpi: pmi2 for MPICH, and pmix for Open MPI."""
    setup: tuple[str, ...] = ()
    """Shell commands that each job runs first."""
    warning_seconds: Annotated[int, Field(ge=10, le=65535)] = 300
    """How long before its time limit a job is asked to save."""
    idle_requeues: CountOrZero = 3
    """How often in a row a job may start again when nothing was stored since its last start."""
    local: Machine = Machine()

    defaults: Resources = Resources()
    simulate: Resources = Resources()
    importing: Resources = Field(Resources(), alias="import")
    budget: Resources = Resources()
    train: Resources = Resources()
    explain: ArrayResources = ArrayResources()
    structures: Resources = Resources()
    trust: Resources = Resources()
    report: Resources = Resources()

    @model_validator(mode="after")
    def _jobs_can_run(self) -> Self:
        for stage in STAGES:
            needs = self.resources(stage)
            if self.scheduler == "slurm" and 60 * needs.minutes <= self.warning_seconds + 60:
                raise ValueError(
                    f"{stage} has minutes = {needs.minutes}, which leaves no time before warning_seconds = "
                    f"{self.warning_seconds}, as Slurm may warn a minute early. Raise the first or lower the second"
                )
            if self.scheduler == "local" and (needs.nodes > 1 or needs.gpus_per_node > len(self.local.gpus)):
                raise ValueError(
                    f"{stage} has nodes = {needs.nodes} and gpus_per_node = {needs.gpus_per_node}, but this is one "
                    f"machine with local.gpus = {list(self.local.gpus)}. Ask for less, or list more GPUs"
                )
        return self

    def resources(self, stage: str) -> Resources:
        own: Resources = getattr(self, "importing" if stage == "import" else stage)
        given = own.model_dump(exclude_unset=True, exclude={"tasks"})
        return self.defaults.model_copy(update=given | {"options": self.defaults.options | own.options})

    @classmethod
    def load(cls, path: Path) -> Cluster:
        values = read_toml(path, "`hpcxai init` writes a cluster file: workstation, cpu-cluster or gpu-cluster.")
        return validate(cls, values, str(path))
