"""Every field that a run folder holds or can compute, by name, however far its study has come."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from hpcxai.device import Device, to_host
from hpcxai.flow.budget import TERMS
from hpcxai.flow.fluctuations import Fluctuations
from hpcxai.flow.quantities import QUANTITIES, Quantity
from hpcxai.flow.statistics import MeanFlow
from hpcxai.stages import state
from hpcxai.stages.norms import Norms
from hpcxai.store.named import VELOCITY, NamedField, units_of
from hpcxai.store.reader import read_arrays
from hpcxai.store.series import Series, snapshot_indices
from hpcxai.structures.survey import PLANE_QUANTITIES
from hpcxai.study import Study

LABELS_MEAN = "from 1 in a structure, -1 in one too small to keep, 0 outside"
FLAGS_MEAN = "0 for a good vector, 1 for one that is invalid in the file, 2 for an outlier"


def set_name(study: Study, method: str, target: str) -> str:
    """Without hyphens, which ParaView's calculator and Python would take for a minus."""
    return study.structure_record(method, target).folder.name.replace("-", "_")


class StoredFields:
    """The flow and its mean are the run folder's, unless they are given."""

    def __init__(self, study: Study, device: Device, flow: Series | None = None, mean: MeanFlow | None = None) -> None:
        self.study, self.device, self._given_mean = study, device, mean
        self.flow = flow or Series(study.snapshots_folder)
        self._last: tuple[int, Fluctuations] | None = None

    @cached_property
    def terms(self) -> tuple[str, ...]:
        return tuple(TERMS) if self.flow.grid.is_channel else PLANE_QUANTITIES

    @cached_property
    def usual(self) -> list[NamedField]:
        """The flow, its terms, the attributions and the labels."""
        fields = list(self._flow())
        if self.study.budget_record.stored_result():
            fields += self._terms()
        for pair in self.study.sets:
            fields += self._attributions(*pair)
        for pair in self.study.sets:
            fields += self._labels(*pair)
        return fields

    def _described(self, long_name: str, powers: tuple[int, int] | None = None) -> dict[str, str]:
        return {"long_name": long_name} | ({} if powers is None else {"units": units_of(self.flow.grid, powers)})

    def _flow(self) -> Iterator[NamedField]:
        stored = self.flow.named_fields()
        for name, axis in zip(self.flow.components, "xyz", strict=False):
            attributes = self._described(f"total velocity along {axis}", VELOCITY)
            yield replace(stored[name], attributes=attributes, group="velocity", vector="velocity")
        if "p" in stored:
            yield replace(stored["p"], attributes=self._described("pressure over density", (2, 0)), group="pressure")
        if "flags" in stored:
            yield replace(stored["flags"], attributes=self._described(FLAGS_MEAN), group="flags")

    @cached_property
    def mean(self) -> MeanFlow:
        if self._given_mean:
            return self._given_mean
        state.require(self.study.budget_record.stored_result(), self.study, "budget")
        return MeanFlow.read(self.study.budget_record.folder)

    def evaluate(self, quantity: Quantity, index: int) -> np.ndarray:
        """(component, y, z, x). The last snapshot's derivatives are kept, since its terms share them."""
        last = self._last
        if last is None or last[0] != index:
            last = self._last = None  # Before the next is read.
            snapshot = self.flow.snapshot(index, with_pressure=True)
            last = self._last = index, Fluctuations.of(snapshot, self.flow, self.mean, self.device)
        return to_host(quantity(last[1])).astype(np.float32, copy=False)

    def computed(self, quantity: Quantity, name: str) -> list[NamedField]:
        """A field for each component."""
        count = 1 if quantity.name in self.terms else len(self.evaluate(quantity, self.flow.indices[0]))
        is_vector = count == len(self.flow.components)
        endings = [""] if count == 1 else [f"_{c}" for c in (self.flow.components if is_vector else range(count))]

        return [
            NamedField(
                name + ending,
                frozenset(self.flow.indices),
                partial(self._component, quantity.name, component),
                attributes=self._described((name + ending).replace("_", " "), quantity.dimensions),
                group="terms" if name in self.terms else name,
                vector=name if is_vector else None,
            )
            for component, ending in enumerate(endings)
        ]

    def _component(self, name: str, component: int, index: int) -> np.ndarray:
        """By name, so that a dataset can be pickled for other processes."""
        return self.evaluate(QUANTITIES[name], index)[component]

    def _terms(self) -> list[NamedField]:
        fields = [self.computed(QUANTITIES[name], name)[0] for name in self.terms]
        folder = self.study.budget_record.folder / "terms"
        if not (
            self.study.budget_record.stored_result()["kept_terms"] and snapshot_indices(folder) == self.flow.indices
        ):
            return fields
        kept = Series(folder).named_fields()
        return [replace(kept[field.name], attributes=field.attributes, group=field.group) for field in fields]

    def _attributions(self, method: str, target: str) -> Iterator[NamedField]:
        if method == "classical" or (method == "own" and self.study.own[target].kind == "masks"):
            return
        if not snapshot_indices(folder := self.study.explanation_record(method, target).folder):
            return
        maps, name = Series(folder), f"phi_{set_name(self.study, method, target)}"
        # Shapley values are shares of a mean square error. Other methods' units depend on their options.
        known = QUANTITIES.get(target) if method in ("gradient_shap", "kernel_shap") else None
        powers = (2 * known.dimensions[0], 2 * known.dimensions[1]) if known else None

        def named(field: NamedField, vector: str | None = None) -> NamedField:
            attributes = self._described(f"attribution of {target} by {method}: {field.name}", powers)
            return replace(
                field, name=f"{name}_{field.name}", attributes=attributes, group="attributions", vector=vector
            )

        if method == "kernel_shap":
            yield named(NamedField("value", frozenset(maps.indices), partial(_painted_values, maps)))
            return
        stored = maps.named_fields()
        yield from (named(stored[c], name if len(maps.components) > 1 else None) for c in maps.components)
        norms = Norms(self.study, method, target)
        yield named(NamedField("norm", norms.snapshots, norms))

    def _labels(self, method: str, target: str) -> Iterator[NamedField]:
        record = self.study.structure_record(method, target)
        if result := record.stored_result():
            labels = Series(record.folder / "labels").named_fields()["labels"]
            yield replace(
                labels,
                name=f"labels_{set_name(self.study, method, target)}",
                snapshots=frozenset(result["snapshots"]),  # The folder may hold others, of an earlier threshold.
                attributes=self._described(f"labels of {record.folder.name}") | {"comment": LABELS_MEAN},
                group="labels",
            )


def _painted_values(players: Series, index: int) -> np.ndarray:
    """Each player's Shapley value in all of its cells, and zero elsewhere."""
    values = np.insert(read_arrays(players.path(index))[0]["values"], 0, 0).astype(np.float32)
    return values[players.read(index, ["labels"])[0].clip(min=0)]
