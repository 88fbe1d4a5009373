"""The commands that prepare a study, run it here, and hand its results on."""

import shlex
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from hpcxai.cli.arguments import Overrides, StudyFile
from hpcxai.cli.outcome import ending_all_ranks, print_once
from hpcxai.errors import UserError

TEMPLATES = Path(__file__).parents[1] / "templates"
STUDIES = ["demo", "terms", "channel", "jet", "import", "validation"]
CLUSTERS = ["workstation", "cpu-cluster", "gpu-cluster"]
Template = StrEnum("Template", [*STUDIES, *CLUSTERS])  # type: ignore[misc]


def _run(study: Path, overrides: list[str] | None, stages: list[str] | None) -> None:
    from hpcxai.stages.pipeline import run_stages
    from hpcxai.study import Study

    with ending_all_ranks():
        run_stages(Study.load(study, overrides or ()), stages)


def demo(folder: Annotated[Path, typer.Argument()] = Path("runs/demo"), overrides: Overrides = None) -> None:
    """Run the small channel study, start to finish."""
    _run(TEMPLATES / "demo.toml", [f"folder={folder.absolute()}", *(overrides or ())], None)


def init(kind: Template, study: Annotated[Path | None, typer.Argument(metavar="[FILE.toml]")] = None) -> None:
    """Write a commented study file, or a cluster file for `submit`."""
    from hpcxai.store.files import write_file

    path = study or Path(f"{kind}.toml")

    def write() -> list[str]:
        if path.exists():
            raise UserError(f"{path}: exists already. Choose another name, or delete it first.")
        write_file(path, (TEMPLATES / f"{kind}.toml").read_bytes())
        command = "submit STUDY.toml --dry-run --cluster" if kind in CLUSTERS else "check"
        return [f"Wrote {path}. Edit it, then: hpcxai {command} {shlex.quote(str(path))}"]

    print_once(write)


def check(study: StudyFile, overrides: Overrides = None) -> None:
    """Test the settings and the machine; estimate memory, disk and time."""
    from hpcxai.parallel.world import World
    from hpcxai.study import Study

    with ending_all_ranks():
        settings = Study.load(study, overrides or ())
        from hpcxai.stages.check import check

        world = World.start(settings.device)
        lines, problems = check(settings, world)
        world.on_root(lambda: print("\n".join(lines), flush=True))
        if problems := world.gather(problems)[0]:
            raise UserError(" ".join(problems))


def run(study: StudyFile, overrides: Overrides = None) -> None:
    """Run every stage. The same command resumes."""
    _run(study, overrides, None)


def stage(name: str) -> Callable[..., None]:
    """The command that runs one stage."""

    def command(study: StudyFile, overrides: Overrides = None) -> None:
        _run(study, overrides, [name])

    return command


def validate(
    study: StudyFile,
    references: Annotated[list[Path], typer.Argument(metavar="REFERENCE...", help="Published profiles of one case.")],
    overrides: Overrides = None,
) -> None:
    """Simulate, and draw the flow's statistics over published ones."""
    from hpcxai.stages.validate import validate
    from hpcxai.study import Study

    with ending_all_ranks():
        validate(Study.load(study, overrides or ()), references)


def export(
    study: StudyFile,
    output: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="A new folder or an earlier export. By default export/ in the run's."),
    ] = None,
    formats: Annotated[
        list[str] | None, typer.Option(metavar="NAME,...", help="Of xdmf, netcdf and csv. By default all.")
    ] = None,
    fields: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME,...",
            help="Of velocity, pressure, flags, terms, attributions and labels (the default), fluctuation, "
            "quantities, single fields, and patterns with *.",
        ),
    ] = None,
    snapshots: Annotated[
        str | None,
        typer.Option(
            metavar="WHICH",
            help="all, explained, numbers as in 13,14, or a range as in 0:100:10. By default those of the chosen "
            "attributions and labels, or else all, thinned to fit the limit.",
        ),
    ] = None,
    link: Annotated[
        bool | None,
        typer.Option(
            "--link/--copy",
            show_default=False,
            help="Whether the XDMF points at stored fields. By default only a plane's does, inside its run folder.",
        ),
    ] = None,
    limit_gb: Annotated[float, typer.Option(metavar="GB", help="Write no more than this.")] = 10.0,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the fields and the size.")] = False,
    overrides: Overrides = None,
) -> None:
    """Write the fields for ParaView, VisIt and xarray, and the structures as CSV.

    A run folder may stand for its study file.
    """
    from hpcxai.stages import export
    from hpcxai.stages.api import load_study

    with ending_all_ranks():
        request = export.Request(output, formats, fields, snapshots, link, limit_gb, dry_run)
        export.run(load_study(study, overrides or ()), request)


def inspect(paths: Annotated[list[Path], typer.Argument(metavar="PATH...")]) -> None:
    """Show what files or folders hold, before importing them."""
    from hpcxai.store.summary import describe

    print_once(lambda: ["\n\n".join("\n".join(describe(path)) for path in paths)])
