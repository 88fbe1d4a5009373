"""The run folder: where each stage's results lie, and which settings they depend on."""

import os
from collections.abc import Iterator
from pathlib import Path

from hpcxai.learn.settings import SPLIT_KEYS
from hpcxai.store.records import Record
from hpcxai.study.settings import StudySettings

FLOW_IDENTITY = "flow identity"


class Study(StudySettings):
    """A study's settings, and the records of its run folder.

    Each stage's record holds the settings of the stages before it too.

    `Study.load(path, overrides)` reads and checks a study file.
    Each section is an attribute, as in `study.train.targets`, and `folder` is the run folder.
    """

    @property
    def snapshots_folder(self) -> Path:
        return self.folder / "flow" / "snapshots"

    @property
    def flow_record(self) -> Record:
        if self.source:
            return Record(self.folder / "flow", self.source.binding("import"))
        # Relative, so that the two can move together.
        start = {"flow.start_from": self.flow.start_from and os.path.relpath(self.flow.start_from, self.folder)}
        return Record(self.folder / "flow", self.flow.binding("flow") | start | {"seed": self.seed})

    @property
    def flow_identity(self) -> str | None:
        """It tells flows of the same settings apart, since turbulence amplifies rounding. Extending keeps it."""
        return self.flow_record.stored_result().get("identity")

    @property
    def budget_record(self) -> Record:
        return Record(self.folder / "budget", self.flow_record.settings | {FLOW_IDENTITY: self.flow_identity})

    @property
    def split_record(self) -> Record:
        split = {key: value for key, value in self.train.binding("train").items() if key[6:] in SPLIT_KEYS}
        return Record(self.folder / "models", self.budget_record.settings | {"seed": self.seed} | split)

    def model_record(self, target: str) -> Record:
        return Record(self.folder / "models" / target, self.split_record.settings | self.train.binding("train"))

    def explanation_record(self, method: str, target: str) -> Record:
        if method == "own":
            return self.own_record(target)
        own = self.explain.binding("explain") | getattr(self.explain, method).binding(f"explain.{method}")
        folder = self.folder / "explanations" / self.explain.name(method) / target
        return Record(folder, self.model_record(target).settings | own)

    def own_record(self, name: str) -> Record:
        settings = self.budget_record.settings | self.own[name].binding(f"own.{name}")
        return Record(self.folder / "explanations" / "own" / name, settings)

    def stream_record(self, method: str, target: str) -> Record:
        """Of the maps beyond `explain.keep`, which are stored only where they pass the threshold."""
        whole, threshold = self.explanation_record(method, target), self.structures.binding("structures")
        del threshold["structures.averages"]
        return Record(whole.folder / "stream", whole.settings | threshold | {"explain.keep": self.explain.keep})

    def structure_record(self, method: str, target: str) -> Record:
        settings = self.structures.binding("structures")
        if method == "classical":
            del settings["structures.threshold"], settings["structures.scale"]
            settings[f"structures.thresholds.{target}"] = self.structures.thresholds.get(target)
        origin = self.budget_record if method == "classical" else self.explanation_record(method, target)
        return Record(self.folder / "structures" / f"{self.explain.name(method)}-{target}", origin.settings | settings)

    @property
    def overlap_record(self) -> Record:
        return Record(self.folder / "structures", {})

    @property
    def trust_record(self) -> Record:
        return Record(self.folder / "trust", {})

    @property
    def report_record(self) -> Record:
        return Record(self.folder / "report", {})

    def records(self) -> Iterator[Record]:
        yield from (self.flow_record, self.budget_record, self.split_record)
        yield from map(self.model_record, self.train.targets)
        yield from map(self.own_record, self.own)
        for make in (self.explanation_record, self.stream_record):
            yield from (make(*pair) for pair in self.explained)
        yield from (self.structure_record(*pair) for pair in self.sets)
