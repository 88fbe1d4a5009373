"""Gradient SHAP: φ = E[(x − b) ∇f(b + α(x − b))] over α, the baselines b and the pooling offsets.

Pooling makes a network depend on a field's offset along a periodic axis, and one offset can be 25% away from
the average of all. One scrambled Sobol sequence draws α, the offsets and the baseline jointly.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from hpcxai.errors import UserError
from hpcxai.explain.engine import Attribution, Plan, SampleMean, Sums, estimate, relative
from hpcxai.explain.problem import Problem, evaluating, summing_type
from hpcxai.learn.inference import own_unet
from hpcxai.parallel.world import World

FEWEST_SAMPLES = 16


class Draw(NamedTuple):
    alpha: float
    offsets: tuple[int, ...]
    baseline: int


def sample_plan(samples: int | None, tolerance: float, max_samples: int) -> Plan:
    if (max_samples if samples is None else samples) < 1 or not tolerance > 0:
        raise UserError("samples and max_samples must be at least 1, and tolerance positive.")
    return (
        Plan(int(samples), int(samples)) if samples else Plan(min(FEWEST_SAMPLES, max_samples), max_samples, tolerance)
    )


class GradientShap(SampleMean):
    """`periodic` says which of x's last axes to shift, by up to `period` cells. `key` seeds the sequence."""

    def __init__(self, problem: Problem, plan: Plan, periodic: Sequence[bool], period: int, key: Sequence[int]) -> None:
        self.problem, self.plan = problem, plan
        self._axes = [axis - len(periodic) for axis, wraps in enumerate(periodic) if wraps]
        shapes = [[t.shape[axis] for axis in self._axes if -axis <= t.ndim] for t in (problem.x, problem.target)]
        if len(periodic) > problem.x.ndim or shapes[0] != shapes[1]:
            raise UserError(
                f"periodic={tuple(periodic)} describes the last axes of x {tuple(problem.x.shape)}, and the target "
                f"{tuple(problem.target.shape)} must have the same lengths along the periodic ones."
            )
        self._bits = (period - 1).bit_length()
        seed = int(np.random.SeedSequence(key).generate_state(1)[0])
        self._sobol = torch.quasirandom.SobolEngine(len(self._axes) + 2, scramble=True, seed=seed)
        # fp16 flushes the gradient of a mean over 2e7 cells to zero, so differentiate a sum of order-one terms.
        self._scale = problem.target.numel() / (float(problem.target.double().var(correction=0)) or 1.0)

    def draws(self, samples: range) -> list[Draw]:
        if not samples:
            return []
        points = self._sobol.reset().fast_forward(samples.start).draw(len(samples), dtype=torch.float64)
        return [
            Draw(alpha, tuple(map(self._offset, offsets)), int(baseline * len(self.problem.baselines)))
            for alpha, *offsets, baseline in points.clamp(max=1 - 2**-30).tolist()
        ]

    def _offset(self, coordinate: float) -> int:
        """The lowest bit matters most, to the first pooling, so it takes the coordinate's best-spread one."""
        return int(f"{int(coordinate * 2**self._bits):0{self._bits}b}"[::-1], 2)

    def evaluate(self, samples: range) -> Tensor:
        x, baselines = self.problem.x, self.problem.baselines
        total = torch.zeros_like(x, dtype=summing_type(x))
        for start in range(0, len(samples), self.problem.batch):
            draws = self.draws(samples[start : start + self.problem.batch])
            with torch.enable_grad():
                inputs = self._inputs(draws).requires_grad_()
                # The clone lets a model work in place on its input.
                errors = self._errors(inputs.clone(), draws)
                (gradients,) = torch.autograd.grad(errors.sum() * self._scale, inputs)
            for gradient, draw in zip(gradients, draws, strict=True):
                unshifted = self._shift(gradient, [-offset for offset in draw.offsets])
                total.addcmul_(unshifted, x - baselines[draw.baseline], value=1 / self._scale)
        return total

    def _shift(self, field: Tensor, offsets: Sequence[int]) -> Tensor:
        return field.roll(list(offsets), self._axes) if any(offsets) else field

    def _inputs(self, draws: list[Draw]) -> Tensor:
        x, baselines = self.problem.x, self.problem.baselines
        return torch.stack([self._shift(baselines[d.baseline].lerp(x, d.alpha), d.offsets) for d in draws])

    def _errors(self, inputs: Tensor, draws: list[Draw]) -> Tensor:
        targets, weights = (
            None if field is None else torch.stack([self._shift(field, draw.offsets) for draw in draws])
            for field in (self.problem.target, self.problem.weight)
        )
        return self.problem.error(inputs, targets, weights)

    def estimates(self, earlier: Sums, latest: Sums) -> tuple[Tensor, Tensor]:
        """The mean, and its error from the difference between the two runs.

        That costs no sample. For a Sobol sequence, whose halves make opposite errors, it errs on the safe side.
        """
        count = earlier.count + latest.count
        error = (earlier.total / earlier.count - latest.total / latest.count).abs_()
        return (earlier.total + latest.total) / count, error.mul_((earlier.count * latest.count) ** 0.5 / count)

    def finish(self, earlier: Sums, latest: Sums) -> Attribution:
        result = super().finish(earlier, latest)
        change = self._change(max(2, result.samples // 16) if self._axes else 1)
        total = sum(float(sums.total.sum(dtype=torch.float64)) for sums in (earlier, latest)) / result.samples
        gap = relative(total - change, abs(change))
        return replace(result, completeness_gap=gap)

    @torch.no_grad()
    def _change(self, offsets: int) -> float:
        """f(x) − f(b), averaged over all baselines and over the first few offsets."""
        count = len(self.problem.baselines)
        draws = self.draws(range(count * -(-offsets // count)))
        ends = [draw._replace(alpha=1.0) for draw in draws[:offsets]]
        starts = [Draw(0.0, draw.offsets, index % count) for index, draw in enumerate(draws)]

        def mean_error(draws: list[Draw]) -> float:
            batches = [draws[i : i + self.problem.batch] for i in range(0, len(draws), self.problem.batch)]
            return sum(float(self._errors(self._inputs(batch), batch).sum()) for batch in batches) / len(draws)

        return mean_error(ends) - mean_error(starts)


@torch.inference_mode(False)
def gradient_shap(
    model: nn.Module,
    x: Any,
    target: Any,
    *,
    baseline: Any = None,
    samples: int | None = None,
    tolerance: float = 0.05,
    max_samples: int = 1024,
    periodic: Sequence[bool] | None = None,
    period: int | None = None,
    seed: int = 0,
    world: World | None = None,
) -> Attribution:
    """Attribute mean((model(x) − target)²) to each element of x. The model is handed back unchanged.

    `x` and `target` have no batch axis. `baseline` broadcasts to x and is zero by default; a stack or list of
    several gives expected gradients. A given number of `samples` is spent; otherwise they double until the
    estimated relative L2 error meets `tolerance`.

    `periodic` marks those of x's last axes along which the model is shift-equivariant but for its pooling,
    whose offsets up to `period` (default 8) are then averaged over. Our own U-Nets supply both.
    With a `world`, its ranks share the samples.

    φ = (x − b) ∫₀¹ ∇E(b + α(x − b)) dα for that error E and the baseline b, so Σφ = E(x) − E(b). `values` and
    `standard_error` are shaped like x.
    """
    if isinstance(periodic, bool):
        raise UserError("periodic needs an entry for each of x's last axes, as in (False, True, True).")
    problem = Problem.of(model, x, target, baseline).tuned(half=True)
    unet = own_unet(model)
    if periodic is None:
        periodic = [kind == "periodic" for kind in unet.kinds] if unet else []
    plan = sample_plan(samples, tolerance, max_samples)
    explainer = GradientShap(problem, plan, periodic, period or (unet.period if unet else 8), [seed])
    with evaluating(model):
        return estimate(explainer, world or World())
