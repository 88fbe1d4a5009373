"""What a run folder holds, with the names that figures use."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hpcxai.flow.blocks import Blocks, Means
from hpcxai.flow.quantities import quantity
from hpcxai.report.finished import Finished
from hpcxai.report.flow_results import FlowResults
from hpcxai.report.stored_maps import StoredMaps
from hpcxai.store.series import Series
from hpcxai.store.tables import read_table
from hpcxai.structures.classical import KINDS, classical_kind
from hpcxai.structures.overlap import AND
from hpcxai.structures.percolation import Percolation
from hpcxai.study import Study

METHOD_NAMES = {"gradient_shap": "gradient SHAP", "kernel_shap": "Kernel SHAP", "grad_cam": "Grad-CAM"}


@dataclass(frozen=True, eq=False)
class Source:
    """What gives a set of structures: a method and target, a user's own maps, or a classical kind."""

    name: str
    method: str
    target: str
    title: str
    """Plain text."""
    label: str
    """Short, with mathtext, for a legend."""


@dataclass(frozen=True, eq=False)
class StructureSet(Source):
    threshold: float | None
    snapshots: list[int]
    percolation: Percolation | None
    blocks: Blocks
    labels: Series

    @cached_property
    def table(self) -> pd.DataFrame:
        """Only read on demand: a large channel's has millions of rows."""
        return read_table(self.labels.folder.with_name("table.csv"))


class Results(FlowResults):
    """By default, everything but the trust stage is taken to be finished."""

    def __init__(self, study: Study, finished: Finished | None = None) -> None:
        super().__init__(study)
        self.finished = finished = finished or Finished(study.train.targets, study.explained)
        self.trust = finished.trust
        self.models: dict[str, Any] = {t: study.model_record(t).read()["result"] for t in finished.targets}
        self.sources = [
            Source(study.structure_record(*pair).folder.name, *pair, *self._names(*pair)) for pair in study.sets
        ]
        self.explanations: dict[Source, Any] = {
            each: study.explanation_record(each.method, each.target).read()["result"]
            for each in self.sources
            if (each.method, each.target) in finished.explained
        }
        self.sets = [self._set(each) for each in self.sources if finished.structures]
        self.explained = self.sets[: len(study.explained)]
        self.maps = [each for each in self.sets if each.method != "classical"]
        self._stored: dict[str, StoredMaps] = {}
        if finished.structures:
            overlap = study.overlap_record.read()["result"]
            self.shared_snapshots: list[int] = overlap["snapshots"]
            self.overlap = self.blocks(study.overlap_record.folder / "overlap.h5", self.shared_snapshots)
            self._places = {frozenset(name.split(AND)): place for place, name in enumerate(overlap["sets"])}
            self.intersections: list[str] = overlap["sets"]

    def stored(self, each: Source) -> StoredMaps:
        if each.name not in self._stored:
            self._stored[each.name] = StoredMaps(self.study, each.method, each.target, self.series.indices)
        return self._stored[each.name]

    def _names(self, method: str, target: str) -> tuple[str, str]:
        if method == "classical":
            title = classical_kind(target, self.grid.is_channel).title
            return title, title.replace("λ₂", r"$\lambda_2$")
        if method == "own":
            return f"own {self.study.own[target].kind}, {words(target)}", f"own {words(target)}"
        name = METHOD_NAMES.get(method) or self.study.explain.captum.method
        targets, several = len(self.study.train.targets), len(self.study.explain.methods) > 1
        label = [f"${quantity(target).symbol}$"] * (targets > 1 or not several) + [name] * several
        return f"{name} of {words(target)}", ", ".join(label)

    def _set(self, source: Source) -> StructureSet:
        record = self.study.structure_record(source.method, source.target)
        result, folder = record.read()["result"], record.folder
        return StructureSet(
            **vars(source),
            threshold=result["threshold"],
            snapshots=result["snapshots"],
            percolation=None if result["threshold"] is None else Percolation.read(folder / "percolation.h5"),
            blocks=self.blocks(folder / "statistics.h5", result["snapshots"]),
            labels=Series(folder / "labels"),
        )

    @cached_property
    def by_target(self) -> dict[str, StructureSet]:
        """The set that stands for each target or kind: gradient SHAP's, else the first that is not Kernel SHAP's."""
        maps = sorted(self.maps, key=lambda each: each.method == "gradient_shap", reverse=True)
        # A term's own high values are no SHAP structures of that term.
        kinds = [each for each in self.sets if each.method == "classical" and each.target in KINDS]
        return {each.target: each for each in reversed(maps + kinds) if each.method != "kernel_shap"}

    def share(self, *sets: StructureSet, of: Means | None = None) -> np.ndarray:
        """How often each place is in all of one to three sets: in the mean, or in other means `of` the overlap."""
        return (of or self.overlap.means)["shares"][self._places[frozenset(each.name for each in sets)]]

    def shares_table(self) -> pd.DataFrame:
        shares = self.overlap.means["shares"]
        if not self.grid.is_channel:
            return pd.DataFrame([map(self.average, shares)], columns=self.intersections)
        return pd.DataFrame(self.profile(shares).T, pd.Index(self.y_plus, name="y_plus"), self.intersections)


def value_per_size(table: pd.DataFrame) -> pd.Series:
    """|φ/A| of Kernel SHAP's players."""
    return (table["shapley_value"] / table["volume"]).abs()


def capitalised(text: str) -> str:
    """Unlike `str.capitalize`, it leaves SHAP and λ₂ as they are."""
    return text[0].upper() + text[1:] if text[0].isascii() else text


def words(name: str) -> str:
    return name.replace("_", " ")
