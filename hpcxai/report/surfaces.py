"""The surfaces of a channel's structures, as triangles."""

from dataclasses import dataclass
from itertools import count

import numpy as np
from scipy.ndimage import gaussian_filter
from skimage.measure import marching_cubes

from hpcxai.report.flow_results import FlowResults

MOST_POINTS = 96
"""Along each axis. More would be smaller than a pixel."""
LEVEL = 0.4


@dataclass(frozen=True)
class Corner:
    """The part of the lower half that is shown in three dimensions."""

    index: tuple[slice, ...]
    points: tuple[np.ndarray, ...]
    """y⁺, z⁺ and x⁺."""

    @classmethod
    def of(cls, results: FlowResults) -> "Corner":
        planes = len(results.y_plus)
        index = (slice(0, planes, -(-planes // MOST_POINTS)), slice(MOST_POINTS), slice(MOST_POINTS))
        return cls(index, tuple(points[part] for points, part in zip(results.points, index, strict=True)))

    @property
    def size(self) -> np.ndarray:
        """(x⁺, z⁺, y⁺)."""
        return np.array([points[-1] for points in reversed(self.points)])

    def surface(self, labels: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Vertices (x⁺, z⁺, y⁺) of the kept structures, and triangles: with coarser cubes if there are too many."""
        # The padding closes cut structures.
        smooth = gaussian_filter(np.pad(labels[self.index] > 0, 1).astype(np.float32), 0.6)
        for step in count(1):
            coarse = np.pad(smooth[::step, ::step, ::step], (0, 1))
            if not coarse.max() > LEVEL:
                return np.zeros((0, 3)), np.zeros((0, 3), int)
            places, triangles, *_ = marching_cubes(coarse, LEVEL)
            if max(len(triangles), len(places)) <= most:
                break
        y, z, x = (
            np.interp(step * place - 1, np.arange(len(points)), points)
            for place, points in zip(places.T, self.points, strict=True)
        )
        return np.column_stack([x, z, y]), triangles
