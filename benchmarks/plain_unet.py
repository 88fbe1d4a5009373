"""Our U-Net's weights in torch's own layers: the baseline of the benchmarks, and the oracle of the tests."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hpcxai.learn.unet import Block, UNet


def _pad(x: Tensor, before: int, after: int, axes: Sequence[bool]) -> Tensor:
    return F.pad(x, [n * wraps for wraps in axes[::-1] for n in (before, after)], "circular") if any(axes) else x


class PlainUNet(nn.Module):
    """With a `halo`, it wraps the input once by that many cells, as the channel paper's authors do."""

    def __init__(self, network: UNet, halo: int = 0) -> None:
        super().__init__()
        self.network, self.halo = network, halo
        self.periodic = [kind == "periodic" for kind in network.kinds]
        self.wraps = [periodic and not halo for periodic in self.periodic]
        self.factors = [1 if kind == "flat" else 2 for kind in network.kinds]

    def _finish(self, block: Block, x: Tensor) -> Tensor:
        norm = block.norm
        statistics = norm.running_mean.clone(), norm.running_var.clone()
        return F.batch_norm(x, *statistics, norm.weight, norm.bias, norm.training).relu()

    def _block(self, block: Block, x: Tensor) -> Tensor:
        zeros = [int(factor == 2 and not wraps) for factor, wraps in zip(self.factors, self.wraps, strict=True)]
        return self._finish(block, F.conv3d(_pad(x, 1, 1, self.wraps), block.convolution.weight, padding=zeros))

    def forward(self, x: Tensor) -> Tensor:
        network, shape, skips = self.network, x.shape[2:], []
        x = _pad(x, self.halo, self.halo, self.periodic) if self.halo else x
        for level, (first, second) in enumerate(network.encoder):
            if level:
                x = _pad(x, 0, 1, [wraps and n % 2 for wraps, n in zip(self.wraps, x.shape[2:], strict=True)])
                x = (F.avg_pool3d if network.pooling == "average" else F.max_pool3d)(x, self.factors, ceil_mode=True)
            skips.append(x := self._block(second, self._block(first, x)))
        for up, block, skip in zip(network.upsampling, network.decoder, skips[-2::-1], strict=True):
            weight = up.convolution.weight
            x = F.conv_transpose3d(_pad(x, 1, 1, self.wraps), weight, stride=self.factors)
            starts = [2 * wraps + (size == 3) for wraps, size in zip(self.wraps, weight.shape[2:], strict=True)]
            x = self._block(block, torch.cat([skip, self._finish(up, _crop(x, starts, skip.shape[2:]))], 1))
        x = F.conv3d(x, network.head.weight[..., None, None, None], network.head.bias)
        return _crop(x, [self.halo * periodic for periodic in self.periodic], shape)


def _crop(x: Tensor, starts: Sequence[int], sizes: Sequence[int]) -> Tensor:
    return x[(..., *(slice(start, start + size) for start, size in zip(starts, sizes, strict=True)))]
