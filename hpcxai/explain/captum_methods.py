"""Grad-CAM, and any other of Captum's attribution methods, as explainers of the engine."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import captum.attr
import numpy as np
import torch
from torch import Tensor, nn

from hpcxai.errors import UserError, suggestion
from hpcxai.explain.engine import Attribution, Plan, SampleMean, Sums, estimate
from hpcxai.explain.problem import Problem, as_tensor, broadcasts, evaluating
from hpcxai.learn.inference import own_unet
from hpcxai.parallel.world import World


class Repeated(SampleMean):
    """The mean of `repeats` runs of a method, each with the global generators seeded by its number."""

    def __init__(self, run: Callable[[], Tensor], repeats: int, key: Sequence[int]) -> None:
        self.run, self.plan, self.key = run, Plan(repeats, repeats), key

    def evaluate(self, samples: range) -> Tensor:
        """The sums of the values and of their squares."""
        total = torch.zeros((), dtype=torch.float64)
        for values in map(self._seeded, samples):
            total = total + torch.stack([values.double(), values.double() ** 2])
        return total

    def estimates(self, earlier: Sums, latest: Sums) -> tuple[Tensor, Tensor]:
        count = earlier.count + latest.count
        mean, square = (earlier.total + latest.total) / count
        return mean.float(), ((square - mean**2).clamp(min=0) / (count - 1)).sqrt().float()

    def _seeded(self, sample: int) -> Tensor:
        seed = int(np.random.SeedSequence([*self.key, sample]).generate_state(1)[0])
        state = np.random.get_state()  # noqa: NPY002 - Captum draws from the global generator.
        try:
            with torch.random.fork_rng(devices=range(torch.cuda.device_count())), torch.enable_grad():
                np.random.seed(seed)  # noqa: NPY002
                torch.manual_seed(seed)
                return self.run().detach().cpu()
        finally:
            np.random.set_state(state)  # noqa: NPY002


class Exact(Repeated):
    """One run of a method that draws nothing."""

    def __init__(self, run: Callable[[], Tensor]) -> None:
        super().__init__(run, 1, [0])

    def finish(self, earlier: Sums, latest: Sums) -> Attribution:
        result = super().finish(earlier, latest)
        return replace(result, standard_error=np.zeros_like(result.values), relative_error=0.0)


def find_layer(model: nn.Module, layer: str | nn.Module) -> nn.Module:
    """A module by its dotted name. In our U-Nets, names start at the network, and "bottleneck" is one too."""
    if isinstance(layer, nn.Module):
        if layer not in model.modules():
            raise UserError("The layer is not one of the model's modules. Pass one that is, or its name.")
        return layer
    layer = str(layer)
    unet = own_unet(model)
    layers = dict((unet or model).named_modules())
    layers = {name: module for name, module in layers.items() if name and not isinstance(module, nn.ModuleList)}
    if unet:
        layers["bottleneck"] = unet.encoder[-1]
    if layer not in layers:
        raise UserError(f"The network has no layer named {layer}. {suggestion(layer, layers)}")
    return layers[layer]


def _resized(maps: Tensor, shape: Sequence[int]) -> Tensor:
    """(batch, channel, ...) interpolated linearly to a shape of one to three axes."""
    return nn.functional.interpolate(maps, tuple(shape), mode=("linear", "bilinear", "trilinear")[len(shape) - 1])


def grad_cam_explainer(model: nn.Module, x: Tensor, layer: nn.Module, region: Tensor | None, signed: bool) -> Exact:
    """Lᶜ = ReLU(Σₖ αₖᶜ Aᵏ), with αₖᶜ the mean over the feature map Aᵏ of ∂(Σ of output c in the region)/∂Aᵏ."""

    def sums(inputs: Tensor) -> Tensor:
        outputs = model(inputs.clone())
        if region is not None and not (broadcasts(region.shape, outputs.shape[1:]) and region.any()):
            raise UserError(f"region must mark some cells, and broadcast to the output's {tuple(outputs.shape[1:])}.")
        return (outputs if region is None else outputs * region).reshape(*outputs.shape[:2], -1).sum(dim=2)

    def run() -> Tensor:
        inputs, method = x[None].clone().requires_grad_(), captum.attr.LayerGradCam(sums, layer)
        with torch.no_grad():
            outputs = sums(inputs).shape[1]
        maps = [method.attribute(inputs, target=c, relu_attributions=not signed) for c in range(outputs)]
        return _resized(torch.cat(maps, dim=1), x.shape[1:])[0]

    return Exact(run)


class _Error(nn.Module):
    """The explained scalar as a module with one output, which is what Captum's methods take."""

    def __init__(self, problem: Problem, rescaled: bool) -> None:
        super().__init__()
        self.problem, self.model, self.rescaled = problem, problem.model, rescaled

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.rescaled:
            return self.problem.error(inputs)
        # DeepLift has no rule for a square. Its batch is inputs, then baselines, and a² − b² = (a + b)(a − b).
        residuals = self.problem.residuals(inputs)
        return self.problem.average(residuals * (residuals + residuals.roll(len(inputs) // 2, 0)).detach())


def _method_named(name: str) -> Callable[..., Any]:
    # Those two need another method to wrap, or a batch of inputs to shuffle.
    known = {key: value for key, value in vars(captum.attr).items() if hasattr(value, "attribute")}
    known = {key: value for key, value in known.items() if key not in ("NoiseTunnel", "FeaturePermutation")}
    if name not in known:
        raise UserError(
            f"Captum has no method named {name} that explains one input alone. {suggestion(name, known)} "
            "To smooth one with NoiseTunnel, give it the option nt_samples."
        )
    return known[name]


def captum_explainer(
    method: str | Callable[..., Any],
    problem: Problem,
    layer: nn.Module | None,
    options: Mapping[str, Any],
    repeats: int,
    key: Sequence[int],
) -> Repeated:
    """A layer's attributions are summed over its channels and resized to the input."""
    build = _method_named(method) if isinstance(method, str) else method
    error = _Error(problem, rescaled=isinstance(build, type) and issubclass(build, captum.attr.DeepLift))

    def run() -> Tensor:
        try:
            attributor = build(error, *([] if layer is None else [layer]))
            # TOML has only lists, where Captum wants tuples.
            arguments = {key: tuple(value) if isinstance(value, list) else value for key, value in options.items()}
            if "baselines" in inspect.signature(attributor.attribute).parameters:
                arguments.setdefault("baselines", problem.baselines.expand(-1, *problem.x.shape).clone())
            if "nt_samples" in arguments and not isinstance(attributor, captum.attr.NoiseTunnel):
                attributor = captum.attr.NoiseTunnel(attributor)
            values = attributor.attribute(problem.x[None].clone().requires_grad_(), **arguments)
        except (TypeError, AssertionError) as refusal:
            raise UserError(
                f"{getattr(build, '__name__', 'The method')} refused its arguments: {refusal}. Check the options, the "
                "layer and the baseline against Captum's documentation of it."
            ) from refusal
        values = values[0] if isinstance(values, tuple) else values  # Without a convergence delta.
        return values[0] if layer is None else _resized(values.sum(dim=1, keepdim=True), problem.x.shape[1:])[0]

    return Repeated(run, repeats, key)


@torch.inference_mode(False)
def grad_cam(
    model: nn.Module, x: Any, layer: str | nn.Module, *, region: Any = None, signed: bool = False
) -> Attribution:
    """One Grad-CAM map for each output channel, resized to x (channel, ...), which has no batch axis.

    `layer` is a module of the model or its name. `region` masks the outputs that are summed; by default all.
    With `signed`, the final ReLU is left out.

    Lᶜ = ReLU(Σₖ αₖᶜ Aᵏ), with αₖᶜ the mean of ∂(Σ output c)/∂Aᵏ over the feature map Aᵏ. `values` is (output, ...).
    """
    x = Problem.of(model, x, 0.0).x
    mask = None if region is None else as_tensor("region", region, x)
    with evaluating(model):
        return estimate(grad_cam_explainer(model, x, find_layer(model, layer), mask, signed), World())


@torch.inference_mode(False)
def captum_attribution(
    method: str | Callable[..., Any],
    model: nn.Module,
    x: Any,
    target: Any,
    *,
    baseline: Any = None,
    layer: str | nn.Module | None = None,
    repeats: int = 1,
    seed: int = 0,
    world: World | None = None,
    **options: Any,
) -> Attribution:
    """Explain mean((model(x) − target)²) with a class of `captum.attr`, or its name.

    `options` go to its `attribute`. Several `repeats` of a random method give standard errors, and the ranks
    of a `world` share them. Layer methods need `layer`.

    `x` and `target` have no batch axis. `values` is shaped like x, or for a layer method like (1, *x.shape[1:]).
    """
    problem = Problem.of(model, x, target, baseline)
    module = None if layer is None else find_layer(model, layer)
    with evaluating(model):
        return estimate(captum_explainer(method, problem, module, options, repeats, [seed]), world or World())
