"""The stages as functions. Each takes a study, its file or its run folder, with `key=value` overrides."""

import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from hpcxai.explain.settings import Method
from hpcxai.parallel.world import fail_together
from hpcxai.stages.pipeline import run_stages
from hpcxai.store.series import Series
from hpcxai.study import Study

if TYPE_CHECKING:
    import pandas as pd

    from hpcxai.learn.predictor import Predictor
    from hpcxai.stages.run_folder import RunFolder
    from hpcxai.structures.catalogue import Structures

StudyOrFile = Study | str | Path


def load_study(study: StudyOrFile, overrides: Sequence[str]) -> Study:
    if isinstance(study, Study):
        return study.with_overrides(overrides)
    if not (folder := Path(study)).is_dir():
        return Study.load(study, overrides)
    # Where the folder's study.toml is the user's own, the filled-in settings are in logs/, until they edit it again.
    own, filled_in = folder / "study.toml", folder / "logs" / "study.toml"
    path = max(filter(Path.exists, (filled_in, own)), key=lambda path: path.stat().st_mtime, default=own)
    return Study.load(path, [f"folder={folder}", *overrides])


@contextmanager
def _ending_all_ranks() -> Iterator[None]:
    try:
        yield
    except BaseException:
        fail_together(traceback.print_exc, 1)
        raise


def _run(study: StudyOrFile, overrides: tuple[str, ...], stages: list[str] | None) -> Study:
    with _ending_all_ranks():
        study = load_study(study, overrides)
        run_stages(study, stages)
    return study


def open_series(folder: str | Path) -> Series:
    """The snapshots in a folder, or the flow of a run folder. `read` gives (component, y, z, x); see `Series`."""
    flow = Path(folder) / "flow" / "snapshots"
    return Series(flow if flow.is_dir() else Path(folder))


def open_run(study: StudyOrFile, *overrides: str) -> "RunFolder":
    """What a study has stored so far, as xarray and pandas objects. It runs no stage, and writes nothing."""
    from hpcxai.stages.run_folder import RunFolder

    return RunFolder(load_study(study, overrides))


def run(study: StudyOrFile, *overrides: str) -> Path:
    """Run every stage, and return the report's path.

    This and the other stages take a `Study`, its file or its run folder, and overrides such as "train.epochs=20".
    They resume, skip what is done, and run unchanged under mpiexec.
    """
    return _run(study, overrides, None).report_record.folder / "index.html"


def simulate(study: StudyOrFile, *overrides: str) -> Series:
    """Run the DNS of ∂u/∂t + u·∇u = −∇p + ν∇²u, ∇·u = 0 in a channel, and return its snapshots.

    Each has u, v, w and p as (y, z, x), in units of the half-height and the nominal friction velocity.
    """
    return Series(_run(study, overrides, ["simulate"]).snapshots_folder)


def import_flow(study: StudyOrFile, *overrides: str) -> Series:
    """Import PIV frames or another solver's channel, and return the snapshots.

    A channel's are (3, y, z, x) in half-heights and friction velocities; a plane's (2, y, 1, x) in diameters and
    exit speeds.
    """
    return Series(_run(study, overrides, ["import"]).snapshots_folder)


def train(study: StudyOrFile, *overrides: str) -> dict[str, "Predictor"]:
    """Train a U-Net f for each target q, so that f(u(t)) ≈ q(t + horizon), and return {target: predictor}.

    A predictor maps (batch, component, y, z, x) of total velocity to (batch, component, y, z, x) of its target.
    """
    from hpcxai.learn.predictor import load_predictor

    study = _run(study, overrides, ["train"])
    return {target: load_predictor(study.model_record(target).folder / "model.pt") for target in study.train.targets}


def explain(study: StudyOrFile, *overrides: str) -> dict[tuple[str, str], Series]:
    """Explain the trained networks on unseen snapshots, and return {(method, target): the maps stored whole}.

    A SHAP map φ is (component, y, z, x), and Σφ = E(u) − E(baseline) for the error E(u) = mean((f(u) − q)²).
    """
    # Streaming needs a threshold, and so wall units.
    study = _run(study, overrides, [*["budget"] * bool(load_study(study, overrides).explain.keep), "explain"])
    return {pair: Series(study.explanation_record(*pair).folder) for pair in study.explained}


def all_structures(study: StudyOrFile, *overrides: str) -> dict[tuple[str, str], "Structures"]:
    """Compute the flow's statistics and the structures, and return every set.

    Keys are (method, target), ("own", name) and ("classical", kind). The structures of a map φ are the connected
    regions of ‖φ‖ > H √⟨‖φ‖²⟩, with H from percolation. Labels are (y, z, x).
    """
    stored = open_run(_run(study, overrides, ["budget", "structures"]))
    return {pair: stored.structures(*pair) for pair in stored.sets}


def find_structures(study: StudyOrFile, *overrides: str) -> dict[tuple[str, str], "Structures"]:
    """Those of `all_structures` that come from the networks: one set for each (method, target)."""
    return {pair: found for pair, found in all_structures(study, *overrides).items() if pair[0] in get_args(Method)}


def coincidence(study: StudyOrFile, *overrides: str) -> "pd.DataFrame":
    """The share of each plane that every set of structures, and every pair and triple of them, fills.

    Rows are y⁺ in a channel; a measured plane has one row. A coincidence is the ratio of two columns.
    """
    from hpcxai.report.results import Results

    return Results(_run(study, overrides, ["budget", "structures"])).shares_table()


def write_report(study: StudyOrFile, *overrides: str) -> Path:
    """Write the report of a finished study, and return its path."""
    return _run(study, overrides, ["report"]).report_record.folder / "index.html"


def validate(study: StudyOrFile, references: Sequence[str | Path], *overrides: str) -> Path:
    """Make the flow, draw its statistics over the published ones in these files, and return the page's path."""
    from hpcxai.stages.validate import validate

    with _ending_all_ranks():
        return validate(load_study(study, overrides), [Path(path) for path in references])


def save_map(study: StudyOrFile, name: str, snapshot: int, values: Any) -> Path:
    """Save your own attribution or mask of a stored snapshot for the study's `[own.NAME]`, and return the file.

    `values` are on the series' grid: (component, y, z, x), or (y, z, x). The file goes into that section's `path`,
    with the numbering and the points that it expects. Values on walls that an import added are dropped.
    """
    from hpcxai.stages.saving_maps import save_map

    return save_map(load_study(study, ()), name, snapshot, values)


def export(
    study: StudyOrFile,
    *overrides: str,
    output: str | Path | None = None,
    formats: str | Sequence[str] | None = None,
    fields: str | Sequence[str] | None = None,
    snapshots: str | int | Iterable[int] | None = None,
    link: bool | None = None,
    limit_gb: float = 10.0,
    dry_run: bool = False,
) -> Path:
    """Write what a study has stored so far for other programs, and return the folder, by default the run's `export`.

    `formats` are among xdmf (ParaView, VisIt), netcdf (time, y, z, x) and csv (tables of structures). `fields` and
    `snapshots` are as in `RunFolder.fields`. With no choice of snapshots it takes as many as fit `limit_gb`; a choice
    beyond that, or beyond the free disk, is refused. With `link` the XDMF points at stored fields and copies only the
    others: the default for a plane that is exported inside its run folder. `dry_run` only lists fields and size.
    """
    from hpcxai.stages import export

    with _ending_all_ranks():
        request = export.Request(output, formats, fields, snapshots, link, limit_gb, dry_run)
        return export.run(load_study(study, overrides), request)
