"""Time each piece of work on 1, 2, 4, ... of the launched ranks."""

import shutil
import statistics
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.distributed as dist

from benchmarks.measure import Row, Unavailable, seconds
from benchmarks.scaling.figure import draw
from benchmarks.scaling.meter import Meter
from benchmarks.scaling.model import Network, Traffic
from benchmarks.scaling.work import WORK, Setting
from hpcxai.parallel.torch_group import process_group, torch_device
from hpcxai.parallel.world import World

TARGETS = {"DNS step": 0.75, "Training step": 0.75, "Gradient SHAP": 0.9, "Kernel SHAP": 0.9}
"""Efficiency from one rank to two."""
SECONDS_A_POINT = 1.5


def _on_first(ranks: int, world: World, task: Callable[[World], Any]) -> Any:
    """The other ranks sleep, since a blocking MPI call would spin on cores that the timed ones may share."""
    group = world.split(int(world.rank < ranks))
    result = task(group) if world.rank < ranks else None
    finished = world.comm.Ibarrier()
    while not finished.Test():
        time.sleep(0.05)
    return world.gather(result)[0]


def _time(name: str, group: World, apart: bool, load: int, most_ranks: int, scratch: Path) -> dict[str, float]:
    """The slowest rank's median. If `apart`, each rank does the whole work alone, at the same time."""
    meter = Meter()
    world = group.alone() if apart else World(group.device, meter.communicator(group.comm))
    folder = world.on_root(lambda: Path(tempfile.mkdtemp(dir=scratch)))
    with WORK[name](Setting(world, load, most_ranks, folder, meter)) as work:
        once = max(group.gather(seconds(work.task, 1, world.device, warm_up=0)))
        repeats = int(np.clip(SECONDS_A_POINT / once, 3, 30))
        meter.seconds, meter.sent, started = 0.0, 0, time.perf_counter()
        taken = seconds(work.task, repeats, world.device, warm_up=0)
        share, sent = meter.seconds / (time.perf_counter() - started), meter.sent / repeats
    world.barrier()
    world.on_root(lambda: shutil.rmtree(folder))
    return {
        "seconds": max(group.gather(taken)),
        "communicating": statistics.mean(group.gather(share)) * (world.size > 1),
        "sent": statistics.mean(group.gather(sent)),
        "model_sent": work.traffic.sent,
        "collectives": work.traffic.collectives,
        "imbalance": work.imbalance,
    }


def _networks(group: World) -> dict[str, Network]:
    """Of MPI's exchange and of torch's sum, between two ranks."""
    size = 2**22
    large, small = np.zeros((2, size), np.uint8), np.zeros((2, 2), np.uint8)
    by_mpi = [seconds(lambda a=a: group.comm.Alltoall(a, a.copy()), 20) for a in (large, small)]
    with process_group(group):
        tensors = [torch.zeros(count, device=torch_device(group)) for count in (size // 4, 1)]
        by_torch = [seconds(lambda t=t: dist.all_reduce(t), 20, group.device) for t in tensors]
    return {name: Network(size / bulk, short) for name, (bulk, short) in {"mpi": by_mpi, "torch": by_torch}.items()}


def _points(name: str, world: World, counts: list[int], scratch: Path) -> Iterator[dict[str, Any]]:
    def measure(ranks: int, load: int = 1, apart: bool = False) -> dict[str, float]:
        return _on_first(ranks, world, lambda group: _time(name, group, apart, load, counts[-1], scratch))

    single = measure(1)
    yield from ({"work": name, "kind": kind, "ranks": 1, "ceiling": 1.0, **single} for kind in ("strong", "weak"))
    for ranks in counts[1:]:
        # What the machine allows: ranks that share caches, memory or a core slow each other without a message.
        ceiling = single["seconds"] / measure(ranks, apart=True)["seconds"]
        for kind, load in (("strong", 1), ("weak", ranks)):
            yield {"work": name, "kind": kind, "ranks": ranks, "ceiling": ceiling, **measure(ranks, load)}


def _with_model(table: pd.DataFrame, networks: dict[str, Network]) -> pd.DataFrame:
    ideal = table.groupby("work")["seconds"].transform("first") / table["ranks"].where(table["kind"] == "strong", 1)
    sending = [
        networks["torch" if row.work == "Training step" else "mpi"].seconds(
            Traffic(row.model_sent, row.collectives), row.ranks
        )
        for row in table.itertuples()
    ]
    model = ideal * table["imbalance"] / table["ceiling"] + sending
    return table.assign(efficiency=ideal / table["seconds"], model_seconds=model)


def scaling(options: Namespace, world: World) -> Iterator[Row]:
    if world.size == 1 or world.by_torchrun:
        raise Unavailable("start it under mpiexec or srun, or give --cluster")
    if unknown := set(options.work or ()) - set(known := [work.__name__ for work in WORK.values()]):
        raise Unavailable(f"--work {min(unknown)} is not among {', '.join(known)}")
    counts = [2**power for power in range(world.size.bit_length())]
    options.scratch.mkdir(parents=True, exist_ok=True)
    networks = _on_first(2, world, _networks)
    names = [name for name, work in WORK.items() if not options.work or work.__name__ in options.work]
    table = pd.DataFrame([point for name in names for point in _points(name, world, counts, options.scratch)])
    table = _with_model(table, networks)
    if world.is_root:
        table.to_csv(options.output / "scaling.csv", index=False, float_format="%.5g")
        draw(table).savefig(options.output / "scaling.png", dpi=130)
    single = table.groupby("work")["seconds"].first()
    for row in table[table["ranks"] > 1].itertuples():
        target = TARGETS.get(row.work) if row.ranks == 2 else None
        details = {
            name: float(getattr(row, name))
            for name in ("efficiency", "ceiling", "communicating", "sent", "model_sent", "model_seconds")
        }
        work = f"{row.work}, {row.kind} scaling, {row.ranks} ranks"
        yield Row(
            work,
            row.seconds,
            "one rank",
            single[row.work],
            f"{target:.0%}" if target else "none",
            target and bool(row.efficiency >= target),
            details,
        )
