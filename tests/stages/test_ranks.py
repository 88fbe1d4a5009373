"""Every stage gives the same result on any number of ranks, and on the GPU."""

import pandas as pd
import pytest
from support import assert_same_arrays, environment, hpcxai, one_message, python

PLACES = [
    *(pytest.param(ranks, "cpu", marks=pytest.mark.mpi) for ranks in (2, 3)),
    *(pytest.param(ranks, "cuda", marks=pytest.mark.gpu) for ranks in (1, 2)),
]
LATER_STAGES = """
import sys, torch, hpcxai as hx
torch.backends.cudnn.allow_tf32 = False
for stage in (hx.explain, hx.find_structures):
    stage(sys.argv[1], f"device={sys.argv[2]}")
"""


@pytest.mark.parametrize(("ranks", "device"), PLACES)
def test_simulation_also_when_it_resumes_on_other_ranks(finished_channel, tmp_path, ranks, device):
    settings = [f"folder={tmp_path}", f"device={device}"]
    hpcxai("simulate", finished_channel, set=[*settings, "flow.snapshots=9"], ranks=ranks)
    hpcxai("simulate", finished_channel, set=settings, ranks=5 - ranks)
    assert_same_arrays(finished_channel.with_suffix("") / "flow", tmp_path / "flow", 1e-6)


@pytest.mark.mpi
def test_more_ranks_than_pairs_of_planes(finished_channel, tmp_path):
    settings = ["flow.points=[8,12,8]", "flow.snapshots=2", "flow.transient=0", "flow.forcing=flow_rate"]
    settings += ["train.targets=[]"]
    refusal = hpcxai("run", finished_channel, set=[*settings, f"folder={tmp_path / '7'}"], ranks=7, check=False)
    assert "at most 6 ranks, one for each pair of planes, not on 7. Run `hpcxai simulate` on 6" in one_message(refusal)
    assert not list(tmp_path.iterdir())
    for ranks in (1, 6):
        hpcxai("simulate", finished_channel, set=[*settings, f"folder={tmp_path / str(ranks)}"], ranks=ranks)
    assert_same_arrays(tmp_path / "1" / "flow", tmp_path / "6" / "flow", 1e-6)


@pytest.mark.parametrize("flow", ["channel", "jet"])
@pytest.mark.parametrize(("ranks", "device"), PLACES)
def test_later_stages_from_the_same_snapshots_and_models(request, copy_of, flow, ranks, device):
    original = request.getfixturevalue(f"finished_{flow}")
    study = copy_of(original, "budget", "explanations", "structures")
    python("-c", LATER_STAGES, study, device, ranks=ranks)
    before, after = original.with_suffix(""), study.with_suffix("")
    assert_same_arrays(before / "budget", after / "budget", 1e-9 if device == "cpu" else 2e-2)
    assert_same_arrays(before / "explanations", after / "explanations", 2e-3)
    for table in before.glob("structures/*/table.csv"):
        pd.testing.assert_frame_equal(pd.read_csv(after / table.relative_to(before)), pd.read_csv(table), rtol=2e-3)
    assert_same_arrays(before / "structures", after / "structures", 2e-3)


@pytest.mark.parametrize(("ranks", "device"), [PLACES[0], PLACES[2]])
def test_trust_tests_from_the_same_structures(finished_channel, copy_of, ranks, device):
    study = copy_of(finished_channel, "trust")
    hpcxai("trust", study, set=[f"device={device}"], ranks=ranks)
    assert_same_arrays(*(path.with_suffix("") / "trust" for path in (finished_channel, study)), 2e-2)


@pytest.mark.mpi
def test_whole_jet_study_on_two_ranks(finished_jet, tmp_path):
    hpcxai("run", finished_jet, set=[f"folder={tmp_path}"], ranks=2)
    assert_same_arrays(finished_jet.with_suffix("") / "flow", tmp_path / "flow", 0)
    assert_same_arrays(finished_jet.with_suffix("") / "models", tmp_path / "models", 2e-2)
    assert (tmp_path / "report" / "index.html").exists()


FAIL_ON_ONE_RANK = """
import os, sys, hpcxai.cli, hpcxai.dns.solver
if os.environ.get("PMI_RANK", os.environ.get("OMPI_COMM_WORLD_RANK")) == "1":
    hpcxai.dns.solver.Solver.wall_normal_rms = lambda self: 1 / 0
hpcxai.cli.main()
"""


@pytest.mark.mpi
def test_error_on_one_rank_ends_all(finished_channel, tmp_path):
    done = python(
        "-c",
        FAIL_ON_ONE_RANK,
        "simulate",
        finished_channel,
        f"--set=folder={tmp_path}",
        ranks=3,
        check=False,
        timeout=60,
    )
    assert done.returncode != 0
    assert done.stderr.count("ZeroDivisionError") == 1


@pytest.mark.mpi
def test_error_on_all_ranks_is_told_once(finished_channel):
    assert "Did you mean flow.re_tau?" in one_message(
        hpcxai("run", finished_channel, set=["flow.retau=1"], ranks=3, check=False)
    )


@pytest.mark.mpi
def test_launch_that_gives_worlds_of_one_is_refused(finished_channel):
    done = hpcxai("status", finished_channel, check=False, env=environment() | {"SLURM_STEP_NUM_TASKS": "4"})
    assert "--mpi=pmi2" in one_message(done)
