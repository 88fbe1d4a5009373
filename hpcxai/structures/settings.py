"""The [structures] section of a study."""

from typing import Annotated, Literal

from pydantic import Field

from hpcxai.limits import LARGEST_VALUE
from hpcxai.settings import Count, Scale, Settings


class StructureSettings(Settings):
    free = frozenset({"classical", "thresholds"})

    classical: tuple[str, ...] | None = None
    """The [kinds](methods.md#structures) to compare with. In a channel, by default q_events, streaks and chong."""
    thresholds: dict[str, Scale | Literal["percolation"]] = Field(default_factory=dict)
    """H for those kinds, as in {chong = 0.05}. By default 1.75 for q_events, 0.02 for chong, else by percolation."""
    threshold: Scale | None = None
    """H in ‖φ‖ > H × rms. By default, from percolation."""
    scale: Literal["height", "global"] = "height"
    """Between walls, take that rms at each height, as the channel paper does, or over all. Elsewhere, over all."""
    min_size: Annotated[float, Field(ge=0, le=LARGEST_VALUE)] = 30.0
    """Between walls, keep structures of at least this size cubed, in wall units."""
    min_cells: Count = 9
    """Elsewhere, keep structures of at least this many cells."""
    percolation_snapshots: Count = 128
    """At most this many snapshots choose H."""
    averages: tuple[str, ...] = ()
    """Further quantities whose mean over each structure goes into the table."""
