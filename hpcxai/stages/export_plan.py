"""What an export will write, and whether there is room for it. Nothing is written here."""

import math
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path

from rich.filesize import decimal

from hpcxai.errors import UserError, suggestion
from hpcxai.learn.split import spread
from hpcxai.stages.selection import MADE_BY, Snapshots, Words, choose_fields, choose_snapshots, words_in
from hpcxai.stages.stored_fields import StoredFields, set_name
from hpcxai.store.export.destination import Destination
from hpcxai.store.export.xdmf import INDEX_BYTES_A_FIELD, Xdmf
from hpcxai.store.files import nearest_folder
from hpcxai.store.named import NamedField
from hpcxai.store.series import snapshot_path

FORMATS = ("xdmf", "netcdf", "csv")
FILE_HEADER = 8192
FILLABLE = 0.95
"""Of the free space."""


@dataclass(frozen=True)
class Request:
    """The options of `hpcxai export`."""

    output: str | Path | None
    formats: Words | None
    fields: Words | None
    snapshots: Snapshots | None
    link: bool | None
    limit_gb: float
    dry_run: bool


@dataclass(frozen=True)
class Plan:
    stored: StoredFields
    folder: Path
    formats: Sequence[str]
    fields: Sequence[NamedField]
    snapshots: Sequence[int]
    link: bool

    @classmethod
    def of(cls, stored: StoredFields, request: Request) -> "Plan":
        """With no choice of snapshots, as many as fit the limit. A choice that does not fit is refused."""
        run = stored.study.folder
        folder = Path(request.output or run / "export").expanduser().absolute()
        formats = FORMATS if request.formats is None else words_in(request.formats) or [""]
        if unknown := set(formats).difference(FORMATS):
            raise UserError(f"There is no format named {min(unknown)!r}. {suggestion(min(unknown), FORMATS)}")
        if not request.limit_gb > 0:
            raise UserError(f"--limit-gb must be positive, not {request.limit_gb}.")
        fields = choose_fields(stored, request.fields)
        if set(formats) == {"csv"}:
            fields = [field for field in fields if field.group == "labels"] or choose_fields(stored, "labels")
        # Links are right by default where they need no curvilinear grid and move with the run folder.
        usual = not stored.flow.grid.is_channel and folder.resolve().is_relative_to(run.resolve())
        link = usual if request.link is None else request.link
        plan = cls(stored, folder, formats, fields, choose_snapshots(stored, fields, request.snapshots), link)
        return plan if request.snapshots is not None else plan._thinned(request.limit_gb * 1e9)

    def _thinned(self, limit: float) -> "Plan":
        """Spread evenly, and first those with the most fields, which are the ones with whole maps."""
        order = spread(self.snapshots, len(self.snapshots))
        order.sort(key=lambda index: -sum(index in field.snapshots for field in self.fields))
        fitting = sum(self._fixed_bytes + size <= limit for size in accumulate(map(self._snapshot_bytes, order)))
        return replace(self, snapshots=sorted(order[: max(fitting, 1)]))

    @property
    def destination(self) -> Destination:
        return Destination(self.folder)

    @cached_property
    def xdmf(self) -> Xdmf:
        return Xdmf(self.destination.unfinished, self.stored.flow.grid, self.link, self.folder)

    @property
    def netcdf(self) -> Path:
        return self.destination.unfinished / "fields.nc"

    @cached_property
    def parts(self) -> dict[str, list[NamedField]]:
        """The fields that are held in memory together, and share a file of the XDMF's copies."""
        parts = defaultdict(list)
        for field in self.fields:
            parts[field.name.rpartition("_")[0] if field.group == "attributions" else field.group].append(field)
        return dict(parts)

    @cached_property
    def tables(self) -> dict[NamedField, Path]:
        """The stored table of each set whose labels are chosen."""
        study, chosen = self.stored.study, {field.name: field for field in self.fields if "csv" in self.formats}
        return {
            chosen[name]: study.structure_record(*pair).folder / "table.csv"
            for pair in study.sets
            if (name := f"labels_{set_name(study, *pair)}") in chosen
        }

    @cached_property
    def _table_bytes(self) -> dict[NamedField, float]:
        """Of an average snapshot's rows, with a tenth more for their times."""
        return {labels: 1.1 * path.stat().st_size / len(labels.snapshots) for labels, path in self.tables.items()}

    @property
    def _fixed_bytes(self) -> int:
        return (self.xdmf.grid_bytes * ("xdmf" in self.formats)) + 4 * FILE_HEADER

    def _snapshot_bytes(self, index: int) -> float:
        cells, size = math.prod(self.stored.flow.grid.shape), 0.0
        present = [field for field in self.fields if index in field.snapshots]
        if "netcdf" in self.formats:
            size += cells * sum(field.dtype.itemsize for field in self.fields)
        if "xdmf" in self.formats:
            copied = [field for field in present if self.xdmf.copies(field)]
            size += cells * sum(field.dtype.itemsize for field in copied) + INDEX_BYTES_A_FIELD * (len(present) + 2)
            size += FILE_HEADER * min(len(copied), len(self.parts))
        return size + sum(self._table_bytes.get(field, 0) for field in present)

    @cached_property
    def size(self) -> int:
        """In bytes."""
        return round(self._fixed_bytes + sum(map(self._snapshot_bytes, self.snapshots)))

    def _files(self) -> Iterator[Path]:
        """All that it may write."""
        if "xdmf" in self.formats:
            yield from (self.xdmf.path, self.xdmf.data / "grid.h5")
            yield from (snapshot_path(self.xdmf.data / part, index) for part in self.parts for index in self.snapshots)
        yield from [self.netcdf] * ("netcdf" in self.formats)
        yield from (self.table_path(table.parent) for table in self.tables.values())

    def table_path(self, set_folder: Path) -> Path:
        return self.destination.unfinished / "tables" / f"{set_folder.name}.csv"

    def refuse_unsafe(self, limit_gb: float) -> None:
        folder, destination = self.folder, self.destination
        destination.refuse_to_overwrite(path.relative_to(destination.unfinished) for path in self._files())
        if "xdmf" in self.formats:
            for field in self.fields:
                self.xdmf.source("", field, self.snapshots[0])
        smaller = "Choose fewer --snapshots, --fields or --formats" + ", or --link" * (
            "xdmf" in self.formats and not self.link
        )
        if self.size > limit_gb * 1e9:
            raise UserError(
                f"{folder}: this export would take {decimal(self.size)}, over the limit of {limit_gb:g} GB. {smaller}; "
                f"or allow it with --limit-gb {math.ceil(self.size / 1e9)}."
            )
        free = shutil.disk_usage(nearest_folder(folder)).free
        free += sum(path.stat().st_size for path in destination.unfinished.rglob("*"))
        if self.size > FILLABLE * free:
            raise UserError(
                f"{folder}: this export would take {decimal(self.size)}, and the disk has {decimal(free)} for it. "
                f"{smaller}; delete an earlier export; or give an --output on another disk."
            )

    def describe(self, request: Request) -> Iterator[str]:
        count, study = len(self.snapshots), self.stored.study
        numbers = ", ".join(map(str, self.snapshots)) if count < 9 else f"{self.snapshots[0]} to {self.snapshots[-1]}"
        yield f"{len(self.fields)} fields of {count} snapshots ({numbers}) as {', '.join(self.formats)}"
        yield f"about {decimal(self.size)} in {self.folder}"
        if request.snapshots is None and (every := len(choose_snapshots(self.stored, self.fields, None))) > count:
            yield f"that is as many of {every} as fit {request.limit_gb:g} GB. See --limit-gb, --snapshots and --fields"
        groups = {field.group for field in self.stored.usual}
        if request.fields is None and (absent := [group for group in MADE_BY if group not in groups]):
            yield f"the run folder has no {' or '.join(absent)} so far"
        if changed := next(filter(None, (record.conflicts() for record in study.records())), None):
            key, (before, _) = next(iter(changed.items()))
            yield f"WARNING: results are exported as they are stored, with {key} = {before}, which is not the study's"
        if self.link and "xdmf" in self.formats and self.stored.flow.grid.is_channel:
            yield "linked cells are left-handed: change the sign of volume integrals in ParaView"
        if request.dry_run:
            yield from (f"{part}: {', '.join(field.name for field in fields)}" for part, fields in self.parts.items())
