"""The study file, --set and the cluster file."""

import subprocess
import tomllib

import pytest
from fuzzing import damaged, ends_well, examples
from hypothesis import given
from hypothesis import strategies as st
from support import TINY_CHANNEL, TINY_JET

from hpcxai.cli import CLUSTERS, TEMPLATES
from hpcxai.errors import UserError
from hpcxai.settings import assign, validate
from hpcxai.slurm.plan import plan
from hpcxai.slurm.scripts import script
from hpcxai.slurm.settings import Cluster
from hpcxai.stages.status import status
from hpcxai.study import Study

STUDIES = [TINY_CHANNEL, TINY_JET, '[import]\nkind = "channel"\npath = "frames"\n[own.mine]\npath = "maps"']
VALUES = st.sampled_from(
    [
        *("0", "1", "2", "-1", "0.5", "1e-320", "1e308", "nan", "inf", "1000000", str(2**62), "9" * 30, "9" * 5000),
        *("true", "", '""', "text", "auto", "2024-01-01", "12:00:00", "~nobody/x", "a\nb = 2", "'", "\udcff"),
        *("[]", "[1, 2]", "[4, 12, 4]", "[a, b]", "[[]]", "[" * 999, "{}", "{a = 1}", "{x = [1, 0]}", '"\\u0000"'),
        *("0x" + "f" * 4000, "{a = {b = nan}}", '{"" = ""}', "[production]", "[1e308, 1e308]"),
    ]
) | st.text(max_size=8)


def overrides(model, *more):
    keys = st.sampled_from([*model.dotted_names(), *more, "", ".", "seed.x", "a." * 99 + "a"])
    return st.lists(st.builds("{}={}".format, keys, VALUES), min_size=1, max_size=2)


def use(study, folder):
    """What loads must survive the copy that jobs and later commands read, and the commands that do no work."""
    (folder / "copy.toml").write_text(study.to_toml(folder), encoding="utf-8")
    assert tomllib.loads(Study.load(folder / "copy.toml").to_toml(folder)) == tomllib.loads(study.to_toml(folder))
    assert study.flow.transient_intervals >= 0
    assert status(study, "study.toml")
    assert plan(study, 2)[-1].stage == "report"


def scripts_of(cluster):
    study = Study(folder="/nowhere")
    return [script(job, study, cluster, study.folder) for job in plan(study, cluster.explain.tasks)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("settings")


@examples(400)
@given(st.sampled_from(STUDIES), overrides(Study, "own.mine.path", "own.mine.axes", "structures.thresholds.chong"))
def test_fuzz_set(folder, text, items):
    (path := folder / "study.toml").write_text(text)
    with ends_well(path, "--set", "is empty", "Choose from", "Did you mean", "cannot be read"):
        use(Study.load(path, items), folder)


@examples(150)
@given(st.sampled_from(STUDIES), st.integers(0, 2**32))
def test_fuzz_damaged_study_file(folder, text, seed):
    (path := folder / "study.toml").write_bytes(damaged(text.encode(), seed))
    with ends_well(path, "is empty", "Choose from", "Did you mean"):
        use(Study.load(path), folder)


@examples(100)
@given(st.sampled_from(CLUSTERS), st.integers(0, 2**32))
def test_fuzz_damaged_cluster_file(folder, kind, seed):
    (path := folder / "cluster.toml").write_bytes(damaged((TEMPLATES / f"{kind}.toml").read_bytes(), seed))
    with ends_well(path):
        assert all(text.encode() for text in scripts_of(Cluster.load(path)))


@examples(200)
@given(st.sampled_from(CLUSTERS), overrides(Cluster, "defaults.options.comment"))
def test_fuzz_cluster_values(kind, items):
    values = tomllib.loads((TEMPLATES / f"{kind}.toml").read_text())
    with ends_well("cluster.toml", "--set"):
        for item in items:
            assign(values, item, ())
        cluster = validate(Cluster, values, "cluster.toml")
        if not cluster.setup:  # Those are the user's own commands.
            subprocess.run(["bash", "-n"], input=scripts_of(cluster)[0].encode(), check=True)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("explain.keep=true", "explain.keep = True: this takes a number"),
        ("flow.box=[1e300, 1]", "less than or equal to 1000"),
        ("flow.interval=1e-6", "transient must be at most 10,000,000 times interval"),
        ("explain.captum.options={a = {b = nan}}", "options.a.b has nan, but must be a finite number"),
        ("flow.snapshots=2000000", "less than or equal to 1000000"),
        ("structures.min_size=1e200", "structures.min_size = 1e+200"),
        ("train.epochs=" + "9" * 30, "train.epochs is too large"),
        ('folder="a\\u0000"', "folder has"),
    ],
)
def test_absurd_setting_is_refused(tmp_path, setting, message):
    (tmp_path / "study.toml").touch()
    with pytest.raises(UserError) as refusal:
        Study.load(tmp_path / "study.toml", [setting])
    assert message in str(refusal.value)
