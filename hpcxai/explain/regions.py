"""Kernel SHAP of a model's input regions, by the global fit or the local one."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from hpcxai.device import to_host
from hpcxai.explain.engine import Attribution
from hpcxai.explain.games import RegionGame
from hpcxai.explain.local import local_shapley_values
from hpcxai.explain.problem import Problem, evaluating
from hpcxai.explain.shapley import shapley_values
from hpcxai.learn.inference import own_unet


def kernel_shap(
    model: nn.Module,
    x: Any,
    target: Any,
    labels: Any,
    *,
    baseline: Any = None,
    local: bool = False,
    periodic: Sequence[bool] | None = None,
    **options: Any,
) -> Attribution:
    """Attribute mean((model(x) − target)²) to the regions that `labels` numbers from 1: `values[n − 1]` is n's.

    `x` and `target` have no batch axis. An absent region takes `baseline`, which is zero by default.
    `options` are those of `shapley_values`.

    `local` fits each tile of the target on the regions near it, which takes far fewer passes if there are many.
    `periodic` then marks those of x's last axes that wrap. Our own U-Nets supply it.

    These are the Shapley values of v(S) = that error with the regions outside S at the baseline: (max label,).
    """
    problem, labels = Problem.of(model, x, target, baseline).tuned(), to_host(labels)
    with evaluating(model):
        if not local:
            game = RegionGame(problem, labels)
            return shapley_values(game, game.players, **options)
        if periodic is None:
            periodic = [kind == "periodic" for kind in unet.kinds] if (unet := own_unet(model)) else []
        return local_shapley_values(problem, labels, periodic, **options)
