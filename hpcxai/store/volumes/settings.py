"""The `[import]` section for a channel from another solver, and the `[own.NAME]` sections."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, field_validator

from hpcxai.limits import LARGEST_VALUE
from hpcxai.settings import Scale, Settings

Coordinate = Annotated[float, Field(ge=-LARGEST_VALUE, le=LARGEST_VALUE)]
Role = Literal["u", "v", "w", "p", "stack", "map", "x", "y", "z", "t", "viscosity"]


class VolumeLayout(Settings):
    """Letters are ours, whatever the files call them: x and u run with the flow, y and v from wall to wall."""

    free = frozenset({"path"})

    variables: dict[Role, str] | None = None
    """The variable that holds each of u, v, w, p, x, y, z, t and viscosity, as in {u = "Ux", y = "z"}. An array
    with all components is `stack`, and a scalar map or a mask is `map`."""
    axes: str | None = Field(default=None, pattern="^[tcxyz]{2,5}$")
    """The order of the arrays' axes, such as "tczyx": t is time, c the component, x streamwise, y wall-normal."""
    components: str | None = Field(default=None, pattern="^[uvwp_]{2,16}$")
    """What lies along c, if not "uvw": such as "uwv" or "uvwp". Each _ skips an entry."""

    @field_validator("axes", "components")
    @classmethod
    def _letters_differ(cls, text: str | None) -> str | None:
        if len(set(letters := (text or "").replace("_", ""))) < len(letters):
            raise ValueError("each letter may appear only once")
        return text


class VolumeSettings(VolumeLayout):
    """Where another solver's snapshots are, and what their files do not say. Values are in the files' units."""

    free = frozenset({"path", "divergence_limit"})

    kind: Literal["channel"]
    """Without it, the section describes PIV frames."""
    path: Path
    """A folder, a glob pattern, or one file with all snapshots."""
    viscosity: Scale | None = None
    """The kinematic viscosity."""
    lx: Scale | None = None
    """The period in x. It takes the place of the files' x."""
    lz: Scale | None = None
    """The period in z. It takes the place of the files' z."""
    y: Literal["cos", "-cos"] | list[Coordinate] | None = None
    """The wall-normal points in the files' order: a list, or Chebyshev points that fall (cos) or rise (-cos)."""
    walls: tuple[Coordinate, Coordinate] | None = None
    """The y of the two walls. By default the end points, or 0 and 2h, or -1 and 1, if the points stop just short."""
    time_per_number: Scale | None = None
    """Time is this times the number in the file's name, or the place along t. It replaces the files' times."""
    interval: Scale | None = None
    """The time between snapshots of consecutive numbers. By default the most common step."""
    interval_tolerance: Annotated[float, Field(gt=0, le=0.25)] = 0.02
    """How far a step may be from the interval, as a fraction of it."""
    friction_velocity: Scale | None = None
    """The nominal u_tau, which becomes the unit of velocity. By default that of the first snapshot."""
    use_pressure: bool = True
    """Whether to import a stored pressure. Without one, it is solved for from the velocity."""
    density: Scale = 1.0
    """The stored pressure is divided by it."""
    divergence_limit: PositiveFloat = 0.5
    """The largest rms divergence, over that of its three terms. Mixed-up axes or components give about 1."""

    @field_validator("walls")
    @classmethod
    def _walls_are_apart(cls, walls: tuple[float, float] | None) -> tuple[float, float] | None:
        if walls and abs(walls[1] - walls[0]) < 1 / LARGEST_VALUE:
            raise ValueError("the two walls must lie apart")
        return walls


class OwnSettings(VolumeLayout):
    """A user's own attributions or masks, for snapshots of the flow."""

    kind: Literal["attributions", "masks"] = "attributions"
    """Attributions get a threshold as the networks' do. Masks are structures as they stand."""
    path: Path
    """A folder or a glob pattern: a file for each snapshot, with the snapshot's number in its name."""
