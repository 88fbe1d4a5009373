"""The calls of an MPI communicator that World uses, over torch.distributed, for ranks that torchrun started."""

from __future__ import annotations

import atexit
import itertools
import os
import pickle
from datetime import timedelta
from typing import Any, NoReturn

import numpy as np
import torch
import torch.distributed as dist

# A rank may wait for hours while another works, as it may in MPI. torchrun notices ranks that die.
PATIENCE = timedelta(days=30)


class GlooComm:
    """Its group is not torch's default one, which is left to training (it may want NCCL) or to the user."""

    def __init__(self, store: dist.Store, rank: int, size: int) -> None:
        self.rank, self.size = rank, size
        self._store, self._serial = store, itertools.count()
        self._group: Any = dist.ProcessGroupGloo(self.new_store(), rank, size, PATIENCE)
        # Join its threads first: one that frees a tensor while Python shuts down aborts the process.
        atexit.register(delattr, self, "_group")

    @classmethod
    def of_torchrun(cls) -> GlooComm:
        store, rank, size = next(dist.rendezvous("env://"))
        # The store outlives the ranks that torchrun restarts.
        return cls(dist.PrefixStore(f"hpcxai/{os.environ['TORCHELASTIC_RESTART_COUNT']}", store), rank, size)

    def new_store(self) -> dist.Store:
        """An unused part of torchrun's store, the same on all ranks if all call this."""
        return dist.PrefixStore(str(next(self._serial)), self._store)

    def Dup(self) -> GlooComm:
        return GlooComm(self.new_store(), self.rank, self.size)

    def Split(self, color: int, key: int) -> GlooComm:
        everyone = self.allgather((color, key, self.rank))
        members = [rank for theirs, _, rank in sorted(everyone) if theirs == color]
        return GlooComm(dist.PrefixStore(str(color), self.new_store()), members.index(self.rank), len(members))

    def Barrier(self) -> None:
        self._group.barrier().wait()

    def Allreduce(self, array: np.ndarray, total: np.ndarray) -> None:
        total[...] = array.reshape(total.shape)
        self._group.allreduce([torch.from_numpy(total.reshape(-1))]).wait()

    def allgather(self, value: Any) -> list[Any]:
        mine = _pickled(value)
        longest = max(int(length) for length in self._allgather(torch.tensor([len(mine)])))
        # Unpickling ignores the padding.
        parts = self._allgather(torch.nn.functional.pad(mine, (0, longest - len(mine))))
        return [pickle.loads(part.numpy().data) for part in parts]

    def bcast(self, value: Any) -> Any:
        data = _pickled(value)
        length = torch.tensor([len(data)])
        self._group.broadcast([length]).wait()
        if self.rank:
            data = torch.empty(int(length), dtype=torch.uint8)
        self._group.broadcast([data]).wait()
        return pickle.loads(data.numpy().data)

    def _allgather(self, tensor: torch.Tensor) -> list[torch.Tensor]:
        parts = [torch.empty_like(tensor) for _ in range(self.size)]
        self._group.allgather([parts], [tensor]).wait()
        return parts

    def Ibarrier(self) -> _Arrivals:
        return _Arrivals(self.new_store(), self._store, self.size)

    def Abort(self, status: int) -> NoReturn:
        """torchrun ends the other ranks once one has failed."""
        self._store.add("aborted", status)
        os._exit(status)


class _Arrivals:
    """A barrier in the store. Gloo's own would also end when a rank dies, as if that rank had arrived."""

    def __init__(self, store: dist.Store, parent: dist.Store, size: int) -> None:
        self._store, self._parent, self._size = store, parent, size
        store.add("arrived", 1)

    def Test(self) -> bool:
        if status := self._parent.add("aborted", 0):
            os._exit(status)  # The cause is told; this rank's error is only the lost connection.
        return self._store.add("arrived", 0) == self._size


def _pickled(value: Any) -> torch.Tensor:
    return torch.frombuffer(bytearray(pickle.dumps(value)), dtype=torch.uint8)
