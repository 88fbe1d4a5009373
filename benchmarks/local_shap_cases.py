"""The Q events of channels in boxes of several sizes, for networks trained in the demo's box."""

import hashlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import hpcxai as hx
from hpcxai.device import Device
from hpcxai.explain.problem import Problem
from hpcxai.flow.quantities import quantity
from hpcxai.learn.data import Frames
from hpcxai.learn.inference import fastest

HOLE = 1.75
FEWEST_CELLS = 4
TRANSIENT = 350


class Remembered:
    """A model whose outputs are kept on disk, since a ladder of budgets repeats most of its passes."""

    def __init__(self, model: Callable[[Tensor], Tensor], folder: Path) -> None:
        self.model, self.folder = model, folder
        folder.mkdir(parents=True, exist_ok=True)

    def __call__(self, inputs: Tensor) -> Tensor:
        return torch.stack([self._output(x) for x in inputs])

    def _output(self, x: Tensor) -> Tensor:
        path = self.folder / f"{hashlib.sha1(x.contiguous().numpy()).hexdigest()}.npy"
        if not path.exists():
            np.save(path.with_suffix(".part.npy"), self.model(x[None])[0].numpy())
            path.with_suffix(".part.npy").rename(path)
        return torch.from_numpy(np.load(path))


def flow(demo: Path, scratch: Path, scale: int) -> hx.Series:
    """The demo's flow, or two snapshots at its resolution in a box `scale` times as long and as wide."""
    if scale == 1:
        return hx.open_series(demo)
    settings = hx.Study.load(demo / "study.toml").flow
    nx, ny, nz = settings.points
    return hx.simulate(
        demo / "study.toml",
        f"folder={scratch / f'box{scale}'}",
        f"flow.box={[scale * side for side in settings.box]}",
        f"flow.points={[scale * nx, ny, scale * nz]}",
        f"flow.transient={TRANSIENT}",
        "flow.snapshots=2",
    )


def case(demo: Path, scratch: Path, scale: int, target: str, index: int = 0) -> tuple[Problem, np.ndarray]:
    """The error of one prediction, and as players the regions where |uv| > 1.75 u_rms(y) v_rms(y)."""
    series, path = flow(demo, scratch, scale), demo / "models" / target / "model.pt"
    predictor = hx.load_predictor(path)
    mean = predictor.scaling.mean
    pair = Frames(series, quantity(target), mean, Device()).pair(index, predictor.horizon)
    u, v, _ = pair.velocity.numpy() - mean.velocity
    events = np.abs(u * v) > HOLE * mean.rms[0] * mean.rms[1]
    events[[0, -1]] = False  # At the walls, both sides are rounding errors.
    labels, _ = hx.label(events, series.grid.periodic)
    kept = np.bincount(labels.ravel()) >= FEWEST_CELLS
    kept[0] = False
    labels = (np.cumsum(kept) * kept)[labels]
    passes = scratch / "passes" / hashlib.sha1(path.read_bytes()).hexdigest()
    model = Remembered(fastest(predictor, u.shape), passes)
    return Problem(model, pair.velocity, pair.target, predictor.mean_velocity[None]), labels
