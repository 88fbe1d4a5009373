"""A network with its scaling, target and horizon: total velocity in, physical units out."""

from __future__ import annotations

import io
import pickle
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hpcxai.errors import UserError
from hpcxai.flow.statistics import MeanFlow
from hpcxai.learn.convolution import LAST
from hpcxai.learn.unet import UNet
from hpcxai.store.files import FORMAT_VERSION, check_version, write_file


@dataclass(frozen=True)
class Scaling:
    """Statistics of the training frames, each (component, y, z, x) with length 1 along periodic axes."""

    mean: MeanFlow
    target_mean: np.ndarray
    target_rms: np.ndarray


def _floored(rms: np.ndarray) -> np.ndarray:
    """A scale that stays finite at walls and in still fluid."""
    peak = rms.max(axis=(1, 2, 3), keepdims=True)
    return np.hypot(rms, 0.05 * np.where(peak > 0, peak, 1))


class Predictor(nn.Module):
    """Predicts `target`, `horizon` snapshots ahead: (batch, component, y, z, x) in and out.

    Any `network` will do. It sees fluctuations over their local rms, and gives the target's likewise.

    output = target_mean + output_scale × network((velocity − mean_velocity) × input_scale).
    """

    mean_velocity: Tensor
    input_scale: Tensor
    target_mean: Tensor
    output_scale: Tensor

    def __init__(self, network: nn.Module, scaling: Scaling, target: str, horizon: int) -> None:
        super().__init__()
        self.network, self.scaling, self.target, self.horizon = network, scaling, target, horizon
        self.precision: torch.dtype | None = None
        """Of the network's activations, if not the input's."""
        buffers = {
            "mean_velocity": scaling.mean.velocity,
            "input_scale": 1 / _floored(scaling.mean.rms),
            "target_mean": scaling.target_mean,
            "output_scale": _floored(scaling.target_rms),
        }
        for name, values in buffers.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)

    def forward(self, velocity: Tensor) -> Tensor:
        # With no sample, SyncBatchNorm sends its statistics in the input's precision, and other ranks in float32.
        precision = self.precision if len(velocity) else None
        scaled = ((velocity - self.mean_velocity) * self.input_scale).to(precision, memory_format=LAST)
        return self.target_mean + self.output_scale * self.network(scaled)


def save_tensors(path: Path, content: dict[str, Any]) -> None:
    buffer = io.BytesIO()
    torch.save({**content, "format_version": FORMAT_VERSION}, buffer)
    write_file(path, buffer.getvalue())


def load_tensors(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:  # torch does not check the checksums that it writes.
            if archive.testzip():
                raise zipfile.BadZipFile
        content = torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError as error:
        raise UserError(f"{path}: may not be read. Ask its owner for permission.") from error
    except (OSError, RuntimeError, zipfile.BadZipFile, pickle.UnpicklingError) as error:
        raise UserError(
            f"{path}: is missing or damaged. Restore it from a backup, or delete {path.parent} to train anew."
        ) from error
    check_version(path, content["format_version"])
    return content


def describe(predictor: Predictor, architecture: dict[str, Any]) -> dict[str, Any]:
    """All that rebuilds a U-Net predictor, as tensors and plain values. `architecture` is UNet's arguments."""
    scaling = predictor.scaling
    arrays = scaling.mean.velocity, scaling.mean.stresses, scaling.target_mean, scaling.target_rms
    return {
        "architecture": architecture,
        "weights": {name: value.to("cpu", copy=True) for name, value in predictor.network.state_dict().items()},
        "scaling": [torch.tensor(array) for array in arrays],
        "target": predictor.target,
        "horizon": predictor.horizon,
    }


def rebuild(description: dict[str, Any]) -> Predictor:
    network = UNet(**description["architecture"])
    network.load_state_dict(description["weights"])
    velocity, stresses, target_mean, target_rms = (tensor.numpy() for tensor in description["scaling"])
    scaling = Scaling(MeanFlow(velocity, stresses), target_mean, target_rms)
    return Predictor(network, scaling, description["target"], description["horizon"]).eval()


def load_predictor(path: str | Path) -> Predictor:
    """Load a `model.pt` of a run folder onto the CPU.

    It maps total velocity to its target, both (batch, component, y, z, x), and is in evaluation mode.
    """
    return rebuild(load_tensors(Path(path)))
