"""Cores, GPUs and launches, in tests that need no cluster."""

import ast

import pytest
from support import environment, hpcxai, one_message, python

from hpcxai.parallel import binding
from hpcxai.parallel.binding import Place
from hpcxai.stages.machine import shared_gpus

CORES_OF_THREADS = """
import os, threading, hpcxai as hx
early = threading.Thread(target=threading.Event().wait, daemon=True)
early.start()
for _ in range(2):
    world = hx.World.start("cpu")
assert os.sched_getaffinity(early.native_id) == os.sched_getaffinity(0)
cores = world.gather(sorted(os.sched_getaffinity(0)))
world.on_root(lambda: print(cores))
"""


def places(*cores, host="a"):
    return [Place(host, frozenset(some), None) for some in cores]


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.mpi)])
def test_ranks_divide_all_cores_however_few_threads_they_run(ranks):
    unbound = environment() | {"OMP_NUM_THREADS": "1", "OMPI_MCA_hwloc_base_binding_policy": "none"}
    cores = ast.literal_eval(python("-c", CORES_OF_THREADS, ranks=ranks, env=unbound).stdout)
    usable = sorted(binding.usable_cores())
    assert sorted(core for part in cores for core in part) == (usable if len(usable) > 1 else usable * ranks)


def test_shares_follow_the_hardware_and_the_launcher(monkeypatch):
    monkeypatch.setattr(binding, "_position", lambda core: (core % 4, core))  # Core 4 is core 0's second thread.
    unbound = places(range(8), range(8)) + places(range(8), host="b")
    assert [binding.own_cores(unbound, rank) for rank in range(3)] == [{0, 1, 4, 5}, {2, 3, 6, 7}, set(range(8))]
    for kept in (places([0, 1], [2, 3]), places([0, 1], [0, 1], [0, 1])):
        assert [binding.own_cores(kept, rank) for rank in range(len(kept))] == [place.cores for place in kept]


def test_threads_stay_within_the_share_and_the_allocation(monkeypatch):
    for name in binding.THREAD_LIMITS:
        monkeypatch.delenv(name, raising=False)
    assert binding.thread_count(places(range(8), range(4, 12)), 0) == 4
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "3")
    assert binding.thread_count(places(range(8)), 0) == 3


@pytest.mark.parametrize(
    ("visible", "turns"),
    [([None] * 3, [0, 1, 2]), (["0", "1", "2"], [0, 0, 0]), (["0,1", "2,3", "0,1", "2,3"], [0, 0, 1, 1])],
)
def test_ranks_take_turns_at_the_gpus_they_see(visible, turns):
    ranks = [Place(host, frozenset(), gpus) for host in "ab" for gpus in visible]
    assert [binding.gpu_turn(ranks, rank) for rank in range(len(ranks))] == turns * 2


def test_ranks_that_share_a_gpu_are_named():
    assert shared_gpus(["x", "y", "x"]) == ["ranks 0, 2 share one GPU"]
    assert shared_gpus([None, None]) == []


def test_torchruns_that_do_not_join_each_other_are_refused(finished_channel):
    launch = {"SLURM_STEP_NUM_TASKS": "2", "TORCHELASTIC_RUN_ID": "x", "GROUP_WORLD_SIZE": "1", "WORLD_SIZE": "1"}
    assert "--nnodes=2" in one_message(hpcxai("status", finished_channel, check=False, env=environment() | launch))
