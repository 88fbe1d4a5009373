"""CUDA graphs, which queue a step's fifty kernels in one call.

CuPy refuses to call cuBLAS while a stream is captured. A torch graph records whatever is queued on its stream:
CuPy's kernels, cuFFT, and torch's own matrix products. Nothing in it may allocate from CuPy's pool, or wait.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from hpcxai.device import Array, Device
from hpcxai.dns.columns import Columns

Task = Callable[[], None]


def capture(tasks: Sequence[Task], columns: Columns) -> list[Task]:
    """Run the tasks once, and return calls that replay each on CuPy's current stream."""
    import cupy
    import torch

    device = columns.device
    if not torch.cuda.is_available():
        raise RuntimeError("torch finds no GPU")
    graphs = []
    with torch.cuda.device(device.gpu), _products_by_torch(columns):
        # Starting cuBLAS and sharing an array with torch cannot be captured.
        for task in tasks:
            task()
        torch.cuda.synchronize()
        side = torch.cuda.Stream()
        with torch.cuda.stream(side), cupy.cuda.Stream.from_external(side):
            for task in tasks:
                graphs.append(torch.cuda.CUDAGraph())
                # Other threads, such as one that reads ahead, stay free to use the GPU.
                graphs[-1].capture_begin(capture_error_mode="thread_local")
                try:
                    task()
                finally:
                    graphs[-1].capture_end()
    return [_replaying(graph, device) for graph in graphs]


def _replaying(graph: Any, device: Device) -> Task:
    import torch

    def replay() -> None:
        pointer = device.xp.cuda.get_current_stream().ptr
        stream = torch.cuda.ExternalStream(pointer, str(device)) if pointer else torch.cuda.default_stream(str(device))
        with torch.cuda.device(device.gpu), torch.cuda.stream(stream):
            graph.replay()

    return replay


@contextmanager
def _products_by_torch(columns: Columns) -> Iterator[None]:
    import torch

    tensors: dict[int, torch.Tensor] = {}

    def tensor(array: Array) -> torch.Tensor:
        # `columns` keeps these arrays alive. DLPack shares their memory, but orders streams, so it is done once.
        if id(array) not in tensors:
            tensors[id(array)] = torch.from_dlpack(array)
        return tensors[id(array)]

    by_cupy, precision = columns.multiply, torch.backends.cuda.matmul.fp32_precision
    columns.multiply = lambda a, b, out: torch.mm(tensor(a), tensor(b), out=tensor(out))
    torch.backends.cuda.matmul.fp32_precision = "ieee"  # A network in this process may have asked for TF32.
    try:
        yield
    finally:
        columns.multiply, torch.backends.cuda.matmul.fp32_precision = by_cupy, precision
