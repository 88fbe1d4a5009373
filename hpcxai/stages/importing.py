"""Turn measured frames or another solver's files into a series of snapshots, which appears only when it is whole."""

from collections import Counter
from contextlib import closing
from typing import Any

from hpcxai.errors import UserError
from hpcxai.parallel.world import World
from hpcxai.progress import log
from hpcxai.stages import state
from hpcxai.stages.converting import convert_all
from hpcxai.stages.sources import Source
from hpcxai.stages.sources.channel import ChannelSource
from hpcxai.stages.sources.plane import FIRST_FRAME, LEAST_VALID, PlaneSource
from hpcxai.stages.staging import Staging
from hpcxai.store.foreign.listing import file_stamp, is_there
from hpcxai.store.series import snapshot_indices
from hpcxai.store.volumes.settings import VolumeSettings
from hpcxai.study import Study


def run(study: Study, world: World) -> None:
    if study.source and world.on_root(lambda: _outlived_source(study)):
        return log.info(f"import: already done, and {study.source.path} is no longer there to compare with")
    staging = Staging(study.snapshots_folder)
    sizes = world.on_root(lambda: state.source_bytes(study))  # Before the listing, since a solver may be adding files.
    with closing(open_source(study, world)) as source:
        count = min(len(source), study.flow.snapshots or len(source))
        before = world.on_root(lambda: _frames_imported(study, source))
        if count > before:
            _import(study, source, range(before, count), staging, world)
        world.on_root(lambda: _record(study, source, count, sizes))
        world.on_root(staging.remove)
        for line in source.remarks(count, snapshot_indices(study.snapshots_folder)):
            log.info(f"import: {line}")


def open_source(study: Study, world: World | None = None) -> Source:
    """The study's files, checked against its settings. Close it after use. With a `world`, it is collective."""
    if not (settings := study.source):
        raise UserError(f"{study.folder}: this study has no [import] section. Run `hpcxai simulate` instead.")
    if isinstance(settings, VolumeSettings):
        # Every file's header is read, which one rank does for all.
        return (world or World()).on_root(lambda: ChannelSource(settings, _stored(study).get("scales", {})))
    return PlaneSource(settings)


def _outlived_source(study: Study) -> bool:
    return bool(study.source and state.flow(study) and not is_there(study.source.path))


def _stored(study: Study) -> dict[str, Any]:
    return (study.snapshots_folder.is_dir() and study.flow_record.read().get("result")) or {}


def _frames_imported(study: Study, source: Source) -> int:
    if not (stored := _stored(study)):
        return 0
    other_values = FIRST_FRAME in stored and stored[FIRST_FRAME] != source.facts.get(FIRST_FRAME)
    if other_values or stored["files"] != state.digest(source.identity(stored["frames"])):
        raise UserError(
            f"{study.folder}: was imported from other files than those now at import.path "
            f"({source.file(0).parent}). Put them back, or choose another folder."
        )
    return stored["frames"]


def _import(study: Study, source: Source, positions: range, staging: Staging, world: World) -> None:
    done = world.on_root(lambda: staging.resume(_stamps(study, source, positions)))
    if done:
        log.info(f"import: resuming, with {len(done)} of {len(positions)} snapshots done")
    jobs = [(at, staging.path(source.numbers[at])) for at in positions if source.numbers[at] not in done]
    convert_all("import", jobs, source.convert, source.grid, world)
    world.on_root(lambda: _publish(study, staging))


def _stamps(study: Study, source: Source, positions: range) -> dict[int, str]:
    """For each number, all that its snapshot is made from."""
    common = state.digest([study.flow_record.settings, source.facts, source.identity(1)])
    return {
        source.numbers[at]: state.digest([common, source.source_numbers[at], file_stamp(source.file(at))])
        for at in positions
    }


def _publish(study: Study, staging: Staging) -> None:
    if not study.snapshots_folder.exists():
        if staging.is_empty:
            raise UserError(
                f"import.path: no frame has {LEAST_VALID:.0%} of valid vectors. Check import.exit_speed, "
                "import.good_flags and import.zeros_invalid against what `hpcxai inspect` shows."
            )
        study.flow_record.write()
    staging.publish()


def _record(study: Study, source: Source, count: int, sizes: Counter[str]) -> None:
    fingerprint, suffix = state.digest(source.identity(count)), source.file(0).suffix.lower()
    result = {
        "identity": study.flow_identity or fingerprint,
        "frames": count,
        "files": fingerprint,
        "source_bytes": {suffix: sizes[suffix]},
        **source.facts,
        "numbers": dict(zip(source.source_numbers[:count], source.numbers, strict=False)),
    }
    study.flow_record.write(state.flow_inputs(study), result)
