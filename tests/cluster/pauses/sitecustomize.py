"""With this folder on the Python path, one rank waits at chosen safe points until a real signal comes.

PAUSES names a folder. A file `MOMENT` there asks for one pause, and `MOMENT.reached` then holds the Slurm job's id.
"""

import os
import time
import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path

from hpcxai.parallel import stopping

# The file and function that ask whether to stop. Each pauses at its second question, after some work.
MOMENTS = {
    ("simulate.py", "run"): "simulate",
    ("trainer.py", "_train_epoch"): "train",
    ("explain.py", "_store"): "explain",
}
folder, questions, really_asked = Path(os.environ["PAUSES"]), Counter(), stopping.asked


def pause(moment):
    with suppress(FileNotFoundError):
        taken = (folder / moment).rename(folder / f"{moment}.taken")
        array = [os.environ.get(f"SLURM_ARRAY_{kind}_ID") for kind in ("JOB", "TASK")]
        taken.write_text("_".join(array) if all(array) else os.environ.get("SLURM_JOB_ID", ""))
        taken.rename(folder / f"{moment}.reached")
        while not really_asked():
            time.sleep(0.02)


def asked():
    for frame in traceback.extract_stack():
        if moment := MOMENTS.get((Path(frame.filename).name, frame.name)):
            questions[moment] += 1
            if questions[moment] == 2:
                pause(moment)
    return really_asked()


stopping.asked = asked
