"""Hand torch's tensors to the Winograd kernel.

oneDNN's direct convolution already runs near a CPU's peak, so only less arithmetic is faster.
"""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from types import ModuleType

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

_ONE_AT_A_TIME = threading.Lock()
"""Not all of Numba's threading layers can be entered twice."""


def pays(x: Tensor, shape: Sequence[int], periodic: Sequence[bool]) -> bool:
    """Whether the kernel can do this convolution, and has enough work to repay transforming the weights."""
    if not x.is_cpu or x.dtype != torch.float32 or torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"):
        return False
    # Gradients are on only in a backward pass that is itself differentiated. torch has the message for a wrong shape.
    if torch.is_grad_enabled() or x.ndim != 5 or x.shape[1] != shape[1]:
        return False
    cells = len(x) * math.prod(x.shape[2:])
    if _is_plane(shape):
        planes = len(x) * (x.shape[3] == 1 and tuple(shape[2:]) == (3, 1, 3))
    else:
        planes = x.shape[2] * (not periodic[0] and tuple(shape[2:]) == (3, 3, 3))
    return planes >= 4 and cells >= 2048 and cells * math.prod(shape) >= 2**23


def transformed(weight: Tensor) -> np.ndarray:
    outputs, inputs = weight.shape[:2]
    weight = weight.detach().transpose(2, 3) if _is_plane(weight.shape) else weight.detach()
    weight = F.pad(weight.permute(3, 4, 2, 1, 0), (0, -outputs % 8, 0, -inputs % 8))
    return torch.tensordot(_kernel_transform(), weight.flatten(0, 1), 1).numpy()


def convolve(
    x: Tensor, kernels: np.ndarray, shape: Sequence[int], bias: Tensor | None, periodic: Sequence[bool]
) -> Tensor:
    """With the `transformed` weight of that shape."""
    field, wraps, outputs = _field(x, shape), _wraps(shape, periodic), shape[0]
    bias = F.pad(x.new_zeros(outputs) if bias is None else bias.detach(), (0, -outputs % 8))
    output = x.new_empty(len(x), *x.shape[2:], len(bias))
    with _threads() as parts:
        out = output.numpy().reshape(*field.shape[:4], -1)
        _kernel().convolve(field, kernels, bias.contiguous().numpy(), wraps, parts, out)
    return output[..., :outputs].permute(0, 4, 1, 2, 3)


def weight_gradient(x: Tensor, gradient: Tensor, shape: Sequence[int], periodic: Sequence[bool]) -> Tensor:
    fields, taps = (_field(x, shape), _field(gradient, shape)), 1 if _is_plane(shape) else 3
    with _threads() as parts:
        by_kernels = torch.from_numpy(_kernel().kernel_gradient(*fields, taps, _wraps(shape, periodic), parts))
    by_weight = torch.tensordot(_kernel_transform().T, by_kernels, 1).unflatten(0, (3, 3)).permute(4, 3, 2, 0, 1)
    return by_weight[: shape[0], : shape[1]].reshape(*shape)


def _is_plane(shape: Sequence[int]) -> bool:
    """A batch of planes goes to the kernel as one field, whose y is the batch and whose z is their y."""
    return shape[3] == 1


def _wraps(shape: Sequence[int], periodic: Sequence[bool]) -> tuple[bool, bool]:
    return periodic[0 if _is_plane(shape) else 1], periodic[2]


def _field(x: Tensor, shape: Sequence[int]) -> np.ndarray:
    last = x.detach().permute(0, 2, 3, 4, 1)
    field = (F.pad(last, (0, -x.shape[1] % 8)) if x.shape[1] % 8 else last).contiguous().numpy()
    return field.reshape(1, len(x), x.shape[2], *field.shape[3:]) if _is_plane(shape) else field


@cache
def _kernel() -> ModuleType:
    from hpcxai_kernels import winograd

    return winograd


@cache
def _kernel_transform() -> Tensor:
    return torch.tensor(np.kron(_kernel().G, _kernel().G), dtype=torch.float32)


@contextmanager
def _threads() -> Iterator[int]:
    """As many as torch has. Numba's OpenMP layer borrows torch's own, which a pool of ours would compete with."""
    import numba

    count = min(torch_count := torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
    with _ONE_AT_A_TIME:
        if count > 1:
            numba.set_num_threads(count)
            if torch.get_num_threads() != torch_count:  # Starting Numba's threads resets it.
                torch.set_num_threads(torch_count)
        yield count
