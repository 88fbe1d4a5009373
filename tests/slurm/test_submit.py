"""`submit` without Slurm: the plan, the scripts, the cluster file, and the local scheduler."""

import re
import subprocess
import sys

import pytest
from cluster.chain import HOSTILE, STUDY, assert_same_results, invoke, pausing, write
from cluster.rig import started, wait_until
from support import environment, python

import hpcxai as hx
from hpcxai.cli import CLUSTERS, TEMPLATES
from hpcxai.slurm.plan import plan
from hpcxai.slurm.scripts import script
from hpcxai.slurm.settings import Cluster
from hpcxai.stages.slabs import refuse_spare_ranks
from hpcxai.store.reader import read_arrays

TWO_TARGETS = "train.targets=[production,dissipation]"


def chain(path, *overrides):
    return {job.name: (job.tasks, *job.after) for job in plan(hx.Study.load(path, overrides), 3)}


def test_plan_has_targets_side_by_side_and_skips_what_is_done(study, uninterrupted):
    assert chain(study, TWO_TARGETS) == {
        "simulate": (1,),
        "budget": (1, "simulate"),
        "train-production": (1, "budget"),
        "explain-production": (3, "train-production"),
        "stream-production": (2, "explain-production"),
        "train-dissipation": (1, "budget"),
        "explain-dissipation": (3, "train-dissipation"),
        "stream-dissipation": (2, "explain-dissipation"),
        "structures": (1, "stream-production", "stream-dissipation"),
        "trust": (1, "structures"),
        "report": (1, "trust"),
    }
    assert chain(uninterrupted) == {"trust": (1,), "report": (1, "trust")}
    longer = chain(uninterrupted, "flow.snapshots=30", "explain.snapshots=7")
    assert list(longer) == ["simulate", "budget", "stream-production", "structures", "trust", "report"]


def test_dry_run_changes_nothing_and_loads_neither_torch_nor_mpi(study, tmp_path):
    cluster = TEMPLATES / "gpu-cluster.toml"
    done = python("-X", "importtime", "-m", "hpcxai", "submit", study, "--cluster", cluster, "--dry-run")
    assert not re.search(r"\| +(torch|mpi4py)\b", done.stderr)
    assert list(tmp_path.iterdir()) == [study]
    scripts = dict(re.findall(r"^#### ([\w-]+)\.sh(.*?)(?=^####|\Z)", done.stdout, re.MULTILINE | re.DOTALL))
    for line in ("--array=0-3%4", "--gpus-per-node=1", "--time=720", "--signal=USR2@300", "--requeue"):
        assert f"#SBATCH {line}\n" in scripts["explain-production"]
    assert "--gpus-per-node=4" in scripts["simulate"]
    assert "--gpus" not in scripts["report"]


@pytest.mark.parametrize("scheduler", ["slurm", "local"])
def test_names_stay_text(tmp_path, scheduler):
    study = hx.Study.load(write(tmp_path / HOSTILE / "study.toml", STUDY))
    study.folder.mkdir()
    # In place of the job's last command, print its arguments.
    cluster = Cluster(scheduler=scheduler, setup=("exec() { printf '%s\\0' \"$@\"; }",))
    text = script(plan(study, 1)[0], study, cluster, study.folder)
    subprocess.run(["bash", "-c", text], cwd=tmp_path, check=True)
    words = (study.folder / "simulate.0.log").read_text().split("\0")
    assert words[-4:-1] == [str(study.folder / "study.toml"), "simulate", f"--note={study.folder}/simulate.0.stopped"]
    assert not list(tmp_path.rglob("ran"))
    assert "--hold" not in text.partition("\nset -e\n")[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[train]\nminute = 60", "train.minute is not a setting. Did you mean train.minutes?"),
        ("[simulation]", "Did you mean simulate?"),
        ("[train]\ntasks = 2", "Did you mean explain.tasks?"),
        ("[defaults]\nnodes = 0", "defaults.nodes = 0"),
        ('[defaults]\naccount = "a\\ntouch ran"', "defaults.account = "),
        ('[report]\noptions = {output = "x"}', "hpcxai sets --output itself"),
        ("[trust]\nminutes = 5", "trust has minutes = 5, which leaves no time"),
        ('scheduler = "local"\n[train]\ngpus_per_node = 1', "local.gpus = []"),
        ("[simulate]\nnodes = 7\nranks_per_node = 2", "at most 13 ranks, one for each pair of planes, not on 14"),
        ("nodes 2", "is not valid TOML"),
        (None, "`hpcxai init` writes a cluster file"),
    ],
)
def test_wrong_cluster_file(study, tmp_path, text, message):
    cluster = write(tmp_path / "cluster.toml", text) if text else tmp_path / "cluster.toml"
    [line] = invoke("submit", study, "--cluster", cluster, status=1).splitlines()
    assert message in line
    assert str(cluster) in line
    assert not study.with_suffix("").exists()


def test_ranks_are_refused_only_while_the_dns_is_to_do(uninterrupted):
    refuse_spare_ranks(hx.Study.load(uninterrupted), 14)
    with pytest.raises(hx.UserError, match="at most 13 ranks"):
        refuse_spare_ranks(hx.Study.load(uninterrupted, ["flow.snapshots=21"]), 14)


@pytest.mark.parametrize("kind", CLUSTERS)
def test_profiles_suit_the_papers_study(tmp_path, kind):
    assert "hpcxai submit" in invoke("init", kind, tmp_path / "cluster.toml")
    study = [TEMPLATES / "channel.toml", f"--set=folder={tmp_path / 'run'}"]
    assert "#### report.sh" in invoke("submit", *study, "--cluster", tmp_path / "cluster.toml", "--dry-run")


OWN_COMMAND = """
import hpcxai as hx
from hpcxai.cli import main
hx.register_quantity(hx.Quantity("energy", lambda flow: (flow.velocity**2).sum(axis=0), "k"))
main()
"""


@pytest.mark.slow
def test_jobs_know_a_quantity_that_the_submitting_script_registers(uninterrupted, copy_of, tmp_path):
    study = copy_of(uninterrupted, "structures")
    submit = ["submit", study, "--cluster", write(tmp_path / "cluster.toml", 'scheduler = "local"')]
    submit += ["--set=train.targets=[]", "--set=structures.classical=[energy]"]
    refused = python("-c", OWN_COMMAND, *submit, check=False)
    assert refused.returncode == 1
    assert "would not know the quantity energy" in refused.stderr
    python(write(tmp_path / "my script.py", OWN_COMMAND), *submit)
    assert "energy" in (study.with_suffix("") / "report/index.html").read_text()


LOCAL = """
scheduler = "local"
setup = ['echo "sees $CUDA_VISIBLE_DEVICES"']
local = {gpus = [3, 5], cores = 8}
train.gpus_per_node = 1
explain = {tasks = 2, gpus_per_node = 1}
"""


@pytest.mark.slow
def test_local_chain_gives_jobs_their_gpus_and_equals_a_run(uninterrupted, copy_of, tmp_path):
    study = copy_of(uninterrupted, "models", "explanations", "structures")
    folder, cluster = study.with_suffix(""), write(tmp_path / "cluster.toml", LOCAL)
    settings = [TWO_TARGETS, "explain.snapshots=1", "explain.tag=one", "trust.snapshots=0"]
    submit = ["submit", study, "--cluster", cluster, *(f"--set={each}" for each in settings)]
    assert invoke(*submit).startswith("train-production.0: started on GPU 3\ntrain-dissipation.0: started on GPU 5\n")
    for job, gpus in {"train-production": "3", "train-dissipation": "5", "report": ""}.items():
        assert (folder / f"logs/jobs/1/{job}.0.log").read_text().startswith(f"sees {gpus}\n")
    assert_same_results(uninterrupted.with_suffix(""), folder, "models/production")
    assert (folder / "report/index.html").exists()
    assert "Nothing is left to do" in invoke(*submit)


def test_local_failure_ends_the_chain_and_shows_in_status(study, tmp_path):
    cluster = write(tmp_path / "cluster.toml", 'scheduler = "local"\nsetup = ["no-such-module load"]')
    assert "a job failed" in invoke("submit", study, "--cluster", cluster, status=1)
    status = invoke("status", study)
    assert re.search(
        r"simulate +local +failed\n.*no-such-module: command not found\n +budget +local +cancelled", status
    )
    assert status.endswith(f"Next: hpcxai submit {study} --cluster {cluster}\n")


@pytest.mark.mpi
def test_local_jobs_are_submitted_once_and_save_when_cancelled(study, tmp_path):
    cluster = write(tmp_path / "cluster.toml", 'scheduler = "local"\nsimulate.ranks_per_node = 2')
    submit, env = ["submit", study, "--cluster", cluster], environment() | pausing(tmp_path / "pauses", "simulate")
    with started([sys.executable, "-m", "hpcxai", *submit], env=env) as runner:
        wait_until((tmp_path / "pauses/simulate.reached").exists, 120, lambda: invoke("status", study))
        assert "already submitted" in invoke(*submit, status=1)
        assert re.search(r"simulate +local +running\n.*2 x cpu.*\n +budget +local +pending", invoke("status", study))
        assert "Cancelled simulate, budget" in invoke("cancel", study)
        assert runner.wait(60) == 75
    assert read_arrays(study.with_suffix("") / "flow/checkpoint.h5")[1]["intervals"] == 1
    assert re.search(r"simulate +local +stopped", invoke("status", study))
    assert "no queued or running job" in invoke("cancel", study)
