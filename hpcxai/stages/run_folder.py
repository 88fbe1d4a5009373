"""A run folder's results as xarray and pandas objects."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hpcxai.device import Device
from hpcxai.errors import UserError, suggestion
from hpcxai.flow.budget import TERMS
from hpcxai.flow.quantities import quantity
from hpcxai.flow.statistics import MeanFlow, WallUnits
from hpcxai.stages import state
from hpcxai.stages.selection import Snapshots, Words, choose_fields, choose_snapshots
from hpcxai.stages.stored_fields import StoredFields
from hpcxai.store.labelled import coordinates, dataset
from hpcxai.store.named import VELOCITY, NamedField, units_of
from hpcxai.store.reader import read_arrays
from hpcxai.store.series import Series
from hpcxai.store.tables import read_table
from hpcxai.structures.catalogue import Structures
from hpcxai.structures.percolation import Percolation
from hpcxai.study import Study


def fields_dataset(stored: StoredFields, fields: Sequence[NamedField], snapshots: Sequence[int]) -> xr.Dataset:
    flow, study = stored.flow, stored.study
    attributes: dict[str, Any] = {"title": study.name.replace("\0", ""), "units": flow.units, "origin": flow.origin}
    # What the units are worth in those of an import's files.
    scales = study.flow_record.stored_result().get("scales", {})
    if not study.is_channel:
        scales = {name: getattr(study.source, name) for name in ("diameter", "exit_speed")}
    attributes |= {f"source_{name}": value for name, value in scales.items() if value is not None}
    times = {index: float(flow.attributes(index)["time"]) for index in snapshots}
    return dataset(fields, flow.grid, times, attributes | {"viscosity": flow.viscosity})


class RunFolder:
    """What a study has stored, also while it is unfinished. `open_run` makes one. It writes nothing.

    Values are in the snapshots' units: the half-height h and nominal u_τ, or a jet's diameter D and exit speed V.
    A set of structures is named by (method, target), ("own", name) or ("classical", kind).
    """

    def __init__(self, study: Study) -> None:
        self.study = study
        self.flow: Series = Series(study.snapshots_folder)
        """The velocity snapshots, with their `grid` and `viscosity`."""

    def fields(self, names: Words | None = None, snapshots: Snapshots | None = None) -> xr.Dataset:
        """Fields (time, y, z, x) as `export` names them, read or computed only when their values are used.

        `names` are groups (velocity, pressure, flags, fluctuation, terms, attributions, labels), names, patterns
        with *, or quantities; by default all groups but the fluctuation. `snapshots` are numbers, "all", "explained"
        or a range such as "0:100:10"; by default those of the chosen attributions and labels, or else all. A field
        is NaN in a snapshot that lacks it.
        """
        stored = StoredFields(self.study, Device())
        fields = choose_fields(stored, names)
        return fields_dataset(stored, fields, choose_snapshots(stored, fields, snapshots))

    def quantity(self, name: str, snapshot: int, mean: MeanFlow | None = None) -> np.ndarray:
        """A quantity of one snapshot: (component, y, z, x).

        Fluctuations are about the whole series' mean flow. For exactly a predictor's target, give its `scaling.mean`.
        """
        return StoredFields(self.study, Device(), self.flow, mean).evaluate(quantity(name), snapshot)

    def _pair(self, method: str, target: str, among: Sequence[tuple[str, str]]) -> tuple[str, str]:
        if (method, target) not in among:
            advice = suggestion(str((method, target)), map(str, among)) if among else "Add it to the study."
            raise UserError(f"{self.study.folder}: this study has no such result as {(method, target)}. {advice}")
        return method, target

    def maps(self, method: str, target: str) -> Series:
        """The attributions that are stored whole, with their standard errors."""
        pair = self._pair(method, target, [pair for pair in self.study.sets if pair[0] != "classical"])
        return Series(self.study.explanation_record(*pair).folder)

    @property
    def sets(self) -> list[tuple[str, str]]:
        """The sets of structures that are finished."""
        return [pair for pair in self.study.sets if self.study.structure_record(*pair).stored_result()]

    def _finished(self, method: str, target: str) -> tuple[Path, dict[str, Any]]:
        record = self.study.structure_record(*self._pair(method, target, self.study.sets))
        return record.folder, state.require(record.stored_result(), self.study, "structures")

    def structures(self, method: str, target: str) -> Structures:
        """One set: its `threshold`, its `table` with a row for each structure, and its labels."""
        folder, result = self._finished(method, target)
        return Structures(result["threshold"], read_table(folder / "table.csv"), Series(folder / "labels"))

    def percolation(self, method: str, target: str) -> pd.DataFrame:
        """Against the threshold H: the structures' `count`, their `volume`, and the `largest_fraction` of that.

        Counts and volumes are sums over the snapshots that chose H.
        """
        folder, result = self._finished(method, target)
        if result["threshold"] is None:
            raise UserError(f"{folder}: masks have no threshold, and so no percolation. Choose another set.")
        sweep = Percolation.read(folder / "percolation.h5")
        columns = {"count": sweep.counts, "volume": sweep.volume, "largest_fraction": sweep.largest_fraction}
        return pd.DataFrame(columns, pd.Index(sweep.thresholds, name="threshold"))

    def _statistics(self) -> dict[str, np.ndarray]:
        state.require(self.study.budget_record.stored_result(), self.study, "budget")
        return read_arrays(self.study.budget_record.folder / "statistics.h5")[0]

    def profiles(self) -> xr.Dataset:
        """The mean velocity U, V, W and the stresses uu, uv, ... = ⟨uᵢuⱼ⟩: (y, x) on a plane, and (y,) in a channel.

        A channel adds the averaged budget terms, `y_plus` from the nearer wall, and the attributes
        `friction_velocity` and `viscosity`, which lead to wall units. Its halves are not folded.
        """
        statistics, grid, letters = self._statistics(), self.flow.grid, self.flow.components
        means = {name.upper(): (values, VELOCITY) for name, values in zip(letters, statistics["velocity"], strict=True)}
        for i, j in combinations_with_replacement(range(len(letters)), 2):
            means[letters[i] + letters[j]] = statistics["stresses"][i, j], (2, 0)
        means |= {name: (statistics[name], quantity(name).dimensions) for name in TERMS if name in statistics}
        axes = ["y"] if grid.is_channel else ["y", "x"]
        profiles = xr.Dataset(
            {name: (axes, mean.squeeze(), {"units": units_of(grid, powers)}) for name, (mean, powers) in means.items()},
            {name: axis for name, axis in coordinates(grid).items() if name in axes},
            {"viscosity": self.flow.viscosity},
        )
        if not grid.is_channel:
            return profiles
        wall = WallUnits.of(statistics["velocity"], grid, self.flow.viscosity)
        profiles.attrs["friction_velocity"] = wall.velocity
        return profiles.assign_coords(y_plus=("y", grid.wall_distance / wall.length))

    def flow_history(self) -> pd.DataFrame:
        """A channel's `friction_velocity`, `bulk_velocity` and mean k (`energy`) against time."""
        if not self.flow.grid.is_channel:
            raise UserError(f"{self.study.folder}: a measured plane has no history. Take means of `fields()` instead.")
        columns = ["time", "friction_velocity", "bulk_velocity", "energy"]
        return pd.DataFrame(self._statistics()["history"], columns=columns).set_index("time")

    def training_history(self, target: str) -> pd.DataFrame:
        """The relative L2 error in `training` and in `validation` after each epoch."""
        self._pair("train", target, [("train", name) for name in self.study.train.targets])
        result = state.require(self.study.model_record(target).stored_result(), self.study, "train")
        return pd.DataFrame(result["history"]).set_index("epoch")
