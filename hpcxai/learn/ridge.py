"""Ridge regression from a whole field to a whole field: the linear baseline of a measured plane."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from hpcxai.learn.data import Frames
from hpcxai.learn.memory import ridge_pairs
from hpcxai.learn.predictor import Predictor
from hpcxai.learn.split import Split, spread


@dataclass(frozen=True)
class Ridge:
    """In dual form, since there are fewer pairs than points."""

    predictor: Predictor
    inputs: Tensor
    coefficients: Tensor

    @classmethod
    def fit(cls, predictor: Predictor, frames: Frames, split: Split) -> Ridge:
        """Fit on the training pairs, with the penalty that does best on the validation pairs."""
        most = ridge_pairs(frames[split.training[0]].velocity.numel())

        def matrices(pairs: Sequence[int]) -> list[Tensor]:
            loaded = [frames.pair(index, predictor.horizon) for index in pairs]
            velocity, target, weight = (torch.stack(part) for part in zip(*loaded, strict=True))
            parts = (
                velocity - predictor.mean_velocity,
                target - predictor.target_mean,
                weight.expand_as(target),
            )
            return [part.flatten(1) for part in parts]

        inputs, targets, _ = matrices(spread(split.training, most))
        trial_inputs, trial_targets, weights = matrices(spread(split.validation, min(most, 256)))
        energies, modes = torch.linalg.eigh((inputs @ inputs.T).double())
        energies, modes = energies.clamp(min=0).float(), modes.float()
        overlaps, projected = trial_inputs @ inputs.T @ modes, modes.T @ targets

        def error(penalty: float) -> float:
            return float((weights * (overlaps / (energies + penalty) @ projected - trial_targets) ** 2).sum())

        penalty = min((float(energies.mean()) * math.sqrt(10) ** power for power in range(-6, 5)), key=error)
        return cls(predictor, inputs, modes / (energies + penalty) @ projected)

    def __call__(self, velocity: Tensor) -> Tensor:
        overlaps = (velocity - self.predictor.mean_velocity).flatten(1) @ self.inputs.T
        shape = (len(velocity), -1, *velocity.shape[2:])
        return self.predictor.target_mean + (overlaps @ self.coefficients).reshape(shape)
