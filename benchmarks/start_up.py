"""The commands that must answer at once."""

import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path

from benchmarks.measure import Row, seconds
from hpcxai.cli import TEMPLATES
from hpcxai.learn.split import Split
from hpcxai.parallel.world import World
from hpcxai.stages import state
from hpcxai.store.series import snapshot_path
from hpcxai.study import Study


def _touch(folder: Path, indices: Iterable[int]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for index in indices:
        snapshot_path(folder, index).touch()


def _lay_out(study: Study) -> None:
    """The names and records of the study up to its structures. The files are empty, since `status` opens none."""
    _touch(study.snapshots_folder, range(study.flow.count))
    study.flow_record.write(state.flow_inputs(study), {"identity": "empty"})
    study.budget_record.write(state.budget_inputs(study), {"kept_terms": False})
    study.split_record.write(result=asdict(Split.choose(range(study.flow.count), study.train, 0)))
    order = state.explaining_order(study)[: study.explain.snapshots]
    skill = {"relative_l2": {"network": 0.3, "mean": 1}}
    for method, target in study.explained:
        model = {"epochs": study.train.epochs, "digest": "empty", "stopped_early": False, "unseen": skill}
        study.model_record(target).write(result=model)
        _touch(study.explanation_record(method, target).folder, order[: study.explain.keep])
        _touch(study.stream_record(method, target).folder, order[study.explain.keep :])
        study.explanation_record(method, target).write(state.explanation_inputs(study, target), {"snapshots": 1})
    for pair in study.sets:
        _touch(study.structure_record(*pair).folder / "labels", order)
        study.structure_record(*pair).write(state.structure_inputs(study, *pair), {"snapshots": sorted(order)})
    study.overlap_record.write(state.overlap_inputs(study), {"snapshots": sorted(order), "order": order})


def _seconds(*arguments: object) -> float:
    return seconds(lambda: subprocess.check_output([sys.executable, "-m", "hpcxai", *map(str, arguments)]))


def start_up(options: Namespace, world: World) -> Iterator[Row]:
    yield Row.within("hpcxai --help", _seconds("--help"), 0.5)
    with tempfile.TemporaryDirectory(dir=options.output) as name:
        path, folder = TEMPLATES / "channel.toml", f"folder={Path(name).absolute()}"
        _lay_out(study := Study.load(path, [folder]))
        files = sum(1 for _ in study.folder.rglob("*.h5"))
        work = f"hpcxai status with {study.flow.count:,} snapshots"
        yield Row.within(work, _seconds("status", path, "--set", folder), 2, files=files)
