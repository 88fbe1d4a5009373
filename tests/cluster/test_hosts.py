"""MPI and DDP across a network."""

import json
import shlex

import pytest
from cluster.hosts import ADDRESSES, INTERFACE
from cluster.rig import MPICH, OPEN_MPI, run
from support import assert_same_arrays

pytestmark = pytest.mark.cluster

HOSTS = ",".join(ADDRESSES)
# The hosts have one kernel, so shared memory would work between them too.
TCP_ONLY = {"UCX_TLS": "self,tcp", "UCX_NET_DEVICES": INTERFACE, "OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,tcp"}
TEST_AND_TRAIN = """
import sys, hpcxai as hx
from hpcxai.stages.machine import describe_machine
print(*describe_machine(hx.Study.load(sys.argv[1]), hx.World.start("cpu")))
hx.train(sys.argv[1])
"""


def across(hosts, installation, *arguments):
    """Run Python with a rank on each host. Return its output, and the bytes from the host that sent fewer."""
    launch = {
        MPICH: ["-launcher", "ssh", "-launcher-exec", hosts.shell, "-hosts", HOSTS],
        OPEN_MPI: ["--prtemca", "plm_ssh_agent", hosts.shell, "--bind-to", "none", "--host", HOSTS],
    }[installation]
    command = [installation / "mpiexec", *launch, "-n", 2, installation / "python", *arguments]
    before = hosts.bytes_sent()
    done = run(hosts.shell, "alpha", "exec " + shlex.join(map(str, command)), env=TCP_ONLY)
    return done.stdout, min(after - earlier for earlier, after in zip(before, hosts.bytes_sent(), strict=True))


@pytest.mark.parametrize("installation", [MPICH, OPEN_MPI], ids=["mpich", "openmpi"])
def test_dns_and_parallel_write(hosts, finished_channel, tmp_path, installation):
    _, sent = across(hosts, installation, "-m", "hpcxai", "simulate", finished_channel, f"--set=folder={tmp_path}")
    assert_same_arrays(finished_channel.with_suffix("") / "flow", tmp_path / "flow", 1e-6)
    assert sent > 10e6  # Starting the ranks takes some kilobytes.


def test_machine_tests_and_training(hosts, finished_channel, copy_of):
    study = copy_of(finished_channel, "models", "explanations", "structures", "report")
    output, sent = across(hosts, MPICH, "-c", TEST_AND_TRAIN, study)
    assert "2 ranks on 2 hosts, MPICH" in output
    assert "ranks write through the mpio driver" in output
    models = study.with_suffix("") / "models"
    assert_same_arrays(finished_channel.with_suffix("") / "models", models, 2e-2)
    results = [json.loads(path.read_text())["result"] for path in models.glob("*/record.json")]
    # In every step, of two pairs, each host sends at least one float32 for each parameter.
    assert sent > sum(4 * r["parameters"] * r["epochs"] * r["pairs"]["training"] // 2 for r in results) > 0
