"""Turn a user's own attributions or masks into series that are numbered as the flow's snapshots."""

from pathlib import Path
from typing import Any

from hpcxai.errors import UserError
from hpcxai.parallel.world import World
from hpcxai.progress import log
from hpcxai.stages import state
from hpcxai.stages.converting import convert_all
from hpcxai.stages.sources import Converted
from hpcxai.store.foreign.listing import file_stamp, is_there
from hpcxai.store.records import Record
from hpcxai.store.series import Series, snapshot_indices, snapshot_path
from hpcxai.store.volumes.maps import Maps
from hpcxai.store.volumes.placement import placement_of
from hpcxai.study import Study


def run(study: Study, world: World) -> None:
    """Collective. Convert each `[own.NAME]` whose files are new or have changed."""
    for name in study.own:
        _convert(study, name, world)


def _convert(study: Study, name: str, world: World) -> None:
    flow = world.on_root(lambda: state.require(state.flow(study), study, state.flow_stage(study)))
    settings, record, section = study.own[name], study.own_record(name), f"own.{name}"
    stored = world.on_root(lambda: _finished(record))
    if stored and not world.on_root(lambda: is_there(settings.path)):
        return log.info(f"{section}: already done, and {settings.path} is no longer there to compare with")
    series = Series(study.snapshots_folder)
    placement = placement_of(flow, series.grid.shape)
    maps = Maps(settings, section, series.grid, placement)
    files = world.on_root(lambda: _matched(maps.files(), _numbers(study, flow, series), section))
    fingerprint = world.on_root(lambda: state.digest([(number, file_stamp(path)) for number, path in files.items()]))
    if stored and stored["files"] == fingerprint:
        return log.info(f"{section}: already done")
    world.on_root(lambda: _begin(record))
    try:
        _write(maps, files, series, record.folder, section, world)
    except UserError:
        world.on_root(lambda: _begin(record))  # An empty folder lets the settings be corrected.
        raise
    world.on_root(lambda: record.write(None, {"snapshots": list(files), "files": fingerprint}))
    log.info(f"{section}: {settings.kind} for {len(files)} of {len(series)} snapshots")


def _finished(record: Record) -> Any:
    result = record.result(None)
    return result if result and result["snapshots"] == snapshot_indices(record.folder) else None


def _numbers(study: Study, flow: Any, series: Series) -> dict[int, int]:
    """{the number in a file's name: the snapshot's}."""
    if not study.source:
        return {number: number for number in series.indices}
    if "numbers" not in flow:
        raise UserError(f"{study.flow_record.path}: lacks the source files' numbers. Run `hpcxai import` to add them.")
    present = set(series.indices)
    return {int(theirs): ours for theirs, ours in flow["numbers"].items() if ours in present}


def _matched(files: dict[int, Path], numbers: dict[int, int], section: str) -> dict[int, Path]:
    """The files by the numbers of their snapshots, ascending."""
    unmatched = [path for number, path in files.items() if number not in numbers]
    if len(unmatched) == len(files):
        raise UserError(
            f"{unmatched[0]}: the files of {section}.path are numbered {min(files)} to {max(files)}, and none is among "
            f"the flow's, from {min(numbers)} to {max(numbers)}. Put each snapshot's number in its file's name."
        )
    if unmatched:
        log.info(f"{section}: left out files that match no snapshot: {len(unmatched)}, such as {unmatched[0].name}")
    return dict(sorted((numbers[number], path) for number, path in files.items() if number in numbers))


def _begin(record: Record) -> None:
    record.write()
    for number in snapshot_indices(record.folder):
        snapshot_path(record.folder, number).unlink()


def _write(maps: Maps, files: dict[int, Path], series: Series, folder: Path, section: str, world: World) -> None:
    first = files[min(files)]
    names = world.on_root(lambda: maps.names(first))

    def convert(number: int) -> Converted:
        if list(fields := maps.read(files[number])) != names:
            raise UserError(
                f"{files[number]}: holds {', '.join(fields)}, but {first.name} holds {', '.join(names)}. "
                "Save them alike."
            )
        return Converted(fields, series.attributes(number))

    convert_all(section, [(number, snapshot_path(folder, number)) for number in files], convert, series.grid, world)
