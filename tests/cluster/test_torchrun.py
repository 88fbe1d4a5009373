"""torchrun, where no MPI library loads."""

import pytest
from cluster.rig import NO_MPI, WHEEL, free_ports, run
from support import assert_same_arrays

pytestmark = pytest.mark.cluster

COLLECTIVES = """
import numpy as np, hpcxai as hx
from hpcxai.stages.machine import describe_machine
world = hx.World.start("cpu")
assert world.gather("x" * 100 * world.rank) == ["", "x" * 100, "x" * 200]
assert world.on_root(lambda: {"rank": world.rank}) == {"rank": 0}
assert world.sum(np.arange(6).reshape(2, 3).T).tolist() == [[0, 9], [3, 12], [6, 15]]
assert world.sum(np.array(0.5)) == 1.5
for _ in range(2):
    assert world.split(world.rank % 2).gather(world.rank) == [[0, 2], [1]][world.rank % 2]
print(*describe_machine(hx.Study.load(sys.argv[1]), world))
"""
LATER_STAGES = """
import hpcxai as hx
hx.train(sys.argv[1], f"folder={sys.argv[2]}")
hx.explain(sys.argv[1])
hx.find_structures(sys.argv[1])
"""
FAIL_ON_ONE_RANK = """
import os, hpcxai.cli, hpcxai.stages.budget
if os.environ["RANK"] == "1":
    hpcxai.stages.budget.run = lambda *_: 1 / 0
hpcxai.cli.main()
"""


def torchrun(*arguments, ranks=2, **options):
    place = ["--master-addr=127.0.0.1", f"--master-port={free_ports(1)[0]}", f"--nproc-per-node={ranks}"]
    return run(WHEEL / "torchrun", *place, *arguments, env=NO_MPI, **options)


def script(code):
    return ["--no-python", WHEEL / "python", "-c", "import sys" + code]


def test_collectives_and_machine_tests(finished_channel, copy_of):
    done = torchrun(*script(COLLECTIVES), copy_of(finished_channel), ranks=3)
    assert done.stdout.count("3 ranks on 1 host, joined by torchrun") == 3


def test_training_and_explaining_equal_a_serial_run(finished_channel, copy_of, tmp_path):
    serial = finished_channel.with_suffix("")
    # Explanations are compared from the serial run's models, so that the rounding of training stays out of them.
    untrained = copy_of(finished_channel, "models", "explanations", "structures").with_suffix("")
    untrained = untrained.parent.rename(tmp_path / "untrained") / untrained.name
    study = copy_of(finished_channel, "budget", "explanations", "structures")
    assert "2 x cpu" in torchrun(*script(LATER_STAGES), study, untrained).stdout
    assert_same_arrays(serial / "models", untrained / "models", 2e-2)
    for part, tolerance in {"budget": 1e-9, "explanations": 2e-3, "structures": 2e-3}.items():
        assert_same_arrays(serial / part, study.with_suffix("") / part, tolerance)


def test_error_on_one_rank_ends_all(finished_channel, copy_of):
    done = torchrun(*script(FAIL_ON_ONE_RANK), "budget", copy_of(finished_channel, "budget"), check=False, timeout=90)
    assert done.returncode != 0
    assert done.stderr.count("ZeroDivisionError") == 1
    assert "Connection" not in done.stderr


def test_dns_is_refused_once(finished_channel, tmp_path):
    done = torchrun("-m", "hpcxai", "simulate", finished_channel, f"--set=folder={tmp_path}", check=False)
    assert done.returncode != 0
    assert done.stderr.count("under mpiexec or srun") == 1
    assert not (tmp_path / "flow").exists()
