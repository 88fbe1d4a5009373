"""The shell blocks of the README and the manual, and a reader who types them."""

import os
import re
import shlex
import shutil
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import typer.main
from installation import ROOT, call
from markdown_it import MarkdownIt
from support import SMALL_DEMO, SMALL_STUDY, environment, write_jet
from typer.testing import CliRunner

from hpcxai.cli import app
from hpcxai.store.published import COLUMNS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
COMMANDS = typer.main.get_command(app).commands
NOT_SHELL = {"python", "toml", "text", "yaml", "json", "xml", "csv"}
"""A block of any other language, or of none, counts as commands."""

# What the reader fills in after `hpcxai init`, and what makes the study small.
PIV = ["path=my_piv", "diameter=0.004", "exit_speed=5", "streamwise=+x", "frame_interval=2e-4"]
JET_PLAYERS = ["explain.kernel_shap.threshold=0.5", "explain.kernel_shap.min_cells=3"]
OVERRIDES = {
    "simulated": SMALL_DEMO,
    "channel": [*SMALL_STUDY, "import.path=snapshots"],
    "piv": [*SMALL_STUDY, *JET_PLAYERS, *(f"import.{setting}" for setting in PIV)],
}
FEWER_FIGURES = {"train.targets": "[production]", "structures.classical": "[]", "trust.snapshots": "0"}
"""For a channel, unless the command sets them itself. Drawing takes most of a small study's time."""


@dataclass(frozen=True)
class Block:
    lines: list[str]
    why_not: str | None
    """From a comment `<!-- not run: REASON -->` right before it."""


def shell_blocks(text):
    tokens = MarkdownIt().parse(text)
    for before, token in zip([None, *tokens], tokens, strict=False):
        if token.type in ("fence", "code_block") and token.info.partition(" ")[0] not in NOT_SHELL:
            lines = token.content.replace("\\\n", " ").splitlines()
            mark = before and re.fullmatch(r"<!-- not run: (\S.*) -->\s*", before.content, re.DOTALL)
            yield Block([line for line in lines if words(line)], mark[1] if mark else None)


def words(line):
    return shlex.split(line, comments=True)


def hpcxai_arguments(line):
    """The words after `hpcxai`, behind any launcher; none if the line is another program's."""
    found = re.search(rf"(?:^|\s)hpcxai\s+((?:{'|'.join(COMMANDS)})\b.*)", line)
    return words(found[1]) if found else []


def write_inputs(folder, channel):
    """The files that the pages take a reader to have. `channel` holds snapshots, which stand for another solver's."""
    write_jet(folder / "my_piv", range(40))
    shutil.copytree(channel, folder / "snapshots")
    y_plus = np.linspace(0, 109.43, 12)
    profiles = {"y+": y_plus} | {names[0]: np.tanh(y_plus / 20) + 0.1 for names in COLUMNS.values()}
    pd.DataFrame(profiles).to_csv(folder / "CH12__PG.WL6", sep=" ", index=False)
    for name, target in {".venv": sys.prefix, "examples": ROOT / "examples", "jobs": ROOT / "jobs"}.items():
        (folder / name).symlink_to(target)


@dataclass(frozen=True)
class Reader:
    """Types commands in the working directory. Plain hpcxai commands run in this process, to spare torch's import."""

    finished: dict[str, Path]
    """Run folders by the text of their study file. Only the first page to run a study pays for it."""
    shelf: Path

    def type(self, line):
        arguments = hpcxai_arguments(line)
        study = _study_of(arguments)
        if study is None:
            return self._enter(line, [])
        if not study.exists():  # The page is about a study that the reader has run before.
            self.type(f"hpcxai init demo {study}")
            self.type(f"hpcxai run {study}")
        text = study.read_text()
        values = tomllib.loads(text)
        folder = Path(values["folder"]) if arguments[0] == "demo" else study.parent / values["folder"]
        if text in self.finished and not folder.exists():
            shutil.copytree(self.finished[text], folder)
        kind = values["import"].get("kind", "piv") if "import" in values else "simulated"
        fewer = [f"{key}={value}" for key, value in FEWER_FIGURES.items() if kind != "piv" and key not in line]
        self._enter(line, [*OVERRIDES[kind], *fewer])
        if arguments in (["demo"], ["run", str(study)]):
            assert (folder / "report/index.html").exists()
            if text not in self.finished:
                self.finished[text] = shutil.copytree(folder, self.shelf / str(len(self.finished)))

    def _enter(self, line, overrides):
        options = [f"--set={override}" for override in overrides]
        if words(line)[0] == "hpcxai":
            result = CliRunner().invoke(app, [*words(line)[1:], *options], catch_exceptions=False)
            assert result.exit_code == 0, f"{line}\n{result.output}"
        else:
            path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
            script = shlex.join([*words(line), *options]) if options else line
            call("bash", "-e", "-o", "pipefail", "-c", script, env=environment() | {"PATH": path}, timeout=600)


def _study_of(arguments):
    if not arguments or not any("--set" in option.opts for option in COMMANDS[arguments[0]].params):
        return None
    if arguments[0] == "demo":
        return ROOT / "hpcxai/templates/demo.toml"
    return Path(next(word for word in arguments if word.endswith(".toml")))
