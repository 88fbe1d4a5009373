"""SIGTERM saves and exits, and the resumed run is an uninterrupted one."""

import itertools
import signal

import pytest
from cluster.chain import assert_same_results, invoke
from support import one_message, python

from hpcxai.dns.solver import Solver
from hpcxai.learn.predictor import load_tensors
from hpcxai.learn.trainer import Stepper
from hpcxai.stages import methods
from hpcxai.store.reader import read_arrays

STOPPED = "Stopped by a signal, with the work so far saved. The same command resumes.\n"


def terminate_in(monkeypatch, owner, name, calls):
    """Raise SIGTERM inside these calls of a function, counted from 1."""
    function, count = getattr(owner, name), itertools.count(1)

    def signalling(*arguments):
        if next(count) in calls:
            signal.raise_signal(signal.SIGTERM)
        return function(*arguments)

    monkeypatch.setattr(owner, name, signalling)


def test_sigterm_in_every_long_stage(study, uninterrupted, monkeypatch):
    folder = study.with_suffix("")
    terminate_in(monkeypatch, Solver, "advance_to", {2, 6})
    terminate_in(monkeypatch, Stepper, "step", {2, 4, 5})  # An epoch has four steps.
    terminate_in(monkeypatch, methods, "estimate", {1, 5, 6})

    def stop():
        assert invoke("run", study, status=75).endswith(STOPPED)

    for interval in (1, 5):  # The first is in the transient.
        stop()
        assert read_arrays(folder / "flow/checkpoint.h5")[1]["intervals"] == interval
    for step in (2, 4, 5):
        stop()
        assert load_tensors(folder / "models/production/checkpoint.pt")["step"] == step
    for maps in (1, 5, 6):
        stop()
        assert len(list(folder.glob("explanations/**/0*.h5"))) == maps
    assert not list(folder.glob("structures/*/table.csv"))
    invoke("structures", study)
    assert_same_results(uninterrupted.with_suffix(""), folder, "flow", "budget", "models", "explanations", "structures")
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


SIGNAL_DURING_IMPORTS = """
import os, signal, sys
sys.addaudithook(lambda kind, names: kind == "import" and names[0] == "typer" and os.kill(os.getpid(), signal.SIGTERM))
from hpcxai.__main__ import main
main()
"""


def test_sigterm_during_the_imports_stops_a_run_and_ends_other_commands(study):
    done = python("-c", SIGNAL_DURING_IMPORTS, "run", study, check=False)
    assert (done.returncode, one_message(done)) == (75, STOPPED)
    assert not (study.with_suffix("") / "flow").exists()
    assert python("-c", SIGNAL_DURING_IMPORTS, "check", study, check=False).returncode == -signal.SIGTERM


STOP_ONE_RANK = """
import signal, sys, hpcxai as hx
from hpcxai.learn.trainer import Stepper
from hpcxai.parallel import stopping
settings, step = ["train.batch=3", "train.width=4"], Stepper.step
hx.train(sys.argv[1], *settings, f"folder={sys.argv[2]}")
if hx.World.start("cpu").rank == 1:
    Stepper.step = lambda *arguments: signal.raise_signal(signal.SIGUSR2) or step(*arguments)
for _ in range(3):
    try:
        with stopping.listening():
            hx.train(sys.argv[1], *settings)
        sys.exit("it did not stop")
    except stopping.Stopped:
        pass
Stepper.step = step
hx.train(sys.argv[1], *settings)
"""


@pytest.mark.mpi
def test_three_ranks_stop_together_and_resume_bit_for_bit(uninterrupted, copy_of, tmp_path):
    without = ("models", "explanations", "structures")
    whole = copy_of(uninterrupted, *without).with_suffix("")
    whole = whole.parent.rename(tmp_path / "whole") / whole.name
    study = copy_of(uninterrupted, *without)
    python("-c", STOP_ONE_RANK, study, whole, ranks=3)
    assert_same_results(whole, study.with_suffix(""), "models")
