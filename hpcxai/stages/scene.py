"""One snapshot's flow, read once for every set of structures that is found in it."""

from pathlib import Path

from hpcxai.device import to_host
from hpcxai.flow.fluctuations import Fluctuations
from hpcxai.stages.parts import Measured
from hpcxai.stages.sets import Context, Found
from hpcxai.store import sparse
from hpcxai.store.writer import write_arrays
from hpcxai.structures.survey import averaged_quantities, survey


class Scene:
    def __init__(self, context: Context, index: int, with_pressure: bool = False) -> None:
        series = context.series
        quantities = averaged_quantities(context.study.structures.averages, series.grid.is_channel)
        snapshot = series.snapshot(index, with_pressure or any(each.uses_pressure for each in quantities))
        self.index, self.flow = index, Fluctuations.of(snapshot, series, context.mean, context.world.device)
        self._valid, self._attributes = snapshot.valid, series.attributes(index)
        self._averaged = {each.name: to_host(each(self.flow)[0]) for each in quantities}

    def store(self, found: Found, path: Path, packed: bool) -> Measured:
        """Write the labels there, and measure the structures."""
        arrays = sparse.pack("labels", found.labels) if packed else {"labels": found.labels}
        write_arrays(path, arrays, self._attributes, self.flow.grid)
        sums, table = survey(found.labels, self.flow, self._valid, self._averaged | found.fields)
        table.insert(0, "snapshot", self.index)
        return sums, table.assign(**found.columns)
