"""The structures of a streamed map, found while it is still in memory. The structures stage takes them over."""

import io
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hpcxai.parallel.world import World
from hpcxai.stages import state
from hpcxai.stages.parts import Measured, scratch
from hpcxai.stages.scene import Scene
from hpcxai.stages.sets import Context, calibrate_maps, hot_regions
from hpcxai.store import files, sparse
from hpcxai.store.reader import read_arrays
from hpcxai.store.records import Record
from hpcxai.store.series import snapshot_path
from hpcxai.store.writer import write_arrays
from hpcxai.structures.criteria import magnitude


class Early:
    """Labels and measures that wait for the structures stage. With other settings or inputs, it finds none."""

    def __init__(self, record: Record, inputs: dict[str, Any], threshold: float | None) -> None:
        # Which other snapshots have been explained changes nothing in one.
        self._folder = scratch(record, ["early", inputs | {"chosen": None}, threshold])

    def labels(self, index: int) -> Path:
        return snapshot_path(self._folder / "labels", index)

    def put(self, index: int, measured: Measured) -> None:
        """Store the measures, once the labels are stored."""
        (sums, table), rows = measured, io.BytesIO()
        assert table is not None
        np.save(rows, table.to_records(index=False), allow_pickle=False)
        write_arrays(snapshot_path(self._folder, index), {**sums, "table": np.frombuffer(rows.getvalue(), np.uint8)})

    def take(self, index: int, labels: Path) -> Measured | None:
        """Move that snapshot's labels to their place, and give its measures, if both are here."""
        if not (snapshot_path(self._folder, index).exists() and self.labels(index).exists()):
            return None
        sums, _ = read_arrays(snapshot_path(self._folder, index))
        table = pd.DataFrame(np.load(io.BytesIO(sums.pop("table").tobytes()), allow_pickle=False))
        with files.writing(labels):
            labels.parent.mkdir(exist_ok=True)
            self.labels(index).replace(labels)
        return sums, table


def streamer(context: Context, method: str, target: str) -> Callable[[int, np.ndarray], dict[str, np.ndarray]]:
    """Fix the threshold from the whole maps, which is collective, and give a function of a snapshot and its map.

    That function stores the map's structures, and returns the arrays of the streamed file: ‖φ‖ where it passes the
    threshold. Call it on one rank for each map, from any thread: it uses no collective and no GPU.
    """
    study, world, segmenter = context.study, context.world, context.segmenter
    criterion, threshold, _ = calibrate_maps(context, method, target, study.stream_record(method, target).folder)
    inputs = world.on_root(lambda: state.structure_inputs(study, method, target))
    early, on_cpu = Early(study.structure_record(method, target), inputs, threshold), replace(context, world=World())

    def stream(index: int, values: np.ndarray) -> dict[str, np.ndarray]:
        norm = context.masked(magnitude(values), index)
        found = hot_regions(norm, criterion, threshold, segmenter)
        early.put(index, Scene(on_cpu, index).store(found, early.labels(index), packed=True))
        norm *= found.labels != 0
        return sparse.pack("norm", norm)

    return stream
