"""Every stage through the command line, on one rank and two, and through Python, with start-up, disks and figures."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks.measure import Row, seconds
from benchmarks.runs import finished
from hpcxai.cli import TEMPLATES
from hpcxai.parallel.world import World
from hpcxai.stages.pipeline import LATER_STAGES
from hpcxai.stages.state import flow_stage
from hpcxai.study import Study

BRIEF = ["train.epochs=1", "explain.snapshots=8", "trust.snapshots=2"]
CHANNEL = ["train.targets=[production]", "explain.gradient_shap.samples=32"]
CASES = {
    "demo": CHANNEL,
    "odd": [*CHANNEL, "flow.points=[50,37,30]", "flow.snapshots=101"],
    "long": [*CHANNEL, "flow.points=[16,25,18]", "flow.snapshots=4000", "flow.interval=1", "explain.snapshots=160"],
    "jet": [],
}
FUNCTIONS = {
    "simulate": "simulate",
    "import": "import_flow",
    "train": "train",
    "explain": "explain",
    "structures": "all_structures",
    "trust": "run",
    "export": "export",
}
"""`all_structures` includes the budget, and `run` the report."""


def _by_commands(ranks: int, study: Path, overrides: Sequence[str]) -> dict[str, float]:
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    start = [*[mpiexec, "-n", str(ranks)] * (ranks > 1), sys.executable, "-m", "hpcxai"]
    stages = ["check", flow_stage(Study.load(study)), *LATER_STAGES, "export", "status"]
    commands = {stage: [*start, stage, str(study), *(f"--set={item}" for item in overrides)] for stage in stages}
    return {
        stage: seconds(partial(subprocess.check_output, command), 1, warm_up=0) for stage, command in commands.items()
    }


def _by_python(study: Path, overrides: Sequence[str]) -> dict[str, float]:
    output = subprocess.check_output([sys.executable, "-m", __name__, str(study), *overrides], text=True)
    return json.loads(output.splitlines()[-1])


def interfaces(options: Namespace, world: World) -> Iterator[Row]:
    ways = {"commands": partial(_by_commands, 1), "commands, 2 ranks": partial(_by_commands, 2), "Python": _by_python}
    table = {}
    for case in options.cases or CASES:
        study = finished(options.jet, "jet").folder / "study.toml" if case == "jet" else TEMPLATES / "demo.toml"
        for way, run in ways.items():
            with tempfile.TemporaryDirectory(dir=options.output) as name:
                times = run(study, [f"folder={Path(name, 'run').absolute()}", *BRIEF, *CASES[case]])
            table[case, way], first = times, sum(table.get((case, "commands"), times).values())
            yield Row.speed_up(f"The {case} case by {way}", sum(times.values()), "by commands", first, None, **times)
    pd.DataFrame(table).T.round(1).to_csv(options.output / "interfaces.csv", index_label=["case", "way"])


if __name__ == "__main__":
    import hpcxai as hx

    skipped, taken = "simulate" if Study.load(sys.argv[1]).source else "import", {}
    for stage, function in FUNCTIONS.items():
        if stage != skipped:
            started = time.perf_counter()
            getattr(hx, function)(*sys.argv[1:])
            taken[stage] = time.perf_counter() - started
    print(json.dumps(taken))
