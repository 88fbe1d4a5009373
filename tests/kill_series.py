"""Kill each stage at seeded random moments, and hold what is left against an uninterrupted run.

python kill_series.py STUDY.toml KILLS STAGE...

Runs are forked from this process, so that the moments fall in the work and not in Python's imports.
"""

import json
import multiprocessing
import random
import shutil
import sys
import time
from pathlib import Path

import torch
from support import contents

import hpcxai as hx
from hpcxai.learn.predictor import load_tensors
from hpcxai.stages.pipeline import run_stages
from hpcxai.store.reader import read_arrays


def results(folder):
    """The files that are final once they have their names."""
    files = contents(folder)
    return {
        name: content
        for name, content in files.items()
        if Path(name).suffix in (".h5", ".csv", ".pt", ".pdf") and "checkpoint" not in name and "/." not in name
    }


def read_everything(folder):
    for path in folder.rglob("[!.]*.*"):
        {".h5": read_arrays, ".pt": load_tensors, ".json": lambda p: json.loads(p.read_text())}.get(path.suffix, id)(
            path
        )


def run(study, stage, seconds):
    """Whether it was killed. Otherwise it must have finished."""
    process = multiprocessing.get_context("fork").Process(target=run_stages, args=(study, [stage]))
    process.start()
    process.join(seconds)
    process.kill()
    process.join()
    assert process.exitcode in (0, -9), f"{stage} failed"
    return process.exitcode == -9


def kill_stage(study, stage, kills, moments):
    folder, before = study.folder, study.folder.with_name("before")

    def start_again():
        shutil.rmtree(folder)
        shutil.copytree(before, folder)

    shutil.copytree(folder, before)
    started = time.monotonic()
    assert not run(study, stage, 600), f"{stage} hangs"
    duration, expected = time.monotonic() - started, results(folder)
    start_again()
    resuming = False
    while kills:
        finished, started = results(folder), time.monotonic()
        killed = run(study, stage, moments.uniform(0, 0.7 * duration))
        if not (killed or resuming):  # The first run may have compiled kernels, and later ones are much shorter.
            duration = time.monotonic() - started
        if resuming := killed:
            kills -= 1
            read_everything(folder)
            assert finished.items() <= results(folder).items() <= expected.items(), f"a kill in {stage} did damage"
        else:
            assert results(folder) == expected
            start_again()
    assert not run(study, stage, 600), f"{stage} hangs"
    assert results(folder) == expected
    assert not [path for path in folder.rglob(".*") if "logs" not in path.parts]
    shutil.rmtree(before)


def main(path, kills, *stages):
    study, moments = hx.Study.load(path), random.Random(0)
    study.folder.mkdir()
    # What the stages import only when they need it.
    for module in ("stages.train", "stages.trust", "stages.structures", "stages.explain", "report.contents"):
        __import__(f"hpcxai.{module}")
    torch.optim.AdamW([torch.zeros(1)])
    for place, stage in enumerate(stages):
        share = len(range(place, int(kills), len(stages)))
        kill_stage(study, stage, share, moments)
        print(f"KILLED {stage} {share}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
