"""The size of one source's attributions, whether a snapshot's are whole, streamed or values of players."""

from collections.abc import Collection
from functools import cached_property

import numpy as np

from hpcxai.store.reader import read_arrays
from hpcxai.store.series import Series, snapshot_indices
from hpcxai.structures.criteria import magnitude
from hpcxai.study import Study


class StoredMaps:
    """Those of the flow's `snapshots`. A classical kind has none."""

    def __init__(self, study: Study, method: str, target: str, snapshots: Collection[int]) -> None:
        self._study, self._pair = study, (method, target)
        self.whole: set[int] = set()
        self.streamed: set[int] = set()
        if method != "classical":
            records = study.explanation_record(method, target), study.stream_record(method, target)
            self.whole, self.streamed = (set(snapshot_indices(each.folder)).intersection(snapshots) for each in records)

    def __bool__(self) -> bool:
        return bool(self.whole)

    @cached_property
    def _maps(self) -> Series:
        return Series(self._study.explanation_record(*self._pair).folder)

    def heat(self, snapshot: int) -> np.ndarray | None:
        """‖φ‖, which is NaN below the threshold if it was streamed; or |φ/A| of the player that a cell is in."""
        if snapshot in self.whole:
            return (
                self._of_players(snapshot) if self._pair[0] == "kernel_shap" else magnitude(self._maps.read(snapshot))
            )
        if snapshot in self.streamed:
            (norm,) = Series(self._study.stream_record(*self._pair).folder).read(snapshot)
            return np.where(norm > 0, norm, np.nan)
        return None

    def _of_players(self, snapshot: int) -> np.ndarray:
        arrays, _ = read_arrays(self._maps.path(snapshot))
        labels = self._maps.read(snapshot, ["labels"])[0].clip(min=0)
        sizes = np.bincount(labels.ravel(), np.broadcast_to(self._maps.grid.cell_volumes, labels.shape).ravel())
        return np.append(0, np.abs(arrays["values"]) / sizes[1:])[labels]
