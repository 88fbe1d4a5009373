"""Batch normalisation over the whole batch, however the ranks share it."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

ROW = 256
"""torch's CPU kernels are several times faster on rows of about this many values than on a few channels."""


def _rows(x: Tensor) -> Tensor:
    """A field as a matrix with several cells to a row, channels last."""
    cells = math.gcd(math.prod(x.shape[2:]), 2 ** max(0, int(math.log2(ROW / x.shape[1]))))
    return x.permute(0, 2, 3, 4, 1).reshape(-1, cells * x.shape[1])


def _field(rows: Tensor, shape: torch.Size) -> Tensor:
    return rows.view(shape[0], *shape[2:], shape[1]).permute(0, 4, 1, 2, 3)


def _along_row(values: Tensor, rows: Tensor) -> Tensor:
    return values.repeat(*[1] * (values.ndim - 1), rows.shape[1] // values.shape[-1])


class _Normalisation(torch.autograd.Function):
    """Normalise with given statistics of the global batch, whose dependence on x the backward pass adds."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, statistics: tuple[Any, ...]) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.statistics = mean, variance, epsilon, _, _ = statistics
        rows = _rows(x)
        wide = _along_row(torch.stack([mean, variance, weight, bias]), rows)
        return _field(torch.nn.functional.batch_norm(rows, wide[0], wide[1], wide[2], wide[3], eps=epsilon), x.shape)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        mean, variance, epsilon, count, of_all_ranks = ctx.statistics
        rows = _rows(x)
        by_rows, own = torch.empty_like(rows), weight.new_zeros(2, len(weight))
        if len(x):
            wide = _along_row(torch.stack([weight, mean, variance]), rows)
            by_rows, *by_columns = torch.ops.aten.native_batch_norm_backward(
                _rows(gradient), rows, *wide, None, None, False, epsilon, [True] * 3
            )
            own = torch.stack(by_columns).view(2, -1, len(weight)).sum(dim=1)
        inverse = torch.rsqrt(variance + epsilon)
        slope, offset = of_all_ranks(own) * weight * inverse / count
        by_rows.addcmul_(rows, _along_row(slope * inverse, rows), value=-1)
        by_rows.sub_(_along_row(offset - slope * inverse * mean, rows))
        return _field(by_rows, x.shape), *own, None


class BatchNorm(nn.BatchNorm3d):
    """Our trainer synchronises it over CPU ranks, which torch's SyncBatchNorm is not. A rank may have no sample."""

    running_mean: Tensor
    running_var: Tensor
    momentum: float
    of_all_ranks: Callable[[Tensor], Tensor] | None = None
    """Sums over the ranks. Only our trainer sets it: that path has no second derivative, and needs a momentum."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and x.is_cpu and self.of_all_ranks):
            return super().forward(x)
        with torch.no_grad():
            sums, rows = torch.zeros(3, self.num_features, dtype=torch.float64), _rows(x)
            if len(x):
                mean, variance = (s.double() for s in torch.batch_norm_update_stats(rows, None, None, 0.0))
                columns = len(rows) * torch.stack([torch.ones_like(mean), mean, variance + mean**2])
                sums = columns.view(3, -1, self.num_features).sum(dim=1)
            sums = self.of_all_ranks(sums)
            count, mean = float(sums[0, 0]), sums[1] / sums[0]
            mean, variance = (s.to(self.weight.dtype) for s in (mean, sums[2] / sums[0] - mean**2))
            self.running_mean.lerp_(mean, self.momentum)
            self.running_var.lerp_(variance * count / (count - 1), self.momentum)
        return _Normalisation.apply(x, self.weight, self.bias, (mean, variance, self.eps, count, self.of_all_ranks))
