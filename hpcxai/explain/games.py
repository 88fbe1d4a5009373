"""The game whose players are regions of a model's input."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from hpcxai.errors import UserError
from hpcxai.explain.problem import Problem, broadcasts


class RegionGame:
    """A coalition's worth is the prediction's error with all other regions set to the baseline.

    `labels` numbers the regions from 1 and broadcasts to x. Cells labelled 0 are always present.
    """

    def __init__(self, problem: Problem, labels: np.ndarray) -> None:
        shape = problem.x.shape
        if not broadcasts(labels.shape, shape) or labels.dtype.kind not in "iub" or labels.min() < 0:
            raise UserError(
                f"labels must be integers from 0 that broadcast to x's shape {tuple(shape)}, not {labels.dtype} "
                f"of shape {labels.shape}."
            )
        self.problem, self.players = problem, int(labels.max())
        self.labels = labels[(None,) * (len(shape) - labels.ndim)]
        self._labels = torch.from_numpy(self.labels.astype(np.int64)).to(problem.x.device)

    def __call__(self, coalitions: np.ndarray) -> Tensor:
        return self.measure(coalitions, self.problem.error)

    @torch.no_grad()
    def measure(self, coalitions: np.ndarray, loss: Callable[[Tensor], Tensor]) -> Tensor:
        """(coalition, ...): the `loss` of each coalition's input, averaged over the baselines."""
        problem = self.problem
        present = torch.from_numpy(np.insert(coalitions, 0, True, axis=1)).to(problem.x.device)
        worths = []
        for batch in present.split(problem.batch):
            kept = batch[:, self._labels]
            losses = [loss(torch.where(kept, problem.x, baseline)) for baseline in problem.baselines]
            worths.append(torch.stack(losses).mean(dim=0))
        return torch.cat(worths)
