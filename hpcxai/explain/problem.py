"""What is explained: the mean square error of a model's prediction from one input."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hpcxai.errors import UserError
from hpcxai.learn.inference import fastest, own_unet


@dataclass(frozen=True)
class Problem:
    """No tensor has a batch axis. Useful inputs lower the error, so their attributions are negative."""

    model: Callable[[Tensor], Tensor]
    x: Tensor
    target: Tensor
    baselines: Tensor
    """(baseline, ...), each of which broadcasts to x: what an absent input is replaced with."""
    weight: Tensor | None = None
    """Broadcasts to the target, and has mean 1."""

    @classmethod
    def of(cls, model: nn.Module, x: Any, target: Any, baseline: Any = None) -> Problem:
        """Check a user's arrays, and bring them to the model's device and precision."""
        if not isinstance(model, nn.Module):
            raise UserError(f"The model must be a torch.nn.Module, not a {type(model).__name__}. Wrap it in one.")
        like = next((t for t in chain(model.parameters(), model.buffers()) if t.is_floating_point()), None)
        x = as_tensor("x", x, like)
        x = x if x.is_floating_point() else x.float()
        if own_unet(model) and x.ndim != 4:
            raise UserError(f"x has shape {tuple(x.shape)}. Give it as (component, y, z, x), without a batch axis.")
        baselines = as_tensor("baseline", 0.0 if baseline is None else baseline, x)
        baselines = baselines.reshape([1] * (x.ndim + 1 - baselines.ndim) + list(baselines.shape))
        if not broadcasts(baselines.shape[1:], x.shape):
            raise UserError(
                f"The baseline has shape {tuple(baselines.shape[1:])}, which does not broadcast to x's "
                f"{tuple(x.shape)}. Stack several baselines along a new first axis."
            )
        return cls(model, x, as_tensor("target", target, x), baselines)

    def tuned(self, half: bool = False) -> Problem:
        """With the fastest form of the model, if it is one of our own networks."""
        if not (isinstance(self.model, nn.Module) and own_unet(self.model)):
            return self
        return replace(self, model=fastest(self.model, self.x.shape[1:], half))

    @property
    def batch(self) -> int:
        """How many inputs to evaluate at once: what stays in a CPU's cache, or keeps a GPU busy."""
        room = 2**19 if self.x.is_cpu else 2**24
        return 2 ** min(max(room // self.x.numel(), 1).bit_length() - 1, 6)

    def error(self, inputs: Tensor, targets: Tensor | None = None, weights: Tensor | None = None) -> Tensor:
        """The mean square error of each of a batch of inputs, against its own target if those are given."""
        return self.average(self.residuals(inputs, targets) ** 2, weights)

    def average(self, fields: Tensor, weights: Tensor | None = None) -> Tensor:
        weights = self.weight if weights is None else weights
        return (fields if weights is None else fields * weights).reshape(len(fields), -1).mean(dim=1)

    def residuals(self, inputs: Tensor, targets: Tensor | None = None) -> Tensor:
        outputs = self.model(inputs)
        if [n for n in outputs.shape if n > 1] != [n for n in (len(inputs), *self.target.shape) if n > 1]:
            raise UserError(
                f"The model gives shape {tuple(outputs.shape[1:])} for one input, but the target has "
                f"{tuple(self.target.shape)}. Pass x and target without a batch axis."
            )
        outputs = outputs.reshape(len(inputs), *self.target.shape).to(summing_type(inputs))
        return outputs - (self.target if targets is None else targets)


def broadcasts(shape: Sequence[int], to: Sequence[int]) -> bool:
    return len(shape) <= len(to) and all(n in (1, m) for n, m in zip(shape[::-1], to[::-1], strict=False))


def summing_type(tensor: Tensor) -> torch.dtype:
    return torch.promote_types(tensor.dtype, torch.float32)


def as_tensor(name: str, values: Any, like: Tensor | None) -> Tensor:
    if isinstance(values, list | tuple) and values:
        return torch.stack([as_tensor(name, item, like) for item in values])
    if not (isinstance(values, Tensor) or hasattr(values, "__cuda_array_interface__")):
        values = np.asarray(values)
        values = values.astype(values.dtype.newbyteorder("="), "C")  # torch takes no reversed or read-only view.
    tensor = torch.as_tensor(values).detach()
    tensor = tensor.clone() if tensor.is_inference() else tensor
    if not (tensor.numel() and tensor.isfinite().all()):
        raise UserError(f"{name} is empty, or holds NaN or infinite values. Fill them in first.")
    return tensor if like is None else tensor.to(like)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Put a model in evaluation mode, and each of its modules back as it was."""
    modes = {module: module.training for module in model.modules()}
    try:
        model.eval()
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode
