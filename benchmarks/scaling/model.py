"""A model of the bytes that each rank sends, and of the time that they take."""

import math
from typing import NamedTuple

from hpcxai.dns.modes import Modes
from hpcxai.learn.unet import Block, UNet


class Traffic(NamedTuple):
    """Of one rank, in one unit of work."""

    sent: float = 0
    collectives: int = 0


class Network(NamedTuple):
    bandwidth: float
    """Bytes a second, for each rank."""
    latency: float
    """Seconds for a collective of two ranks. It grows with the logarithm of their number."""

    def seconds(self, traffic: Traffic, ranks: int) -> float:
        return traffic.sent / self.bandwidth + traffic.collectives * self.latency * math.log2(ranks)


def dns_step(modes: Modes, itemsize: int, ranks: int) -> Traffic:
    """Each of three stages moves three fields to the planes and four back, for both parities."""
    whole = 3 * 2 * (3 + 4) * modes.pairs * len(modes) * 2 * itemsize
    return Traffic(whole * (ranks - 1) / ranks**2, 3 * 2 + 1)


def dns_imbalance(modes: Modes, ranks: int) -> float:
    """The busiest rank's pairs of planes, over the mean."""
    return math.ceil(modes.pairs / ranks) * ranks / modes.pairs


def training_step(network: UNet, ranks: int, on_gpu: bool = True) -> Traffic:
    """DDP's broadcast of the buffers and ring's sum of the gradients, and two small sums for each batch normalisation.

    On the CPU those go through MPI, whose latency is negligible beside gloo's.
    """
    weights = 4 * sum(parameter.numel() for parameter in network.parameters())
    norms = sum(isinstance(module, Block) for module in network.modules())
    return Traffic(2 * weights * (ranks - 1) / ranks, 2 * norms * on_gpu + 2)
