"""The smallest study that needs every kind of job, for the tests of `submit` and of stopping."""

import os
from pathlib import Path

from support import contents, environment
from typer.testing import CliRunner

from hpcxai.cli import app

HOSTILE = """a b 'c' "d" $(touch ran) `touch ran`; %j %A \\x\n#SBATCH --hold\ntouch ran"""

STUDY = """
device = "cpu"
[flow]
points = [16, 25, 18]
transient = 15
snapshots = 20
[train]
targets = ["production"]
unseen = 0.35
width = 2
levels = 2
epochs = 2
[explain]
precision = "float32"
snapshots = 6
keep = 4
gradient_shap.samples = 4
[structures]
min_size = 10
classical = []
[trust]
snapshots = 1
solver = false
"""


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def invoke(*arguments, status=0, env=None):
    """Run a command in this process, and return all that it printed."""
    result = CliRunner().invoke(app, list(map(str, arguments)), env=env, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def pausing(folder, *moments):
    """The variables with which jobs wait for a signal, once at each moment."""
    for moment in moments:
        write(folder / moment, "")
    path = os.pathsep.join([str(Path(__file__).with_name("pauses")), environment()["PYTHONPATH"]])
    return {"PYTHONPATH": path, "PAUSES": str(folder)}


def assert_same_results(first, second, *parts):
    """Bit for bit: the arrays, tables, weights and records in these parts of two run folders."""
    for part in parts:
        ours, theirs = (
            {n: b for n, b in contents(f / part).items() if n[-13:] != "checkpoint.pt"} for f in (first, second)
        )
        assert ours
        assert ours.keys() == theirs.keys()
        assert not [name for name in ours if ours[name] != theirs[name]], part
