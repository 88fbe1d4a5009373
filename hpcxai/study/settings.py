"""The study file: its sections, and reading and writing it."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import Discriminator, Field, Tag, model_validator

from hpcxai.dns.settings import FlowSettings
from hpcxai.errors import UserError, suggestion
from hpcxai.explain.settings import ExplainSettings
from hpcxai.learn.settings import TrainSettings
from hpcxai.settings import CountOrZero, Settings, assign, read_toml, validate
from hpcxai.store.piv.settings import ImportSettings
from hpcxai.store.volumes.settings import OwnSettings, VolumeSettings
from hpcxai.structures.settings import StructureSettings

TEXT_KEYS = ("name", "tag", "folder", "start_from", "path")
PAPERS_KINDS = ("q_events", "streaks", "chong")


def _kind_of_source(section: Any) -> str:
    has_kind = "kind" in section if isinstance(section, dict) else isinstance(section, VolumeSettings)
    return "<channel>" if has_kind else "<piv>"


Source = Annotated[
    Annotated[ImportSettings, Tag("<piv>")] | Annotated[VolumeSettings, Tag("<channel>")],
    Discriminator(_kind_of_source),
]
OwnName = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]{0,39}$")]


class BudgetSettings(Settings):
    free = frozenset({"keep_terms"})

    keep_terms: bool = False
    """Store the seven terms of every snapshot. Nothing needs them: they are computed as they are used."""


class TrustSettings(Settings):
    free = frozenset({"snapshots", "solver", "damping", "shifts"})

    snapshots: CountOrZero = 8
    """How many of the explained snapshots to test on. With none, the tests are left out."""
    solver: bool = True
    """In a channel, also damp the structures and advance the DNS."""
    damping: Annotated[float, Field(ge=0.01, le=1)] = 0.2
    """The share of the velocity fluctuation that is taken away inside the structures."""
    shifts: Annotated[int, Field(ge=1, le=64)] = 2
    """Random shifts of the same structures to compare with, in each snapshot."""


class StudySettings(Settings):
    free = frozenset({"name", "folder", "device"})

    name: str = "hpcxai study"
    """The report's title."""
    folder: Path = Path("run")
    """The run folder; a study file without it uses its own name. Paths in a study file start from its folder."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Of every random draw: the initial noise, the weights, the batches and the samples."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """auto takes a GPU if CuPy finds one."""

    flow: FlowSettings = FlowSettings()
    source: Source | None = Field(None, alias="import")
    """With this section, the flow is imported and not simulated."""
    budget: BudgetSettings = BudgetSettings()
    train: TrainSettings = TrainSettings()
    explain: ExplainSettings = ExplainSettings()
    own: dict[OwnName, OwnSettings] = Field(default_factory=dict)
    """Attributions or masks of your own, each in a section `[own.NAME]`."""
    structures: StructureSettings = StructureSettings()
    trust: TrustSettings = TrustSettings()

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if self.source and (unused := self.flow.model_fields_set - {"snapshots"}):
            raise ValueError(f"flow.{min(unused)} is for a simulation, but this study has an [import] section")
        return self

    @model_validator(mode="after")
    def _sets_are_consistent(self) -> Self:
        if not self.sets:
            raise ValueError("the study has no structures: give train.targets, structures.classical or [own.NAME]")
        if unused := self.structures.thresholds.keys() - set(self.classical):
            raise ValueError(f"structures.thresholds names {min(unused)}, which is not among structures.classical")
        return self

    @model_validator(mode="after")
    def _layer_exists(self) -> Self:
        levels, layer = self.train.levels, self.explain.grad_cam.layer
        parts = [("encoder", levels), ("upsampling", levels - 1), ("decoder", levels - 1)]
        layers = ["bottleneck", *(f"{part}.{index}" for part, count in parts for index in range(count))]
        if layer not in layers:
            raise ValueError(f"explain.grad_cam.layer: the network has no layer {layer}. {suggestion(layer, layers)}")
        return self

    @classmethod
    def load(cls, path: str | Path, overrides: Sequence[str] = ()) -> Self:
        """Read a study file. Each override is `key=value`; a path there starts from the working directory."""
        path = Path(path)
        values = read_toml(path, f"`hpcxai init demo {path}` writes a study file.")
        values.setdefault("folder", path.stem)
        _anchor_paths(values, path.parent)
        return cls._of(values, overrides, str(path))

    def with_overrides(self, overrides: Sequence[str]) -> Self:
        return self._of(self.model_dump(mode="json", by_alias=True, exclude_unset=True), overrides, self.name)

    @classmethod
    def _of(cls, values: dict[str, Any], overrides: Sequence[str], origin: str) -> Self:
        for override in overrides:
            assign(values, override, TEXT_KEYS)
        _anchor_paths(values, Path())
        return validate(cls, values, origin)

    def to_toml(self, place: Path, with_paths: bool = True) -> str:
        """With every default filled in, for a file in `place`. A page to share gets file names, not paths."""
        unused = {"flow": set(FlowSettings.model_fields) - {"snapshots"}} if self.source else None
        values = self.model_dump(mode="json", by_alias=True, exclude_none=True, exclude=unused)
        if not self.source:
            values["flow"]["snapshots"] = self.flow.count
        if not with_paths:
            for _, table, name in _paths(values):
                table[name] = Path(table[name]).name
        return tomli_w.dumps({**values, "folder": os.path.relpath(self.folder, place)})

    @property
    def is_channel(self) -> bool:
        return not isinstance(self.source, ImportSettings)

    @property
    def explained(self) -> list[tuple[str, str]]:
        """Every (method, target)."""
        return [(method, target) for target in self.train.targets for method in self.explain.methods]

    @property
    def classical(self) -> tuple[str, ...]:
        chosen = self.structures.classical
        return tuple(dict.fromkeys(PAPERS_KINDS * self.is_channel if chosen is None else chosen))

    @property
    def sets(self) -> list[tuple[str, str]]:
        """Every set of structures: each (method, target), ("own", name) and ("classical", kind)."""
        return [*self.explained, *(("own", name) for name in self.own), *(("classical", k) for k in self.classical)]


def _paths(values: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any], str]]:
    """Each path that is given: its dotted key, its section, and its name there."""
    own = values["own"] if isinstance(values.get("own"), dict) else {}
    sections = {"": values, "flow.": values.get("flow"), "import.": values.get("import")}
    for prefix, table in (sections | {f"own.{name}.": table for name, table in own.items()}).items():
        name = {"": "folder", "flow.": "start_from"}.get(prefix, "path")
        if isinstance(table, dict) and isinstance(table.get(name), str):
            yield prefix + name, table, name


def _anchor_paths(values: dict[str, Any], start: Path) -> None:
    for key, table, name in _paths(values):
        if not table[name]:
            raise UserError(f"{key} is empty. Give it a path.")
        table[name] = os.path.abspath(start / os.path.expanduser(table[name]))
