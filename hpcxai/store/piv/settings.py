"""The `[import]` section of a study file."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat

from hpcxai.limits import LONGEST_SERIES
from hpcxai.settings import Scale, Settings

Role = Literal["x", "y", "u", "v", "w", "t"]
Direction = Literal["up", "down"]


class Layout(Settings):
    """How to read files that do not explain themselves."""

    variables: dict[Role, str] | None = None
    """The column or variable that holds each of x, y, u, v, w and t, as in {u = "Ux", x = "column 1"}."""
    axes: str | None = Field(None, pattern="^[tcyx]{2,4}$")
    """The order of the velocity's axes in an array file, such as "tyx". The letter c is the component."""
    good_flags: dict[str, list[int]] | None = None
    """The values of a flag column that mark a good vector, as in {flag = [0]}."""
    zeros_invalid: bool | None = None
    """Whether u = v = 0 marks a missing vector. By default only in DaVis exports without a flag column."""


class ImportSettings(Layout):
    """Where the PIV frames are, their scales, and what the files do not say."""

    free = frozenset({"path"})

    path: Path
    """A folder, a glob pattern, or one file with all frames."""
    diameter: Scale
    """The nozzle's diameter, in metres."""
    exit_speed: Scale
    """The speed at the nozzle, in m/s."""
    viscosity: Scale = 1.5e-5
    """The kinematic viscosity, in m²/s. The default is that of air."""
    streamwise: Literal["+x", "-x", "+y", "-y"] | None = None
    """The direction of the flow, in the file's coordinates."""
    frame_interval: Scale | None = None
    """Seconds from one velocity field to the next. This is not the pulse separation."""
    number_step: Annotated[int, Field(ge=1, le=LONGEST_SERIES)] | None = None
    """How much the file number rises in one frame interval: 2 if files 1, 3, 5 are successive frames."""
    length_unit: Literal["m", "cm", "mm", "um", "px", "D"] | None = None
    """The unit of x and y. "D" is the nozzle's diameter."""
    velocity_unit: Literal["m/s", "cm/s", "mm/s", "um/s", "px/s", "px/frame", "m/frame", "mm/frame"] | None = None
    """The unit of u and v. A unit per frame is a displacement between the two pulses."""
    pixel_size: Scale | None = None
    """Metres a pixel, for units in pixels."""
    pulse_separation: Scale | None = None
    """Seconds between the two images of a pair, for displacements."""
    vector_spacing: Scale | None = None
    """Metres between neighbouring vectors, for arrays without coordinates."""
    y_axis: Direction | None = None
    """Whether y grows up or down in the picture, with x to the right."""
    v_axis: Direction | None = None
    """Whether a positive v points up or down in the picture."""
    find_outliers: bool = True
    """Whether to find outliers, with the speed limit and the normalised median test."""
    speed_limit: PositiveFloat = 1.5
    """A vector is an outlier above this multiple of both the exit speed and its frame's 90th percentile."""
    median_threshold: PositiveFloat = 2.0
    """The normalised residual above which a vector is an outlier."""
    median_noise: PositiveFloat = 0.05
    """The fluctuation that the median test accepts between neighbours, in exit speeds."""
