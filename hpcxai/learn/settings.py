"""The [train] section of a study."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from hpcxai.limits import MOST_COUNT
from hpcxai.settings import Count, CountOrZero, Scale, Settings

Share = Annotated[float, Field(gt=0, lt=1)]


class TrainSettings(Settings):
    free = frozenset({"targets", "epochs", "cache_gib", "min_correlation"})

    targets: tuple[str, ...] = (
        "production",
        "dissipation",
        "viscous_diffusion",
    )
    """The quantities to predict, with one network each. With none, the study has only classical and own structures."""
    horizon: Count = 1
    """How many snapshots ahead to predict."""
    min_correlation: Annotated[float, Field(ge=0, le=1)] = 0.2
    """Refuse to train if snapshots that far apart correlate less than this, at every displacement."""

    split: Literal["time", "random"] = "time"
    """A random split of pairs leaks validation frames into training. It is there to repeat the jet paper."""
    unseen: Share = 0.2
    """The last share of the series, which is kept for testing and explaining."""
    validation: Share = 0.2
    """The share of the rest that chooses the epoch."""
    gap: Count = 10
    """Snapshots left out between the parts, at most a fortieth of the series."""

    width: Annotated[int, Field(ge=1, le=256)] = 8
    """Channels at full resolution. They double at each level."""
    levels: Annotated[int, Field(ge=1, le=6)] = 3
    """Resolutions in the U-Net. Each halves the one before."""
    pooling: Literal["average", "max"] = "average"
    up_kernel: Literal[2, 3] = 3
    """The size of the transposed convolutions."""

    epochs: Count = 8
    """Passes over the training pairs, at most."""
    patience: Count = 8
    """Stop after this many epochs without a better validation error."""
    batch: Count = 2
    """Pairs in a step, over all ranks."""
    crop: tuple[Count, Count] | None = None
    """Train on random windows of [nx, nz] points along the periodic axes, instead of on whole fields."""
    crops: Annotated[int, Field(ge=1, le=1024)] = 1
    """Windows taken from each pair for a step."""
    reuse: Annotated[int, Field(ge=1, le=256)] | None = None
    """Steps, each with new windows, for every reading of pairs, so that a GPU need not wait. By default one."""
    crop_margin: CountOrZero = 6
    """Cells at a window's cut edges that stay out of the loss, at most a quarter of it on each side."""
    symmetries: bool = True
    """Shift and reflect samples at random. Turn it off for a flow without the channel's symmetries."""
    optimizer: Literal["adamw", "muon", "rmsprop"] = "adamw"
    """Muon learns soonest, at about ten times AdamW's learning rate. RMSprop has momentum 0.9, as in both papers."""
    learning_rate: Scale = 4e-3
    """At its peak."""
    schedule: Literal["one_cycle", "constant"] = "one_cycle"
    """One cycle rises over the first tenth of the steps, and falls linearly to zero."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the activations. auto is bfloat16 on a GPU that has it, else float32."""
    cache_gib: Annotated[float, Field(ge=0, le=MOST_COUNT)] = 2.0
    """Memory, on each rank's device, for pairs that need not be read again."""

    @property
    def steps_a_read(self) -> int:
        return self.reuse or 1

    def steps_an_epoch(self, pairs: int) -> int:
        return max(1, pairs // self.batch) * self.steps_a_read

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(set(self.targets)) < len(self.targets):
            raise ValueError("targets names a quantity twice")
        if self.crop and min(self.crop) < 2**self.levels:
            raise ValueError(f"crop must be at least {2**self.levels} points each way for {self.levels} levels")
        return self


SPLIT_KEYS = frozenset({"horizon", "split", "unseen", "validation", "gap"})
