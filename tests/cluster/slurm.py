"""A real Slurm of two nodes on loopback, with its own key, socket, ports and state."""

import os
import re
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from cluster.rig import WHEEL, free_ports, run, started, wait_until
from support import environment

NODES = ("node1", "node2")
ENDED = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL")

CONFIGURATION = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmUser=root
AuthType=auth/munge
# A requeued job waits until its old credential has expired.
AuthInfo=socket={folder}/munge.socket,cred_expire=5
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmdLogFile={folder}/%n-steps.log
TmpFS={folder}/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
# The nodes have the CPUs named below, whatever the machine has.
SlurmdParameters=config_overrides
# A node that a test takes down stays down until the test resumes it.
ReturnToService=0
KillWait=5
MessageTimeout=30
# Without sacct, only the controller remembers a job that has ended.
MinJobAge=3600
MailProg=/bin/true
NodeName=node1 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]} CPUs=8 RealMemory=16000
NodeName=node2 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]} CPUs=8 RealMemory=16000
PartitionName=test Nodes=ALL Default=YES MaxTime=INFINITE State=UP
"""


@dataclass(frozen=True)
class Slurm:
    folder: Path

    @property
    def env(self):
        """The whole environment in which sbatch, srun, squeue, scontrol and scancel reach this Slurm."""
        return environment() | {
            "SLURM_CONF": str(self.folder / "slurm.conf"),
            "PATH": f"{WHEEL}{os.pathsep}{os.environ['PATH']}",
            # Open MPI talks TCP between nodes, and avoids loopback unless told.
            "OMPI_MCA_btl_tcp_if_include": "lo",
        }

    def run(self, *command, env=None, **options):
        return run(*command, env=self.env | (env or {}), **options)

    def submit(self, *arguments, **options):
        """Queue a job with sbatch, and return its number."""
        return self.run("sbatch", "--parsable", *arguments, **options).stdout.strip()

    def show(self, job, field):
        """One word of `scontrol show job`, such as JobState or Restarts."""
        return re.search(rf"\b{field}=(\S*)", self.run("scontrol", "show", "job", job).stdout)[1]

    def wait(self, job, states=ENDED, seconds=180):
        """Return a job's state once it is one of those."""
        return wait_until(lambda: (state := self.show(job, "JobState")) in states and state, seconds, self.logs)

    def cancel_all(self):
        self.run("scancel", "--partition=test")
        wait_until(lambda: not self.run("squeue", "--noheader").stdout, 60, self.logs)

    def logs(self):
        return "\n".join(f"{path.name}:\n{path.read_text()[-3000:]}" for path in sorted(self.folder.glob("*.log")))


@contextmanager
def running_slurm(folder):
    """`folder` needs a short path, for the sockets in it."""
    slurm = Slurm(folder)
    folder.chmod(0o755)  # munged insists that everyone can reach its socket.
    text = CONFIGURATION.format(folder=folder, host=socket.gethostname().split(".")[0], ports=free_ports(3))
    (folder / "slurm.conf").write_text(text)
    with ExitStack() as stack:

        def start(name, *command):
            log = stack.enter_context((folder / f"{name}.log").open("w"))
            stack.enter_context(started(command, env=slurm.env, stdout=log, stderr=subprocess.STDOUT, cwd=folder))

        run("/usr/sbin/mungekey", "--create", f"--keyfile={folder}/munge.key")
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        start("munged", "/usr/sbin/munged", "--foreground", f"--socket={folder}/munge.socket", *files)
        wait_until((folder / "munge.socket").exists, 30, slurm.logs)
        start("slurmctld", "/usr/sbin/slurmctld", "-D")
        for node in NODES:
            (folder / node).mkdir()
            start(node, "/usr/sbin/slurmd", "-D", "-N", node)
        wait_until(lambda: slurm.run("sinfo", "-Nho", "%t", check=False).stdout.split() == ["idle"] * 2, 60, slurm.logs)
        # Job steps would outlive their daemons.
        stack.callback(slurm.cancel_all)
        yield slurm
