"""Count the time and the bytes that a rank spends on communication. Waiting for a slower rank counts too."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from mpi4py import MPI


@dataclass
class Meter:
    seconds: float = 0.0
    sent: int = 0

    def around(self, call: Callable[..., Any], size: Callable[..., int] = lambda *_: 0) -> Callable[..., Any]:
        def metered(*arguments: Any) -> Any:
            started = time.perf_counter()
            result = call(*arguments)
            self.seconds += time.perf_counter() - started
            self.sent += size(*arguments)
            return result

        return metered

    def communicator(self, comm: MPI.Intracomm) -> MPI.Intracomm:
        calls = {name: self.around(getattr(comm, name)) for name in ("allgather", "bcast", "Barrier")}
        calls["Alltoallv"] = self.around(comm.Alltoallv, lambda source, _: source[0].nbytes)
        calls["Alltoallw"] = self.around(
            comm.Alltoallw, lambda source, _: sum(n * kind.size for n, kind in zip(source[1], source[3], strict=True))
        )
        calls["Allreduce"] = self.around(comm.Allreduce, lambda source, _: source.nbytes)
        return type("Metered", (MPI.Intracomm,), {name: staticmethod(call) for name, call in calls.items()})(comm)

    @contextmanager
    def in_torch(self, model: torch.nn.Module) -> Iterator[None]:
        """DDP's gradients, which then no longer overlap the backward pass."""

        def average(_: Any, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
            dist.all_reduce(bucket.buffer().div_(dist.get_world_size()))
            done: torch.futures.Future[torch.Tensor] = torch.futures.Future()
            done.set_result(bucket.buffer())
            return done

        if hasattr(model, "register_comm_hook"):
            model.register_comm_hook(None, average)  # type: ignore[operator]
        with mock.patch.object(dist, "all_reduce", self.around(dist.all_reduce, lambda tensor: tensor.nbytes)):
            yield
