"""From a criterion's field to the structures that are kept."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from hpcxai.grid import Grid
from hpcxai.parallel.threads import snapshots_at_once
from hpcxai.parallel.world import World
from hpcxai.structures.labelling import Regions
from hpcxai.structures.percolation import Percolation, pooled_percolation

TOO_SMALL = -1
"""The label of cells that pass the threshold but belong to a structure that is not kept."""


@dataclass(frozen=True)
class Segmenter:
    """Structures are connected regions of `field > H`, of at least `min_volume`.

    A criterion gives a list of fields: one, or one for each sign, which are then labelled apart.
    """

    grid: Grid
    min_volume: float

    @classmethod
    def of_cells(cls, grid: Grid, cells: int) -> "Segmenter":
        """Keep structures of that many mean cells; half a cell less keeps rounding out of it."""
        return cls(grid, (cells - 0.5) * float(grid.cell_volumes.mean()))

    def percolation(
        self, fields_of: Callable[[int], Sequence[np.ndarray]], indices: Sequence[int], world: World
    ) -> Percolation:
        grid, workers = self.grid, snapshots_at_once(math.prod(self.grid.shape), world.device)
        return pooled_percolation(fields_of, indices, world, grid.periodic, grid.cell_volumes, self.min_volume, workers)

    def labels(self, fields: Sequence[np.ndarray], threshold: float) -> np.ndarray:
        """Kept structures numbered from 1, `TOO_SMALL` in the others, and 0 elsewhere."""
        result, kept_so_far = np.zeros(self.grid.shape, np.int32), 0
        for field in fields:
            regions = Regions.of_mask(field > float(threshold), self.grid.periodic)
            kept = regions.volumes(self.grid.cell_volumes) >= self.min_volume
            regions.renumbered(np.where(kept, kept_so_far + np.cumsum(kept), TOO_SMALL)).paint(result)
            kept_so_far += int(kept.sum())
        return result
