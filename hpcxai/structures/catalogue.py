"""A table with a row for each structure."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hpcxai.grid import Axis, Grid
from hpcxai.store.series import Series
from hpcxai.structures.labelling import Regions

ATTACHED_BELOW = 20.0
"""The y⁺ that a wall-attached structure reaches down to."""


@dataclass(frozen=True)
class Structures:
    """One set of structures in a run folder.

    They are the connected regions of criterion > H. `table` has a row for each, named by `snapshot` and `label`;
    `labels(snapshot)` is (y, z, x), and `label_series.to_xarray()` (time, y, z, x).
    """

    threshold: float | None
    """H. A user's own masks have none."""
    table: pd.DataFrame
    label_series: Series

    def labels(self, snapshot: int) -> np.ndarray:
        """(y, z, x): the table's `label` in kept structures, −1 in those too small, and 0 elsewhere."""
        return self.label_series.read(snapshot, ["labels"])[0]


def catalogue(
    labels: np.ndarray, grid: Grid, fields: Mapping[str, np.ndarray], wall_unit: float | None = None
) -> pd.DataFrame:
    """Size, place and the volume-weighted mean of each of the fields, for the labels from 1 up.

    Lengths are the grid's. Given the viscous length `wall_unit`, columns in wall units are added.
    """
    regions = Regions.of_labels(labels)
    table = geometry(regions, grid, wall_unit)
    return pd.DataFrame(table | means(regions, grid, fields, table["volume"]))


def means(regions: Regions, grid: Grid, fields: Mapping[str, np.ndarray], volume: np.ndarray) -> dict[str, np.ndarray]:
    """The catalogue's columns of means."""
    return {f"mean_{name}": regions.integrals(field, grid.cell_volumes) / volume for name, field in fields.items()}


def geometry(regions: Regions, grid: Grid, wall_unit: float | None) -> dict[str, np.ndarray]:
    """The catalogue's columns of size and place."""
    volume = regions.volumes(grid.cell_volumes)
    table = {"label": np.arange(1, regions.count + 1), "cells": regions.volumes().astype(np.int64), "volume": volume}
    for name, axis, profiles in zip("yzx", grid.axes, regions.profiles(grid.cell_volumes), strict=True):
        if axis.kind == "flat":
            continue
        table |= {f"{name}_{measure}": values for measure, values in _along(axis, profiles).items()}
        if axis.kind == "wall" and wall_unit:
            heights = np.where(profiles > 0, grid.wall_distance / wall_unit, np.nan)
            lowest, highest = np.fmin.reduce(heights, axis=1), np.fmax.reduce(heights, axis=1)
            table |= {"volume_plus": volume / wall_unit**3, "y_plus_min": lowest, "y_plus_max": highest}
            table["wall_attached"] = lowest < ATTACHED_BELOW
    return table


def _along(axis: Axis, profiles: np.ndarray) -> dict[str, np.ndarray]:
    """From each structure's volume at each point of an axis: its extent, centroid, and the centre of its box."""
    occupied = profiles > 0
    places = np.broadcast_to(axis.points, profiles.shape)
    if axis.kind == "periodic":
        # A connected structure fills one arc. Unroll the axis from where that arc starts.
        start = (occupied & ~np.roll(occupied, 1, axis=1)).argmax(axis=1)
        places = places + axis.period * (np.arange(len(axis)) < start[:, None])
    centroid = (profiles * places).sum(axis=1) / profiles.sum(axis=1)
    centre = (
        places.min(axis=1, where=occupied, initial=np.inf) + places.max(axis=1, where=occupied, initial=-np.inf)
    ) / 2
    if axis.kind == "periodic":
        centroid, centre = centroid % axis.period, centre % axis.period
    return {"extent": occupied @ axis.weights, "centroid": centroid, "centre": centre}
