"""Draw the figures and write the page, of as much of the study as is finished."""

from pathlib import Path

from hpcxai import __version__
from hpcxai.parallel.world import World
from hpcxai.progress import log
from hpcxai.report.finished import Finished
from hpcxai.stages import state
from hpcxai.store.files import writing
from hpcxai.study import Study

MOST_RANKS = 16
"""A report has a few dozen figures, and every rank that draws holds all the statistics."""


def run(study: Study, world: World) -> None:
    if not world.on_root(lambda: _is_current(study)):
        _write(study, world)
    log.info(f"report: {study.report_record.folder / 'index.html'}")


def _is_current(study: Study) -> bool:
    result, folder = state.report(study), study.report_record.folder
    if not result or result.get("version") != __version__:
        return False
    return all((folder / name).exists() for name in result["files"])


@state.unchanging()
def _finished(study: Study) -> Finished:
    state.require(state.budget(study), study, "budget")
    targets = [target for target in study.train.targets if state.model(study, target)]
    explained = [pair for pair in study.explained if pair[1] in targets and state.explanation(study, *pair)]
    structures = explained == study.explained and bool(state.overlap(study))
    trust = state.trust(study) if structures else None
    stages = {
        "train": len(targets) == len(study.train.targets),
        "explain": explained == study.explained,
        "structures": structures,
        "trust": trust or not state.tested(study),
    }
    return Finished(targets, explained, structures, trust, [stage for stage, done in stages.items() if not done])


def _write(study: Study, world: World) -> None:
    record = study.report_record
    finished, earlier = world.on_root(lambda: (_finished(study), record.stored_result()))
    world.on_root(
        lambda: record.write(None, {"files": earlier.get("files", [])})
    )  # For the next, if this one is killed.
    drawing, files = world.split(int(world.rank < MOST_RANKS)), []
    if world.rank < MOST_RANKS:
        from hpcxai.report.contents import write_report
        from hpcxai.report.results import Results

        files = write_report(Results(study, finished), drawing)

    def finish() -> None:
        _remove(record.folder, set(earlier.get("files", [])) - set(files))
        # A page without structures is out of date as soon as any stage goes on, which no record would show.
        inputs = state.report_inputs(study) if finished.structures else None
        record.write(inputs, {"page": "index.html", "version": __version__, "files": files})

    world.on_root(finish)
    if finished.waiting:
        log.info(f"WARNING: report: it leaves out what has not finished: {', '.join(finished.waiting)}")


def _remove(folder: Path, names: set[str]) -> None:
    """An earlier report's figures that the new one lacks, lest they pass for its own."""
    for path in folder.iterdir():
        if path.name in names:
            with writing(path):
                path.unlink()
