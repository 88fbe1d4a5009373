"""The list of commands. Each imports what it needs only when it runs, so that --help is quick and starts no MPI."""

from typing import Annotated

import typer

from hpcxai import __version__
from hpcxai.cli import jobs, study
from hpcxai.cli.study import CLUSTERS, TEMPLATES
from hpcxai.parallel import stopping

__all__ = ["CLUSTERS", "TEMPLATES", "app", "main"]

STAGES = {
    "simulate": "Run the DNS and store its snapshots.",
    "import": "Import PIV frames or another solver's snapshots.",
    "budget": "Compute the mean flow, the stresses and the TKE budget.",
    "train": "Train a U-Net for each target.",
    "explain": "Explain the networks on unseen snapshots.",
    "structures": "Find the structures of the explanations, and the classical ones.",
    "trust": "Test the explanations against the networks and in the solver.",
    "report": "Write the report and its figures.",
}
STOPPABLE = {"demo", "run", "validate", "submit", "job", *STAGES}
"""The other commands have nothing to save, so a signal just ends them."""

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

for command in (study.demo, study.init, study.check, study.run):
    app.command()(command)
for name, summary in STAGES.items():
    app.command(name, help=summary)(study.stage(name))
app.command()(study.validate)
app.command()(study.export)
app.command()(study.inspect)
app.command()(jobs.submit)
app.command()(jobs.status)
app.command()(jobs.cancel)
app.command(hidden=True)(jobs.job)


@app.callback(invoke_without_command=True)
def _options(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version and exit.")] = False,
) -> None:
    """Find the parts of a turbulent flow that drive its evolution. Commands also run under mpiexec and srun."""
    if context.invoked_subcommand in STOPPABLE:
        context.with_resource(stopping.listening())
    stopping.release()
    if version:
        print(f"hpcxai {__version__}")
        raise typer.Exit


def main() -> None:
    app(prog_name="hpcxai")
