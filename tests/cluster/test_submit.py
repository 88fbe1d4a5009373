"""`submit`, `status` and `cancel` under a real Slurm."""

import re
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from cluster.chain import HOSTILE, STUDY, assert_same_results, invoke, pausing, write
from cluster.rig import wait_until
from support import environment, hpcxai, python

from hpcxai.slurm.submission import Submission
from hpcxai.store.reader import read_arrays

pytestmark = [pytest.mark.cluster, pytest.mark.slurm]

CLUSTER = """
simulate.nodes = 2
train.ranks_per_node = 2
explain.tasks = 2
"""
ON_TWO_RANKS = "import sys, hpcxai as hx; hx.simulate(sys.argv[1]); hx.train(sys.argv[1])"
THE_REST = """
import sys, hpcxai as hx
from hpcxai.stages.pipeline import run_stages
run_stages(hx.Study.load(sys.argv[1]), ["budget", "explain", "structures", "trust"])
"""


def run_uninterrupted(study):
    """On the same ranks and threads as the jobs."""
    for code, ranks in ((ON_TWO_RANKS, 2), (THE_REST, 1)):
        python("-c", code, study, ranks=ranks, env=environment() | {"OMP_NUM_THREADS": "1"})
    return study.with_suffix("")


def paused_job(slurm, pauses, moment, study):
    """Wait for a job to pause there, or for the queue to empty."""
    reached = pauses / f"{moment}.reached"
    wait_until(lambda: reached.exists() or not slurm.run("squeue", "-h").stdout, 300, slurm.logs)
    assert reached.exists(), invoke("status", study, env=slurm.env)
    return reached.read_text()


def test_chain_is_requeued_in_every_long_stage_and_equals_an_uninterrupted_run(slurm, tmp_path):
    study, cluster = write(tmp_path / HOSTILE / "study.toml", STUDY), write(tmp_path / "cluster.toml", CLUSTER)
    folder, pauses = study.with_suffix(""), tmp_path / "pauses"
    env = slurm.env | pausing(pauses, "simulate", "train", "explain")
    with ThreadPoolExecutor() as pool:
        both = pool.map(
            lambda _: hpcxai("submit", study, "--cluster", cluster, env=env, check=False, cwd=study.parent), range(2)
        )
        first, second = sorted(both, key=lambda done: done.returncode)
        assert (first.returncode, second.returncode) == (0, 1), first.stderr
        assert "already submitted" in second.stderr
        whole = pool.submit(run_uninterrupted, write(tmp_path / "whole.toml", STUDY))
        study.write_text(STUDY.replace("epochs = 2", "epochs = 3"))  # The jobs keep the settings that were submitted.
        # The time limit's warning, and the start of a pre-emption's grace time.
        for moment, signal in {"simulate": "USR2", "train": "TERM", "explain": "USR2"}.items():
            slurm.run("scancel", f"--signal={signal}", paused_job(slurm, pauses, moment, study))
        study.write_text(STUDY)
        submission = Submission.latest(folder)
        assert slurm.wait(submission.ids["report"], seconds=400) == "COMPLETED", invoke("status", study, env=slurm.env)
    logs = {path.name: path.read_text() for path in submission.place.glob("*.log")}
    stopped = sorted(name.split(".")[0] for name, text in logs.items() if "hpcxai job: start 2" in text)
    assert stopped == ["explain-production", "simulate", "train-production"]
    assert sum(text.count("Stopped by a signal") for text in logs.values()) == 3
    assert "2 x cpu" in logs["train-production.0.log"]
    assert_same_results(whole.result(), folder, "flow", "budget", "models", "explanations", "structures", "trust")
    assert "index.html" in invoke("status", study, env=slurm.env)
    assert not [*tmp_path.rglob("ran"), *tmp_path.rglob("*.pkl")]


def test_failed_job_ends_the_chain_and_status_has_its_cause(slurm, tmp_path):
    study = write(tmp_path / "study.toml", STUDY.replace("[flow]", '[flow]\nstart_from = "nowhere.h5"'))
    invoke("submit", study, "--cluster", write(tmp_path / "cluster.toml", CLUSTER), env=slurm.env)
    submission = Submission.latest(study.with_suffix(""))
    assert slurm.wait(submission.ids["report"]) == "CANCELLED"
    expected = r"simulate +\d+ +failed.*\n.*nowhere\.h5: is missing.*\n +budget +\d+ +cancelled"
    assert re.search(expected, invoke("status", study, env=slurm.env))
    submission.ids = dict.fromkeys(submission.ids, "99999")  # As when Slurm has forgotten the jobs.
    submission.save()
    assert re.search(expected, invoke("status", study, env=slurm.env))


def test_refused_job_takes_the_earlier_ones_out_of_the_queue(slurm, tmp_path):
    cluster = write(tmp_path / "cluster.toml", 'defaults.options.hold = true\ntrust.partition = "nowhere"')
    [line] = invoke(
        "submit", write(tmp_path / "study.toml", STUDY), "--cluster", cluster, status=1, env=slurm.env
    ).splitlines()
    assert re.search(r"trust was not queued: .*invalid partition.*Correct \[trust\]", line)
    assert len(Submission.latest(tmp_path / "study").ids) == 6
    assert not slurm.run("squeue", "-h").stdout


def test_cancelled_job_saves_and_is_not_requeued(slurm, tmp_path):
    study, pauses = write(tmp_path / "study.toml", STUDY), tmp_path / "pauses"
    submit = ["submit", study, "--cluster", write(tmp_path / "cluster.toml", "explain.tasks = 2")]
    invoke(*submit, env=slurm.env | pausing(pauses, "simulate"))
    job = paused_job(slurm, pauses, "simulate", study)
    assert "already submitted" in invoke(*submit, status=1, env=slurm.env)
    status = invoke("status", study, env=slurm.env)
    assert re.search(rf"simulate +{job} +running\n.*1 x cpu", status)
    assert re.search(r"explain-production +\d+ +2 pending", status)
    assert "Cancelled simulate, budget" in invoke("cancel", study, env=slurm.env)
    wait_until(lambda: not slurm.run("squeue", "-h").stdout, 60, slurm.logs)
    assert (slurm.show(job, "JobState"), slurm.show(job, "Restarts")) == ("CANCELLED", "0")
    assert read_arrays(tmp_path / "study/flow/checkpoint.h5")[1]["intervals"] == 1
    assert "Next: hpcxai submit" in invoke("status", study, env=slurm.env)


def supervised(slurm, folder, shell, *options, margin=0):
    """Queue a shell command as a job that may be requeued once without progress."""
    folder.mkdir()
    command = [sys.executable, "-m", "hpcxai.slurm.supervisor", folder / "job", folder, 1, margin, "sh", "-c", shell]
    wrap = "--wrap=exec " + shlex.join(map(str, command))
    return slurm.submit("--requeue", "--open-mode=append", "--output=log", *options, wrap, cwd=folder)


def test_requeues_without_a_safe_point_or_a_node_and_their_bound(slurm, tmp_path):
    first_run_hangs = '[ -n "$SLURM_RESTART_COUNT" ] || { touch begun; exec sleep 200; }'
    lost = supervised(slurm, tmp_path / "lost", first_run_hangs, "--nodelist=node2")
    on_node1 = "--nodelist=node1"
    late = supervised(slurm, tmp_path / "late", first_run_hangs, on_node1, "--time=2", margin=112)
    idle = supervised(slurm, tmp_path / "idle", "exit 75", on_node1)
    busy = supervised(
        slurm, tmp_path / "busy", '[ "$SLURM_RESTART_COUNT" = 2 ] || { sleep 0.1; touch 0.h5; exit 75; }', on_node1
    )
    wait_until((tmp_path / "lost/begun").exists, 60, slurm.logs)
    slurm.run("scontrol", "update", "NodeName=node2", "State=DOWN", "Reason=test")
    slurm.run("scontrol", "update", "NodeName=node2", "State=RESUME")
    ends = [(slurm.wait(job), slurm.show(job, "Restarts")) for job in (lost, late, idle, busy)]
    assert ends == [("COMPLETED", "1"), ("COMPLETED", "1"), ("FAILED", "2"), ("COMPLETED", "2")]
    assert "2 runs in a row stored nothing" in (tmp_path / "idle/log").read_text()
