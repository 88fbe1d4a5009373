"""The [explain] section of a study."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from hpcxai.limits import MOST_SAMPLES
from hpcxai.settings import Count, Scale, Settings

Method = Literal["gradient_shap", "kernel_shap", "grad_cam", "captum"]
Baseline = Literal["mean", "zero", "snapshots"]
Reference = Literal["truth", "prediction"]
Samples = Annotated[int, Field(ge=1, le=MOST_SAMPLES)]


class GradientShapSettings(Settings):
    tolerance: Scale = 0.05
    """Double the gradients until the estimated relative L2 error is no more than this."""
    max_samples: Samples = 1024
    """Stop doubling here, with a warning."""
    samples: Samples | None = None
    """Spend exactly this many gradients instead."""


class KernelShapSettings(Settings):
    free = frozenset({"fit"})

    players: str = "vorticity"
    """A kind of classical structure, such as q_events, or a quantity whose regions above H and below −H play."""
    threshold: Scale | None = None
    """H. By default the usual one for that kind, or else from percolation on the training snapshots."""
    fit: Literal["auto", "global", "local"] = "auto"
    """Fit the whole error on all players, or each tile's on those near it. auto is local in a channel."""
    min_cells: Count = 9
    """Smaller structures are no players, and are always present."""
    tolerance: Scale = 0.01
    """Double the coalitions until the estimated relative L2 error is no more than this."""
    max_budget: Samples = 16384
    """Stop doubling here, with a warning."""
    budget: Samples | None = None
    """Spend exactly this many coalitions instead."""
    baseline: Baseline | None = None
    """In place of explain.baseline, for this method alone."""
    reference: Reference | None = None
    """In place of explain.reference, for this method alone."""

    def is_local(self, is_channel: bool) -> bool:
        return self.fit == "local" or (self.fit == "auto" and is_channel)


class GradCamSettings(Settings):
    layer: str = "bottleneck"
    """Or encoder.N, upsampling.N or decoder.N. At the last layer the map is little more than the prediction."""
    region: dict[Literal["x", "y", "z"], tuple[float, float]] = Field(default_factory=dict)
    """The coordinate ranges of the outputs that are explained, as in {x = [2, 4]}. By default all."""
    signed: bool = False
    """Leave out the final ReLU."""


class CaptumSettings(Settings):
    method: str = "InputXGradient"
    """A class of captum.attr."""
    options: dict[str, Any] = Field(default_factory=dict)
    """The arguments of its `attribute`."""
    layer: str | None = None
    """For the layer methods."""
    repeats: Samples = 1
    """Runs of a random method to average. Two or more give standard errors."""


class ExplainSettings(Settings):
    free = frozenset({"methods", "tag", "snapshots", "keep", "gradient_shap", "kernel_shap", "grad_cam", "captum"})

    methods: Annotated[tuple[Method, ...], Field(min_length=1)] = ("gradient_shap",)
    tag: Annotated[str, Field(pattern=r"^[A-Za-z0-9_]{0,40}$")] = ""
    """Added to the folder names, so that explanations with other settings can stand beside earlier ones."""
    snapshots: Count = 16
    """How many unseen snapshots to explain, spread evenly."""
    keep: Count | None = None
    """Store only this many maps whole. They fix the threshold, and the rest are stored only where they pass it."""
    baseline: Baseline = "mean"
    """What an absent input takes: the mean flow, zero velocity, or training snapshots (expected gradients)."""
    baselines: Annotated[int, Field(ge=1, le=1024)] = 8
    """How many training snapshots that last choice uses."""
    reference: Reference = "truth"
    """What the error is measured from: the true later field, or the prediction from the intact input."""
    precision: Literal["auto", "float32"] = "auto"
    """auto takes gradient SHAP's gradients in float16 on a GPU."""

    gradient_shap: GradientShapSettings = GradientShapSettings()
    kernel_shap: KernelShapSettings = KernelShapSettings()
    grad_cam: GradCamSettings = GradCamSettings()
    captum: CaptumSettings = CaptumSettings()

    @model_validator(mode="after")
    def _each_method_once(self) -> Self:
        if len(set(self.methods)) < len(self.methods):
            raise ValueError("methods names a method twice")
        return self

    def choices(self, method: str) -> dict[str, str]:
        """The baseline and the reference that a method uses."""
        own = getattr(self, method)
        return {key: getattr(own, key, None) or getattr(self, key) for key in ("baseline", "reference")}

    def name(self, method: str) -> str:
        return f"{method}-{self.tag}" if self.tag else method
