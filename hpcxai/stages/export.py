"""Write a run folder's fields as XDMF and NetCDF, and its tables as CSV. A run may go on meanwhile."""

from contextlib import ExitStack, nullcontext
from pathlib import Path

import numpy as np

from hpcxai.errors import UserError
from hpcxai.parallel.world import World
from hpcxai.progress import log, progress
from hpcxai.stages.export_plan import Plan, Request
from hpcxai.stages.locks import locked
from hpcxai.stages.run_folder import fields_dataset
from hpcxai.stages.session import logging_to
from hpcxai.stages.stored_fields import StoredFields
from hpcxai.store.export.netcdf import Netcdf
from hpcxai.store.export.tables import write_table
from hpcxai.study import Study


def run(study: Study, request: Request) -> Path:
    world = World.start(study.device)
    plan = Plan.of(StoredFields(study, world.device), request)
    # A job may be adding results while the ranks look, and they must all fill the same file.
    seen = world.gather([(field.name, field.snapshots & set(plan.snapshots)) for field in plan.fields])
    if any(other != seen[0] for other in seen):
        raise UserError(f"{study.folder}: gained results just as the export began. Run the same command again.")
    with ExitStack() as stack:
        if world.is_root:
            stack.enter_context(logging_to(None))  # The run folder may be another's, and read-only.
            for line in plan.describe(request):
                log.info(f"export: {line}")
        world.on_root(lambda: plan.refuse_unsafe(request.limit_gb))
        if not request.dry_run:
            world.on_root(lambda: _claim(plan, stack))
            _write(plan, world)
    return plan.folder


def _claim(plan: Plan, stack: ExitStack) -> None:
    refusal = f"{plan.folder}: another export is writing here. Wait for it, or choose another --output."
    stack.enter_context(locked(plan.destination.lock, refusal))
    plan.destination.clear_unfinished()
    stack.callback(plan.destination.clear_unfinished)


def _write(plan: Plan, world: World) -> None:
    def begin() -> tuple[dict[int, float], Netcdf | None]:
        dataset = fields_dataset(plan.stored, plan.fields, plan.snapshots)
        times = dict(zip(plan.snapshots, dataset["time"].values.tolist(), strict=True))
        return times, Netcdf.lay_out(plan.netcdf, dataset) if "netcdf" in plan.formats else None

    times, netcdf = world.on_root(begin)
    failure = None
    try:
        with progress("export", len(times)) as advance:
            for position in world.share(range(len(times))):
                for part in plan.parts:
                    _write_part(plan, part, position, netcdf, world)
                advance(world.size)
        for table in world.share(list(plan.tables.values())):
            write_table(plan.table_path(table.parent), table, times)
    except UserError as error:
        failure = error
    if failure := next(filter(None, world.gather(failure)), None):
        raise failure

    def finish() -> None:
        if netcdf:
            netcdf.finish()
        if has_xdmf := "xdmf" in plan.formats:
            plan.xdmf.write_index(plan.parts, times)
        plan.destination.publish([plan.xdmf.path.name, plan.xdmf.data.name] * has_xdmf + ["tables"] * bool(plan.tables))
        if netcdf:
            log.info(f"export: for xarray, {plan.folder / netcdf.path.name}")
        if has_xdmf:
            log.info(f"export: for ParaView (with its XDMF Reader) or VisIt, {plan.folder / plan.xdmf.path.name}")
        if plan.tables:
            log.info(f"export: the tables of structures, {plan.folder / 'tables'}")

    world.on_root(finish)


def _write_part(plan: Plan, part: str, position: int, netcdf: Netcdf | None, world: World) -> None:
    """Each field is read or computed once, for both formats."""
    index, fields = plan.snapshots[position], plan.parts[part]
    present = [field for field in fields if index in field.snapshots]
    copied = [field for field in present if "xdmf" in plan.formats and plan.xdmf.copies(field)]
    arrays = {field.name: field.read(index) for field in (present if netcdf else copied)}
    if copied:
        plan.xdmf.write_copies(part, index, {field.name: arrays[field.name] for field in copied})
    if netcdf:
        unknown = np.broadcast_to(np.float32(np.nan), plan.stored.flow.grid.shape)
        # In turn, because neighbouring snapshots share a page of the file, which two hosts would both rewrite.
        with locked(plan.destination.lock.with_suffix(".turn")) if world.size > 1 else nullcontext():
            netcdf.write(position, {field.name: arrays.get(field.name, unknown) for field in fields})
