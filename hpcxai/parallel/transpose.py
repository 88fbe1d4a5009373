"""The exchange between slabs of Fourier modes and slabs of planes."""

import ctypes
import itertools
import os
from collections.abc import Iterator
from functools import cache, cached_property

import numpy as np

from hpcxai.device import Array, to_host
from hpcxai.errors import UserError
from hpcxai.parallel.memory import aligned_zeros
from hpcxai.parallel.world import World


@cache
def cuda_aware() -> bool:
    """Whether the MPI library says that it takes GPU pointers."""
    from mpi4py import MPI

    if os.environ.get("MPICH_GPU_SUPPORT_ENABLED") == "1":  # Cray MPICH
        return True
    # Open MPI and MPICH share this query. mpi4py's extension module links to whichever is loaded.
    query = getattr(ctypes.CDLL(MPI.__file__), "MPIX_Query_cuda_support", None)
    return query is not None and query() == 1


def refuse_torchrun(world: World) -> None:
    if world.by_torchrun:
        raise UserError(
            "The DNS needs MPI, which torchrun does not start. Run `hpcxai check` and `hpcxai simulate` under "
            "mpiexec or srun, or as one process. The later stages run under torchrun."
        )


class Transpose:
    """Two layouts of one array of shape (fields..., plane, 2, mode), and the moves between them.

    `by_mode` holds all planes of this rank's modes, and `by_plane` all modes of this rank's planes.
    In a world of one they are the same memory. Only the first of the fields, of shape `outward`, go to the planes.
    """

    def __init__(
        self,
        world: World,
        fields: tuple[int, ...],
        planes: int,
        modes: int,
        dtype: type,
        outward: tuple[int, ...] | None = None,
    ) -> None:
        refuse_torchrun(world)
        self.world = world
        self.by_mode = self.by_plane = aligned_zeros(world.device, (*fields, planes, 2, len(world.slab(modes))), dtype)
        if world.size == 1:
            return
        self.by_plane = aligned_zeros(world.device, (*fields, len(world.slab(planes)), 2, modes), dtype)

        def sides(shape: tuple[int, ...]) -> tuple[_Side, _Side]:
            """Of the modes and of the planes."""
            first, ranks, whole = [range(count) for count in shape], range(world.size), self.by_mode.shape
            of_modes = [(*first, world.slab(planes, rank), range(2), range(whole[-1])) for rank in ranks]
            of_planes = [(*first, range(self.by_plane.shape[-3]), range(2), world.slab(modes, rank)) for rank in ranks]
            return _Side(self.by_mode, of_modes, world.rank), _Side(self.by_plane, of_planes, world.rank)

        self._outward, self._inward = sides(outward or fields), sides(fields)[::-1]

    def to_planes(self) -> None:
        if self.world.size > 1:
            self._exchange(*self._outward)

    def to_modes(self) -> None:
        if self.world.size > 1:
            self._exchange(*self._inward)

    def _exchange(self, source: "_Side", target: "_Side") -> None:
        target.own[...] = source.own
        if self.world.device.is_gpu:
            self._exchange_packed(source, target)
        else:
            self.world.comm.Alltoallw(source.described, target.described)

    def _exchange_packed(self, source: "_Side", target: "_Side") -> None:
        """MPI libraries copy strided GPU memory piece by piece, so the blocks go through one buffer."""
        device, comm = self.world.device, self.world.comm
        sent, received = (device.xp.empty(sum(side.counts), side.own.dtype) for side in (source, target))
        for block, packed in source.remote(sent):
            packed[...] = block
        if cuda_aware():
            device.synchronize()  # MPI knows nothing of streams.
            comm.Alltoallv([sent, source.counts], [received, target.counts])
        else:
            staged = np.empty(received.shape, received.dtype)
            comm.Alltoallv([to_host(sent), source.counts], [staged, target.counts])
            received = device.xp.asarray(staged)
        for block, packed in target.remote(received):
            block[...] = packed


class _Side:
    """The blocks that one layout trades with each rank, each given by its ranges."""

    def __init__(self, array: Array, boxes: list[tuple[range, ...]], rank: int) -> None:
        self._array, self._boxes = array, boxes
        self._blocks = [array[tuple(slice(r.start, r.stop) for r in box)] for box in boxes]
        self.own = self._blocks[rank]
        self.counts = [0 if block is self.own else block.size for block in self._blocks]

    def remote(self, buffer: Array) -> Iterator[tuple[Array, Array]]:
        """Each block for another rank, with its place in a contiguous buffer."""
        for block, count, end in zip(self._blocks, self.counts, itertools.accumulate(self.counts), strict=True):
            if count:
                yield block, buffer[end - count : end].reshape(block.shape)

    @cached_property
    def described(self) -> list:
        """The blocks as MPI's subarrays, which it sends from where they are. That saves two copies."""
        from mpi4py.util.dtlib import from_numpy_dtype

        item, shape = from_numpy_dtype(self._array.dtype), self._array.shape
        types = [
            item.Create_subarray(shape, [len(r) for r in box], [r.start for r in box]) if count else item.Dup()
            for box, count in zip(self._boxes, self.counts, strict=True)
        ]
        return [self._array, [min(count, 1) for count in self.counts], [0] * len(types), [t.Commit() for t in types]]
