"""Every command in the README and the manual runs, made small with --set, or its page says why it cannot."""

import re
import shutil

import pytest
from documented import COMMANDS, PAGES, Block, Reader, hpcxai_arguments, shell_blocks, words, write_inputs
from installation import ROOT

BLOCKS = {page.name: list(shell_blocks(page.read_text())) for page in PAGES}
TO_RUN = {name: [line for b in blocks if not b.why_not for line in b.lines] for name, blocks in BLOCKS.items()}
NOT_RUN = [block for blocks in BLOCKS.values() for block in blocks if block.why_not]


@pytest.fixture(scope="module")
def inputs(finished_channel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    write_inputs(folder, finished_channel.with_suffix("") / "flow/snapshots")
    return folder


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    return Reader({}, tmp_path_factory.mktemp("finished"))


@pytest.fixture
def desk(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path / "desk", symlinks=True))


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.mpi] * ("mpiexec" in str(lines)))
        for page, lines in TO_RUN.items()
        if lines
    ],
)
@pytest.mark.usefixtures("desk")
def test_page_runs_from_top_to_bottom(page, reader):
    for line in TO_RUN[page]:
        reader.type(line)


def test_blocks_that_do_not_run_name_real_options_targets_and_files():
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for block in NOT_RUN:
        for path in re.findall(r"\b(?:tests|jobs|examples)/[\w/]+\.\w+", " ".join([block.why_not, *block.lines])):
            assert (ROOT / path).exists(), path
        for line in block.lines:
            assert words(line)[0] != "make" or words(line)[1] in targets, line
            if words(line)[0] == "hpcxai" or hpcxai_arguments(line):
                name, *arguments = hpcxai_arguments(line) or words(line)[1:]
                COMMANDS[name].make_context(name, arguments)


def test_no_kind_of_block_escapes_without_a_reason():
    page = (
        "```\nbare # a remark\n```\n\n- item\n\n  ```console\n  in a \\\n  list\n  ```\n\ntext\n\n    indented\n\n"
        "<!-- not run: needs Slurm -->\n~~~sh\nmarked\n~~~\n\n```sh\nnext\n```\n\n"
        "<!-- not run: -->\n```sh\nno reason\n```\n\n```toml\nkey = 1\n```\n"
    )
    assert list(shell_blocks(page)) == [
        Block(["bare # a remark"], None),
        Block(["in a  list"], None),
        Block(["indented"], None),
        Block(["marked"], "needs Slurm"),
        Block(["next"], None),
        Block(["no reason"], None),
    ]


@pytest.mark.parametrize("line", ["hpcxai simulat study.toml", "hpcxai demo --set flow.snapshot=3", "false | cat"])
@pytest.mark.usefixtures("desk")
def test_a_wrong_command_fails_its_page(line, reader):
    with pytest.raises(AssertionError):
        reader.type(line)
