"""`hpcxai check`'s tests of the machine: the devices, the ranks and the file system, each by using it."""

import shutil
import socket
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import h5py
import numpy as np
import torch

from hpcxai.device import to_host
from hpcxai.errors import UserError
from hpcxai.parallel.torch_group import gpu_identity, torch_device
from hpcxai.parallel.transpose import Transpose, cuda_aware
from hpcxai.parallel.world import World
from hpcxai.store.files import nearest_folder, writing
from hpcxai.store.reader import read_arrays
from hpcxai.store.writer import write_arrays, write_slabs
from hpcxai.study import Study

TRIAL_VALUES = 2**16
"""From each rank to all others: enough for MPI to leave its path for short messages."""


def describe_machine(study: Study, world: World) -> list[str]:
    """Collective. The lines to print; a test that fails raises UserError."""
    return [f"Device    {_devices(world)}", f"MPI       {_ranks(world)}", f"HDF5      {_files(study, world)}"]


def _devices(world: World) -> str:
    device = torch_device(world)
    name = _try_gpu(device) if world.device.is_gpu else "CPU (no GPU is in use)"
    names, threads, gpus = zip(*world.gather((name, world.device.threads, gpu_identity(world))), strict=True)
    if None in gpus and any(gpus):
        raise UserError(
            f"Ranks {[rank for rank, gpu in enumerate(gpus) if gpu is None]} find no GPU, but the others do. Ask for "
            'one a task (srun --gpus-per-task=1), or set device = "cpu".'
        )
    counts = " or ".join(map(str, sorted(set(threads))))
    summary = f"{' and '.join(sorted(set(names)))}, {counts} threads a rank, torch {torch.__version__}"
    return "; ".join([summary, *shared_gpus(gpus)])


def _try_gpu(device: torch.device) -> str:
    """Run a kernel, which fails if this torch was not built for the card, and return the card's name."""
    torch.ones(8, device=device).sum().item()
    return torch.cuda.get_device_name(device)


def shared_gpus(gpus: Sequence[str | None]) -> list[str]:
    """A remark for each GPU that several ranks have."""
    users = defaultdict(list)
    for rank, gpu in enumerate(gpus):
        users[gpu].append(str(rank))
    return [f"ranks {', '.join(ranks)} share one GPU" for gpu, ranks in users.items() if gpu and len(ranks) > 1]


def _ranks(world: World) -> str:
    if world.size == 1:
        return "one rank; start more with mpiexec or srun"
    hosts = len(set(world.gather(socket.gethostname())))
    ranks = f"{world.size} ranks on {hosts} host{'s' * (hosts > 1)}"
    if world.by_torchrun:
        return f"not in use: {ranks}, joined by torchrun"
    from mpi4py import MPI

    vendor, version = MPI.get_vendor()
    _try_exchange(world)
    buffers = "GPU buffers" if world.device.is_gpu and cuda_aware() else "host buffers"
    return (
        f"{ranks}, {vendor} {'.'.join(map(str, version))}, {'' if cuda_aware() else 'not '}CUDA-aware; "
        f"all ranks exchanged {buffers}"
    )


def _try_exchange(world: World) -> None:
    """The DNS's own transpose, which hands MPI a GPU buffer wherever the library claims to take one."""
    xp = world.device.xp
    trial = Transpose(world, (), world.size, TRIAL_VALUES, np.float64)
    trial.by_plane[...] = xp.arange(TRIAL_VALUES) + world.rank * TRIAL_VALUES
    trial.to_modes()
    expected = np.array(world.slab(TRIAL_VALUES)) + np.arange(world.size)[:, None, None] * TRIAL_VALUES
    arrived = world.gather(bool((to_host(trial.by_mode) == expected).all()))
    if not all(arrived):
        raise UserError(
            f"MPI gave ranks {[rank for rank, whole in enumerate(arrived) if not whole]} other data than was sent. "
            "Load another MPI module or, on GPUs, turn off this one's CUDA support."
        )


def _files(study: Study, world: World) -> str:
    _try_writing(study, world)
    route = "the mpio driver" if h5py.get_config().mpi else "MPI-IO"
    writers = "each file has one writer" if world.by_torchrun else f"ranks write through {route}"
    return f"{h5py.version.hdf5_version}; {writers}; a trial file was written and read back"


def _try_writing(study: Study, world: World) -> None:
    def make_folder() -> str:
        with writing(study.folder):
            return tempfile.mkdtemp(dir=nearest_folder(study.folder))

    path = Path(world.on_root(make_folder)) / "trial.h5"
    unshared = UserError(f"{study.folder}: the ranks do not see the same files there. Choose a shared file system.")
    try:
        # Before MPI opens the file, which may hang if only some ranks find it.
        if not all(world.gather(path.parent.is_dir())):
            raise unshared
        _write_ranks(path, world)
        seen = world.gather(read_arrays(path)[0]["ranks"][:, 0].tolist())
    finally:
        shutil.rmtree(path.parent, ignore_errors=True)
    if seen != [list(range(world.size))] * world.size:
        raise unshared


def _write_ranks(path: Path, world: World) -> None:
    row = np.full((1, 256), world.rank)
    if world.by_torchrun:
        rows = np.concatenate(world.gather(row))
        world.on_root(lambda: write_arrays(path, {"ranks": rows}))
    else:
        write_slabs(path, [(world.rank, {"ranks": row})], world)
