"""The optimisers that `train.optimizer` names."""

import math
from typing import Any

import torch
from torch import Tensor

from hpcxai.learn.settings import TrainSettings

MOMENTUM = 0.7
DECAYS_A_RUN = 3
"""How often Muon's weight decay, at the peak rate, would shrink the weights by e in a run."""


def orthogonalised(matrix: Tensor) -> Tensor:
    """With its singular values moved near 1, by five steps of Newton and Schulz's iteration."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix


class Muon:
    """Orthogonalised momentum for the convolutions, each as a matrix, and AdamW for the rest.

    torch's own Muon works in bfloat16 alone, which on a CPU without it takes ten times as long as the network.
    Under batch normalisation, the weight decay decides how far a step turns the weights. It falls with the run's
    `steps`, so that a long run takes finer ones.
    """

    def __init__(self, model: torch.nn.Module, learning_rate: float, steps: int) -> None:
        self.zero_grad = model.zero_grad
        self.decay = DECAYS_A_RUN / (learning_rate * max(steps, 100))
        self._momenta = {weight: torch.zeros_like(weight) for weight in model.parameters() if weight.ndim > 2}
        others = [parameter for parameter in model.parameters() if parameter not in self._momenta]
        self._adamw = torch.optim.AdamW(others, learning_rate, fused=True)

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return self._adamw.param_groups

    @torch.no_grad()
    def step(self) -> None:
        rate = self.param_groups[0]["lr"]
        for weight, momentum in self._momenta.items():
            assert weight.grad is not None
            momentum.lerp_(weight.grad, 1 - MOMENTUM)
            update = orthogonalised(weight.grad.lerp(momentum, MOMENTUM).flatten(1))
            size = rate * math.sqrt(max(1, len(update) / update.shape[1]))
            weight.mul_(1 - rate * self.decay).sub_(update.reshape(weight.shape), alpha=size)
        self._adamw.step()

    def state_dict(self) -> dict[str, Any]:
        return {"momenta": list(self._momenta.values()), "adamw": self._adamw.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for momentum, stored in zip(self._momenta.values(), state["momenta"], strict=True):
            momentum.copy_(stored)
        self._adamw.load_state_dict(state["adamw"])


def optimizer_of(model: torch.nn.Module, settings: TrainSettings, steps: int) -> torch.optim.Optimizer | Muon:
    """For a run of that many steps."""
    if settings.optimizer == "muon":
        return Muon(model, settings.learning_rate, steps)
    if settings.optimizer == "rmsprop":
        return torch.optim.RMSprop(model.parameters(), settings.learning_rate, alpha=0.9, momentum=0.9)
    return torch.optim.AdamW(model.parameters(), settings.learning_rate, fused=True)
