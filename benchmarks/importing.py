"""`hpcxai import` of as many text frames as the jet paper has, start-up included."""

import io
import os
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.measure import Row, seconds
from hpcxai.parallel.world import World

FRAMES = 8451
STUDY = """[import]
path = "frames"
diameter = 0.001
exit_speed = 66
streamwise = "+x"
frame_interval = 1e-5
"""


def _write_frames(folder: Path) -> None:
    x, y = np.meshgrid(np.arange(67) * 0.268, np.arange(51) * 0.268)
    texts = []
    for seed in range(16):
        u, v = np.random.default_rng(seed).normal([[[20]], [[0]]], 3, (2, *x.shape))
        text, header = io.StringIO(), "x [mm]\ty [mm]\tu [m/s]\tv [m/s]"
        np.savetxt(text, np.column_stack([f.ravel() for f in (x, y, u, v)]), "%.5f", "\t", header=header, comments="")
        texts.append(text.getvalue())
    folder.mkdir()
    for number in range(FRAMES):
        (folder / f"B{number + 1:05d}.txt").write_text(texts[number % len(texts)])
    os.sync()


def _import(study: Path, frames: int) -> tuple[float, float]:
    """Seconds, and the peak memory in MiB, which the process reports since a child's inherits its parent's."""
    script = (
        "import atexit, hpcxai.cli; atexit.register(lambda: print(open('/proc/self/status').read())); hpcxai.cli.main()"
    )
    settings = [f"--set=flow.snapshots={frames}", f"--set=folder={study.with_name(str(frames))}"]
    started = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", script, "import", study, *settings], text=True)
    return time.perf_counter() - started, int(output.split("VmHWM:")[1].split()[0]) / 1024


def importing(options: Namespace, world: World) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        study, frames = Path(name) / "study.toml", Path(name) / "frames"
        study.write_text(STUDY)
        _write_frames(frames)
        _import(study, 2)  # Compiles.
        (_, tenth), (ours, memory) = _import(study, FRAMES // 10), _import(study, FRAMES)
        parsing = FRAMES * seconds(lambda: np.loadtxt(frames / "B00001.txt", skiprows=1), 200)
    details = {"peak MiB": memory, "peak MiB for a tenth of the frames": tenth}
    yield Row(
        f"Import of {FRAMES} text frames of 67 x 51",
        ours,
        "numpy.loadtxt alone",
        parsing,
        "60 s",
        ours < 60,
        details,
    )
