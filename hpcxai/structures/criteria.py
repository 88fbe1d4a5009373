"""Scaled fields, whose regions above a threshold are structures."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from hpcxai.flow.statistics import fold, plane_moments
from hpcxai.grid import Grid
from hpcxai.parallel.threads import side_by_side, snapshots_at_once
from hpcxai.parallel.world import World
from hpcxai_kernels.fields import norm


def magnitude(components: np.ndarray) -> np.ndarray:
    """‖φ‖ in float32, over the first axis."""
    flat = np.ascontiguousarray(components, np.result_type(components, np.float32)).reshape(len(components), -1)
    result = np.empty(components.shape[1:], np.float32)
    norm(flat, result.reshape(-1))
    return result


def finite_scale(squares: np.ndarray) -> np.ndarray:
    """The root of mean squares, and infinite where they are zero but for rounding, as at a wall.

    There a scale of its own would turn the rounding into structures.
    """
    return np.where(squares > 1e-10 * squares.max(), np.sqrt(np.maximum(squares, 0)), np.inf).astype(np.float32)


def measure_scale(
    field_of: Callable[[int], np.ndarray],
    indices: Sequence[int],
    grid: Grid,
    world: World,
    by_height: bool,
    centred: bool = False,
) -> np.ndarray:
    """The rms of a field over these snapshots, or if `centred` its standard deviation: by height, or over all."""

    def measure(index: int) -> np.ndarray:
        first, second = plane_moments(field_of(index)[None], grid)
        return np.stack([first[0], second[0, 0]])

    workers = snapshots_at_once(math.prod(grid.shape), world.device)
    each = side_by_side(measure, world.share(indices), workers, world.device)
    sums = sum(each, start=np.zeros((2, *grid.cell_volumes.shape)))
    mean, squares = world.sum(sums) / len(indices)
    if not by_height:
        mean[:], squares[:] = (np.average(moment, weights=grid.cell_volumes) for moment in (mean, squares))
    return finite_scale(fold(squares - centred * mean**2, grid))


@dataclass(frozen=True)
class Criterion:
    """Structures are where a field exceeds H × `scale`; if `signed`, also where it is below −H × `scale`."""

    scale: np.ndarray | float = 1.0
    signed: bool = False

    def __call__(self, field: np.ndarray) -> list[np.ndarray]:
        """What the segmenter compares with H."""
        scaled = field if np.all(self.scale == 1) else field / self.scale
        return [scaled, -scaled] if self.signed else [scaled]
