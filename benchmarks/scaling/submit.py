"""Queue the scaling benchmark as `hpcxai submit` would the DNS."""

import shlex
import sys
from argparse import Namespace
from pathlib import Path

from hpcxai.slurm import queue
from hpcxai.slurm.plan import Job
from hpcxai.slurm.scripts import sbatch_script, srun
from hpcxai.slurm.settings import Cluster
from hpcxai.store.files import write_file


def submit(options: Namespace) -> str:
    cluster, output = Cluster.load(options.cluster), options.output.absolute()
    needs, path, log = cluster.resources("simulate"), output / "scaling.sh", output / "scaling.log"
    command = [sys.executable, "-m", "benchmarks", "scaling", f"--device={options.device}", f"--output={output}"]
    command += [f"--scratch={options.scratch.absolute()}", *(["--work", *options.work] if options.work else [])]
    setup = ["set -e", f"exec >{shlex.quote(str(log))} 2>&1", f"cd {shlex.quote(str(Path(__file__).parents[2]))}"]
    launch = f"{srun(cluster, needs)} {shlex.join(command)}"
    write_file(path, sbatch_script(Job("scaling"), needs, cluster.warning_seconds, [*setup, *cluster.setup], launch))
    return f"Queued job {queue.call('sbatch', '--parsable', str(path)).strip()}. Its rows go to {log}"
