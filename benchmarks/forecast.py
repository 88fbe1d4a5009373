"""What `hpcxai check` predicts, beside a real run of each stage in a process of its own."""

import re
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Row
from hpcxai.cli import TEMPLATES
from hpcxai.parallel.world import World
from hpcxai.stages.check import needs
from hpcxai.study import Study

FACTOR = 1.5
# Not the parent's wait4, whose peak starts from the parent's own memory.
WITH_PEAK = """
import atexit, hpcxai.cli
atexit.register(lambda: print(open("/proc/self/status").read()))
hpcxai.cli.main()
"""


def _run(stage: str, study: Path, folder: Path) -> tuple[float, float]:
    """Seconds, and the peak resident bytes."""
    started = time.perf_counter()
    command = [sys.executable, "-c", WITH_PEAK, stage, str(study), f"--set=folder={folder}"]
    kilobytes = re.search(r"VmHWM:\s*(\d+)", subprocess.check_output(command, text=True))
    assert kilobytes
    return time.perf_counter() - started, 1024 * int(kilobytes[1])


def forecast(options: Namespace, world: World) -> Iterator[Row]:
    for path in options.studies or [TEMPLATES / "demo.toml"]:
        with tempfile.TemporaryDirectory(dir=options.output) as name:
            folder = Path(name, "run").absolute()
            _, memory, disk, seconds = needs(Study.load(path, [f"folder={folder}"]), world)
            real = {stage: _run(stage, path, folder) for stage in seconds}
            stored = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
        total = sum(taken for taken, _ in real.values())
        ratios = {
            "time": sum(seconds.values()) / total,
            "peak memory": max(memory.values()) / max(peak for _, peak in real.values()),
            "disk": disk / stored,
        }
        stages = {
            stage: f"{seconds[stage]:.0f} s for {taken:.0f}; {memory.get(stage, 0) / 1e6:.0f} MB for {peak / 1e6:.0f}"
            for stage, (taken, peak) in real.items()
        }
        met = all(1 / FACTOR <= ratio <= FACTOR for ratio in ratios.values())
        details = {f"predicted over real {name}": ratio for name, ratio in ratios.items()} | stages
        yield Row(
            f"Forecast of {path.name}", sum(seconds.values()), "the run", total, f"within {FACTOR}x", met, details
        )
