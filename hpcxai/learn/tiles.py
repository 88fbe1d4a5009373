"""A network applied to overlapping tiles, for a GPU that cannot hold one field's activations."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from hpcxai.learn.unet import UNet


def tile_sizes(unet: UNet, shape: Sequence[int], most_cells: float) -> tuple[int, ...]:
    """The tile, with its overlap, that covers the field with least work. If none is small enough, the smallest.

    An axis is cut only if it is periodic and a whole number of pooling periods long.
    """

    def choices(length: int, kind: str) -> list[tuple[int, int]]:
        can_cut = kind == "periodic" and length % unet.period == 0
        cuts = range(2 * unet.reach + unet.period, length, unet.period) if can_cut else []
        return [(length, 1), *((size, math.ceil(length / (size - 2 * unet.reach))) for size in cuts)]

    def cost(tiling: Sequence[tuple[int, int]]) -> tuple[float, int]:
        cells, count = (math.prod(numbers) for numbers in zip(*tiling, strict=True))
        return max(cells, most_cells), cells * count

    return tuple(size for size, _ in min(itertools.product(*map(choices, shape, unet.kinds)), key=cost))


class Tiled(nn.Module):
    """Gives what `network` gives, if that sees no further than `reach`. Gradients compute each tile twice."""

    def __init__(self, network: nn.Module, sizes: Sequence[int], reach: int) -> None:
        super().__init__()
        self.network, self.sizes, self.reach = network, sizes, reach

    def forward(self, x: Tensor) -> Tensor:
        return self._along(x, 2)

    def _along(self, x: Tensor, dim: int) -> Tensor:
        if dim == x.ndim:
            return self.network(x)
        length, size = x.shape[dim], self.sizes[dim - 2]
        if size == length:
            return self._along(x, dim + 1)
        core = size - 2 * self.reach

        def tile(x: Tensor, start: int) -> Tensor:
            cells = (torch.arange(size, device=x.device) + start - self.reach) % length
            return self._along(x.index_select(dim, cells), dim + 1).narrow(dim, self.reach, min(core, length - start))

        is_last_cut = tuple(x.shape[dim + 1 :]) == tuple(self.sizes[dim - 1 :])
        starts = range(0, length, core)
        return torch.cat(
            [checkpoint(tile, x, start, use_reentrant=False) if is_last_cut else tile(x, start) for start in starts],
            dim,
        )
