"""Layers that wrap round periodic axes and keep the channels last in memory.

Tensors are (batch, channel, y, z, x). Weights follow the input's precision, so a bfloat16 input gives mixed
precision with float32 master weights.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hpcxai.learn.convolution import LAST, Kernel, is_lone_cpu_field, weight_gradient


class _WrappedConvolution(torch.autograd.Function):
    """The input's gradient needs neither the input nor the slow backward pass of padding."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, periodic: tuple[bool, ...]) -> Tensor:
        ctx.periodic = periodic
        ctx.save_for_backward(weight, x if ctx.needs_input_grad[1] else None)
        return Kernel(weight, bias, periodic).convolve(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        weight, x = ctx.saved_tensors
        by_x = by_weight = by_bias = None
        if ctx.needs_input_grad[0]:
            by_x = Kernel(weight, None, ctx.periodic).adjoint().convolve(gradient)
        if ctx.needs_input_grad[1]:
            by_weight = weight_gradient(x, gradient, weight.shape, ctx.periodic)
        if ctx.needs_input_grad[2]:
            by_bias = gradient.sum((0, 2, 3, 4))
        return by_x, by_weight, by_bias, None


def _per_axis(kinds: Sequence[str], usual: int, flat: int) -> Any:
    return tuple(flat if kind == "flat" else usual for kind in kinds)


def _cast(parameter: Tensor | None, like: Tensor) -> Any:
    return None if parameter is None else parameter.to(like.dtype)


class Convolution(nn.Conv3d):
    """Three cells wide along every axis that is not flat, with zeros beyond walls and open edges."""

    def __init__(self, inputs: int, outputs: int, kinds: Sequence[str]) -> None:
        super().__init__(inputs, outputs, _per_axis(kinds, 3, 1), bias=False)
        self.periodic = tuple(kind == "periodic" for kind in kinds)

    def forward(self, x: Tensor) -> Tensor:
        return _WrappedConvolution.apply(x, _cast(self.weight, x), _cast(self.bias, x), self.periodic)


def _extend(x: Tensor, dim: int, periodic: bool) -> Tensor:
    """One more cell at the end: the first one if the axis wraps, else the last one again."""
    return torch.cat([x, x.narrow(dim, 0 if periodic else -1, 1)], dim)


class Upsampling(nn.ConvTranspose3d):
    """A transposed convolution that doubles every axis that is not flat."""

    def __init__(self, inputs: int, outputs: int, kinds: Sequence[str], kernel: int) -> None:
        super().__init__(inputs, outputs, _per_axis(kinds, kernel, 1), _per_axis(kinds, 2, 1), bias=False)
        self.wraps = [kind == "periodic" and kernel == 3 for kind in kinds]

    def forward(self, x: Tensor, output_size: list[int] | None = None) -> Tensor:
        # With a kernel of 3, the last new cell lies between the last old one and the first.
        for dim, wraps in enumerate(self.wraps, start=2):
            x = _extend(x, dim, periodic=True) if wraps else x
        padding = [int(size == 3) for size in self.kernel_size]
        weight, groups = _cast(self.weight, x), 1
        if is_lone_cpu_field(x) and self.out_channels % 16 == 0:  # With groups, torch always takes oneDNN's.
            x, weight, groups = torch.cat([x, x], dim=1), torch.cat(weight.chunk(2, dim=1)), 2
        weight = weight.contiguous(memory_format=LAST)
        x = F.conv_transpose3d(x, weight, _cast(self.bias, x), self.stride, padding, padding, groups)
        for dim, size in enumerate(output_size or (), start=2):
            x = x.narrow(dim, 0, size) if size < x.shape[dim] else x
        return x


def pool(x: Tensor, kinds: Sequence[str], how: str) -> Tensor:
    """Halve every axis that is not flat, rounding up. torch's own 3D average would undo channels-last."""
    factors = _per_axis(kinds, 2, 1)
    for dim, (kind, factor) in enumerate(zip(kinds, factors, strict=True), start=2):
        x = _extend(x, dim, kind == "periodic") if x.shape[dim] % factor else x
    if how == "max":
        return F.max_pool3d(x, factors)
    x = x.permute(0, 2, 3, 4, 1)
    for dim, factor in enumerate(factors, start=1):
        x = torch.add(*x.unflatten(dim, (x.shape[dim] // 2, 2)).unbind(dim + 1)) if factor == 2 else x
    return x.permute(0, 4, 1, 2, 3) / (factors[0] * factors[1] * factors[2])
