"""Join the ranks that mpiexec, srun or torchrun started, or say why they cannot be joined."""

import os
from functools import cache
from typing import Any

from hpcxai.errors import UserError

# The innermost launcher comes first: inside a job, mpiexec starts its helpers with srun.
# Not SLURM_NTASKS: a batch script's own serial commands see that one too.
LAUNCHERS = {
    "OMPI_COMM_WORLD_SIZE": "Open MPI's mpiexec",
    "PMI_SIZE": "MPICH's mpiexec or srun --mpi=pmi2",
    "SLURM_STEP_NUM_TASKS": "srun",
}
RANK_VARIABLES = ("PMIX_RANK", "PMI_RANK", "PMI_ID")
"""Set by launchers that do not tell the size."""


@cache
def communicators() -> tuple[Any, Any]:
    """The communicator that a launcher gave this process and a spare one for errors, or two Nones."""
    launcher, size = _launcher()
    if "TORCHELASTIC_RUN_ID" in os.environ:
        comm = _join_torchrun(launcher, size)
    else:
        comm = None if size == 1 else _join_mpi(launcher, size)
    return (None, None) if comm is None else (comm, comm.Dup())


def _launcher() -> tuple[str, int | None]:
    """Who started this process, and with how many others, if it says."""
    for variable, name in LAUNCHERS.items():
        if variable in os.environ:
            return name, int(os.environ[variable])
    return "a launcher", None if any(variable in os.environ for variable in RANK_VARIABLES) else 1


def _join_torchrun(launcher: str, copies: int | None) -> Any:
    if copies and copies > (joined := int(os.environ["GROUP_WORLD_SIZE"])):
        raise UserError(
            f"{launcher} started torchrun {copies} times, but {joined} joined. Start one torchrun on each node, "
            f"with --nnodes={copies} --rdzv-backend=c10d --rdzv-endpoint=HOST:PORT."
        )
    if os.environ["WORLD_SIZE"] == "1":
        return None
    from hpcxai.parallel.gloo import GlooComm

    return GlooComm.of_torchrun()


def _join_mpi(launcher: str, size: int | None) -> Any:
    mpi = _load_mpi()
    vendor, version = mpi.get_vendor()
    if not mpi.Is_initialized():
        if _cannot_join(vendor, version[0], mpi.Get_library_version()):
            raise UserError(f"{launcher} started ranks that mpi4py's {vendor} cannot join. {_way_out(vendor)}")
        mpi.Init_thread()
    if size and mpi.COMM_WORLD.size != size:
        raise UserError(
            f"{launcher} started {size} ranks, but mpi4py's {vendor} joined {mpi.COMM_WORLD.size}. {_way_out(vendor)}"
        )
    return mpi.COMM_WORLD


def _load_mpi() -> Any:
    """mpi4py's MPI, not yet initialised: under the wrong launcher, MPI_Init aborts or hangs."""
    try:
        import mpi4py

        mpi4py.rc(initialize=False, finalize=True)
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise UserError(
            "Several ranks were started, but no MPI library loads. Load your cluster's MPI module, or "
            "`pip install 'mpich>=4.3,<5'`. Stages after the DNS also run under torchrun, without MPI."
        ) from error
    return MPI


def _cannot_join(vendor: str, major: int, build: str) -> bool:
    """Whether the library is known not to speak the launcher's protocol. Any other gets to try."""
    pmix, pmi = "PMIX_RANK" in os.environ, "PMI_FD" in os.environ or "PMI_PORT" in os.environ
    if vendor == "Open MPI":
        # Before version 5 it could be built with Slurm's PMI-2, whose plugin alone sets PMI_JOBID.
        return not pmix and not (major < 5 and "PMI_JOBID" in os.environ)
    # MPICH's description holds its configure line.
    return vendor == "MPICH" and pmix and not pmi and not any(word in build.lower() for word in ("pmix", "cray"))


def _way_out(vendor: str) -> str:
    flag = "pmix" if vendor == "Open MPI" else "pmi2"
    return (
        f"Use srun --mpi={flag} or {vendor}'s own mpiexec. To use another MPI, set MPI4PY_LIBMPI to its libmpi.so: "
        "the mpich wheel shadows a cluster's own."
    )
