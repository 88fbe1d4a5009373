"""The size of each stored attribution, whether its map was kept whole or streamed."""

import numpy as np

from hpcxai.store.series import Series, snapshot_indices
from hpcxai.structures.criteria import magnitude
from hpcxai.study import Study


class Norms:
    """Called with a snapshot, it gives ‖φ‖. Of a streamed map, only the part above the threshold is left."""

    def __init__(self, study: Study, method: str, target: str) -> None:
        self._whole, stream = (
            Series(study.explanation_record(method, target).folder),
            study.stream_record(method, target),
        )
        self._rest = Series(stream.folder) if snapshot_indices(stream.folder) else self._whole
        self._kept = frozenset(self._whole.indices)
        self.snapshots = self._kept.union(self._rest.indices)

    def __call__(self, index: int) -> np.ndarray:
        return magnitude((self._whole if index in self._kept else self._rest).read(index))
