"""Kills, full disks, damage and mistakes: one clear message, and nothing lost."""

import os
import resource
from pathlib import Path

import pytest
import support
from support import assert_same_arrays, contents, environment, hpcxai, one_message, python, write_jet

import hpcxai as hx
from hpcxai.learn.predictor import load_tensors
from hpcxai.parallel.world import World
from hpcxai.stages.session import session

KILLS = 100 if os.environ.get("HPCXAI_LONG_TESTS") else 14


@pytest.mark.parametrize("flow", ["channel", "jet"])
def test_killed_at_random_moments_it_ends_as_an_uninterrupted_run(request, copy_of, flow):
    original = request.getfixturevalue(f"finished_{flow}")
    study, on_jet = copy_of(original, "."), KILLS // 4
    kills, stages = {
        "channel": (KILLS - on_jet, "simulate budget train explain structures trust report"),
        "jet": (on_jet, "import train explain"),
    }[flow]
    script, one_thread = Path(support.__file__).with_name("kill_series.py"), environment() | {"OMP_NUM_THREADS": "1"}
    output = python(script, study, kills, *stages.split(), env=one_thread, timeout=3600).stdout
    assert sum(int(line.split()[2]) for line in output.splitlines() if line.startswith("KILLED")) == kills
    assert_same_arrays(original.with_suffix("") / "flow", study.with_suffix("") / "flow", 1e-6)


KILL_ONE_RANK = """
import os, hpcxai.cli, hpcxai.learn.trainer as trainer
step = trainer.Stepper.step
def dying(self, *arguments):
    self.steps = getattr(self, "steps", 0) + 1
    if self.steps == 6 and trainer.torch.distributed.get_rank() == 1:
        os.kill(os.getpid(), 9)
    return step(self, *arguments)
trainer.Stepper.step = dying
hpcxai.cli.main()
"""


@pytest.mark.mpi
def test_killed_rank_ends_the_job_and_fewer_ranks_resume_it(finished_channel, copy_of):
    study, one = copy_of(finished_channel, "models", "explanations", "structures"), "train.targets=[production]"
    done = python("-c", KILL_ONE_RANK, "train", study, f"--set={one}", ranks=2, check=False, timeout=120)
    checkpoint = study.with_suffix("") / "models/production/checkpoint.pt"
    assert done.returncode != 0
    assert len(load_tensors(checkpoint)["history"]) == 1

    whole = checkpoint.read_bytes()
    checkpoint.write_bytes(whole[:-100])
    with pytest.raises(hx.UserError, match=r"checkpoint\.pt: is missing or damaged"):
        hx.train(study, one)
    checkpoint.write_bytes(whole)
    hx.train(study, one)
    assert_same_arrays(finished_channel.with_suffix("") / "models/production", checkpoint.parent, 2e-2)


SLOW_RANK = """
import sys, time, pathlib, hpcxai as hx
from hpcxai.parallel.work import as_free
world, folder = hx.World.start("cpu"), pathlib.Path(sys.argv[1])
for item in as_free(range(12), world, folder):
    # The first rank is held in its item until the others have done all the rest.
    while world.is_root and len(list(folder.glob("done*"))) < 11:
        time.sleep(0.01)
    (folder / f"done {item} {world.rank}").touch()
"""


@pytest.mark.mpi
def test_slow_rank_holds_up_only_its_own_item(tmp_path):
    python("-c", SLOW_RANK, tmp_path, ranks=3, timeout=60)
    done = sorted(tuple(map(int, path.name.split()[1:])) for path in tmp_path.iterdir())
    assert [item for item, _ in done] == list(range(12))
    assert [rank for _, rank in done].count(0) <= 1


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.mpi)])
def test_full_disk(finished_channel, copy_of, ranks):
    study = copy_of(finished_channel)
    before = contents(study.with_suffix(""), "*.h5")
    # Below a snapshot's size. It is set inside the run, since MPI's own start-up needs larger files.
    script = (
        "import resource, hpcxai as hx, hpcxai.cli; hx.World.start('cpu');"
        f"resource.setrlimit({resource.RLIMIT_FSIZE}, (100_000, 100_000)); hpcxai.cli.main()"
    )
    done = python("-c", script, "simulate", study, "--set=flow.snapshots=18", ranks=ranks, check=False)
    assert "000016.h5: cannot be written: the disk is full" in one_message(done)
    assert contents(study.with_suffix(""), "*.h5") == before
    assert not list(study.parent.rglob("*.partial"))
    assert len(hx.simulate(study, "flow.snapshots=18")) == 18


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("flow.snapshot=3", "flow.snapshot is not a setting. Did you mean flow.snapshots?"),
        ("epochs=3", "Did you mean train.epochs?"),
        ("flow.points=[32,5,32]", "ny must be from 12"),
        ("flow.points=[32,33]", "flow.points has too few entries"),
        ("train.targets=[productoin]", "Did you mean production?"),
        ("flow.re_tau=180", "made with flow.re_tau = 125.0, but the study now says 180.0"),
        ("seed=1", "made with seed = 0"),
        ("train.width=6", "made with train.width = 4"),
        ("explain.gradient_shap.samples=9", "made with explain.gradient_shap.samples = 8"),
        ("structures.threshold=2", "made with structures.threshold = unset"),
        ("flow.snapshots=12", "set flow.snapshots to 16 or more"),
        ("explain.grad_cam.layer=botleneck", "Did you mean bottleneck?"),
        ("device=tpu", "device = 'tpu'"),
    ],
)
def test_wrong_or_changed_setting_changes_nothing(finished_channel, setting, message):
    before = contents(finished_channel.parent)
    with pytest.raises(hx.UserError) as refusal:
        hx.run(finished_channel, setting)
    assert message in str(refusal.value)
    assert contents(finished_channel.parent) == before


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["flow.points=[8192,2049,8192]"], "GiB on each rank"),
        (["flow.snapshots=5"], "Raise flow.snapshots"),
        (["flow.cfl=50", "flow.interval=200"], "blew up at t"),
        (["flow.re_tau=10", "flow.transient=500"], "relaminarised at t"),
        (["flow.start_from=nowhere.h5"], "nowhere.h5: is missing"),
    ],
)
def test_flow_that_cannot_be_simulated(finished_channel, tmp_path, settings, message):
    assert message in one_message(hpcxai("run", finished_channel, set=[f"folder={tmp_path}", *settings], check=False))
    assert not list(tmp_path.glob("flow/snapshots/*"))


def test_second_run_in_a_folder_is_refused(finished_channel):
    with session(hx.Study.load(finished_channel), World()):
        assert "another hpcxai run is using" in one_message(hpcxai("run", finished_channel, check=False))


def test_damaged_snapshot_is_named_and_deleting_it_is_a_way_out(finished_channel, copy_of):
    study = copy_of(finished_channel, "budget", "models", "explanations", "structures")
    path = study.with_suffix("") / "flow/snapshots/000003.h5"
    path.write_bytes(path.read_bytes()[:-100])
    assert f"{path}: is damaged" in one_message(hpcxai("run", study, check=False))
    path.unlink()
    hx.train(study, "train.targets=[production]")
    assert hx.Study.load(study).split_record.read()["result"]["training"][:3] == [0, 1, 4]


def test_damaged_checkpoint_is_named_and_deleting_it_goes_on_from_the_last_snapshot(
    finished_channel, copy_of, tmp_path
):
    study = copy_of(finished_channel)
    path = study.with_suffix("") / "flow/checkpoint.h5"
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(hx.UserError, match=r"checkpoint\.h5: is damaged"):
        hx.simulate(study, "flow.snapshots=17")
    path.unlink()
    resumed, whole = (
        hx.simulate(study, "flow.snapshots=17"),
        hx.simulate(study, "flow.snapshots=17", f"folder={tmp_path / 'whole'}"),
    )
    assert abs(resumed.read(16) - whole.read(16)).max() < 0.01
    assert resumed.times[-1] == whole.times[-1]


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.mpi)])
def test_truncated_frame_leaves_no_partial_series(finished_jet, copy_of, ranks):
    study = copy_of(finished_jet, ".")
    path = study.with_name("frames") / "frame50.csv"
    path.write_bytes(path.read_bytes()[:3000])
    assert "frame50.csv" in one_message(hpcxai("import", study, ranks=ranks, check=False))
    assert not list(study.parent.rglob("*.h5"))


def test_deleted_last_snapshots_are_made_again(finished_channel, copy_of):
    study = copy_of(finished_channel, "flow/snapshots")
    original = hx.open_series(finished_channel.with_suffix(""))
    assert contents(hx.simulate(study).folder) == contents(original.folder)
    hx.open_series(study.with_suffix("")).path(15).unlink()
    assert abs(hx.simulate(study).read(15) - original.read(15)).max() < 0.01


def test_results_of_a_deleted_flow_are_not_reused(finished_channel, copy_of):
    with pytest.raises(hx.UserError, match=r"flow that is no longer there.* anew: budget, models, explanations/"):
        hx.run(copy_of(finished_channel, "flow"))


def test_other_source_files_are_noticed(finished_jet, copy_of):
    study = copy_of(finished_jet)
    write_jet(study.with_name("frames"), [7], time_resolved=False)
    with pytest.raises(hx.UserError, match="imported from other files"):
        hx.run(study)


def test_frames_too_far_apart_are_diagnosed_before_training(finished_jet, copy_of):
    study = copy_of(finished_jet, ".")
    write_jet(study.with_name("frames"), range(80), time_resolved=False)
    with pytest.raises(hx.UserError, match="too far apart to predict"):
        hx.run(study)
    assert not (study.with_suffix("") / "models").exists()
