"""torch's threads and process group, for the ranks of a world."""

import importlib
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist

from hpcxai.errors import UserError
from hpcxai.parallel.world import World


def torch_device(world: World) -> torch.device:
    """Give torch this rank's cores and GPU."""
    torch.set_num_threads(world.device.threads)
    if world.device.is_gpu:
        if not torch.cuda.is_available():
            raise UserError(
                f"CuPy finds a GPU, but torch {torch.__version__} does not. Install a CUDA build of torch "
                'that suits the driver, or set device = "cpu".'
            )
        torch.cuda.set_device(str(world.device))
        torch.backends.cudnn.benchmark = True
        world.device.release_memory()
    return torch.device(str(world.device))


def gpu_identity(world: World) -> str | None:
    """What tells this rank's GPU from all others. Its index does not: under Slurm, every rank's may be 0."""
    return str(torch.cuda.get_device_properties(str(world.device)).uuid) if world.device.is_gpu else None


@contextmanager
def process_group(world: World) -> Iterator[None]:
    """Join the ranks in torch.distributed: by NCCL if each has a GPU of its own, else by gloo.

    Drop DDP's models inside the block. One that is the last to hold the group joins its threads with the GIL held,
    which a thread may be waiting for.
    """
    if world.size == 1:
        yield
        return
    hosts, gpus = zip(*world.gather((socket.gethostname(), gpu_identity(world))), strict=True)
    one_host = len(set(hosts)) == 1
    if one_host:  # Then nothing needs to listen on the network.
        for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ.setdefault(variable, socket.if_indextoname(1))
    # The optimisers import this. Its default arguments would keep a group that existed by then, whose threads can
    # abort the process as Python shuts down.
    importlib.import_module("torch.distributed.nn")
    store = world.comm.new_store() if world.by_torchrun else _new_store(world, None if one_host else hosts[0])
    backend = "nccl" if None not in gpus and len(set(gpus)) == world.size else "gloo"
    dist.init_process_group(backend, store=store, rank=world.rank, world_size=world.size)
    yield
    # Not after an error: the other ranks may be inside a collective, and the whole job is about to abort.
    world.barrier()
    dist.destroy_process_group()


def _new_store(world: World, host: str | None) -> dist.Store:
    """Served by the first rank, on a free port of its host, or of the loopback interface."""
    listener = socket.create_server(("" if host else "127.0.0.1", 0)) if world.is_root else None
    return dist.TCPStore(
        host or "127.0.0.1",
        world.gather(listener.getsockname()[1] if listener else 0)[0],
        world.size,
        is_master=world.is_root,
        master_listen_fd=listener.detach() if listener else None,
    )
