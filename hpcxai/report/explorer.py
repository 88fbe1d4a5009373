"""The slices and surfaces that the reader steps through, packed for explorer.js. Their size is bounded."""

import base64
import gzip
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

from hpcxai.device import Device
from hpcxai.flow.fluctuations import Fluctuations
from hpcxai.flow.quantities import quantity
from hpcxai.learn.split import spread
from hpcxai.report.plot import colour_limit
from hpcxai.report.results import Results, Source, words
from hpcxai.report.slices import SIGNED_COLOURS, SIZE_COLOURS, View, views
from hpcxai.report.surfaces import Corner

MOST_BYTES = 24 * 2**20
"""Of all snapshots, before they are compressed."""
MOST_SNAPSHOTS = {"channel": 8, "plane": 24}
MOST_POINTS = 192
"""Along each side of a slice."""
HEIGHTS = (15.0, 50.0)
"""y⁺ of the slices parallel to the wall."""
TRIANGLES_OF_A_SET, TRIANGLES_OF_ALL_SETS = 50_000, 270_000
"""The first also keeps the numbers of vertices within 16 bits."""
BYTES_A_TRIANGLE = 12
"""Three 16-bit corners, and at most one vertex."""
STEPS, MISSING = 127, -128


def _packed(content: bytes | bytearray) -> str:
    return base64.b64encode(gzip.compress(content, 3, mtime=0)).decode()


def packed_plotly() -> str:
    from plotly.offline import get_plotlyjs

    return _packed(get_plotlyjs().encode())


@dataclass
class Frame:
    """One snapshot's arrays end to end, with a table of where each is."""

    content: bytearray = field(default_factory=bytearray)
    parts: dict[str, Any] = field(default_factory=dict)

    def _append(self, array: np.ndarray, kind: str) -> list[int]:
        self.content += bytes(len(self.content) % 2)  # JavaScript aligns its typed arrays.
        start = len(self.content)
        self.content += np.rint(array).astype(kind).tobytes()
        return [start, array.size]

    def add_slices(self, name: str, values: np.ndarray, cuts: Sequence[View], **notes: Any) -> None:
        """A byte a point: the root of the value's share of the peak. So small values stay fine, and none is clipped."""
        slices = []
        for cut in (values[view.index].astype(np.float64) for view in cuts):
            peak = colour_limit(cut, 100)
            codes = np.where(np.isfinite(cut), STEPS * np.sign(cut) * np.sqrt(np.abs(cut) / peak), MISSING)
            slices.append({"at": self._append(codes, "i1"), "peak": peak, "limit": colour_limit(cut)})
        self.parts[name] = {"slices": slices, **notes}

    def add_surface(self, name: str, labels: np.ndarray, corner: Corner, most: int) -> None:
        vertices, triangles = corner.surface(labels, most)
        # As steps from the one before, neighbours' numbers compress to half. Both sides wrap round at 16 bits.
        places, corners = np.rint(vertices.T / corner.size[:, None] * 4095), triangles.T
        self.parts[name] = {
            key: self._append(np.diff(array.astype(np.uint16).ravel(), prepend=np.uint16(0)), "<u2")
            for key, array in (("vertices", places), ("triangles", corners))
        }


class Explorer:
    def __init__(self, results: Results) -> None:
        self.results, self.is_channel = results, results.grid.is_channel
        self.views = [view.thinned(MOST_POINTS) for view in views(results, HEIGHTS)]
        self.sources: Sequence[Source] = results.sets or [each for each in results.sources if results.stored(each)]
        self.components = results.series.components
        # Of any other target with several components, the first is shown.
        self.targets = {
            target: self.components if quantity(target).mirrors_as == "vector" else [""]
            for target in results.study.train.targets
        }
        self.corner = Corner.of(results) if self.is_channel and results.sets else None
        self.triangles = min(TRIANGLES_OF_A_SET, TRIANGLES_OF_ALL_SETS // max(1, len(results.sets)))
        most = MOST_SNAPSHOTS["channel" if self.is_channel else "plane"]
        self.snapshots = sorted(self._candidates()[: min(most, max(1, MOST_BYTES // self.frame_bytes))])

    @property
    def frame_bytes(self) -> int:
        """At most, whatever the fields hold."""
        fields = len(self.components) + sum(map(len, self.targets.values())) + 2 * len(self.sources)
        points = sum(len(view.horizontal) * len(view.vertical) + 1 for view in self.views)
        return fields * points + bool(self.corner) * len(self.sources) * BYTES_A_TRIANGLE * self.triangles

    def _candidates(self) -> list[int]:
        """Spread evenly, but first those whose maps are stored whole."""
        results = self.results
        whole = Counter(index for each in self.sources for index in results.stored(each).whole)
        explained = set(whole).union(*(results.stored(each).streamed for each in self.sources))
        known = results.shared_snapshots if results.sets else sorted(explained) or results.series.indices
        groups = ([index for index in known if whole[index] == count] for count in sorted({*whole.values(), 0})[::-1])
        return [index for group in groups for index in spread(group, max(MOST_SNAPSHOTS.values()))]

    def _fields(self, snapshot: int, names: Collection[str]) -> Iterator[np.ndarray]:
        """Quantities (component, y, z, x) in the report's units, and NaN where a vector is not valid."""
        results = self.results
        stored = results.series.snapshot(snapshot, any(quantity(name).uses_pressure for name in names))
        flow = Fluctuations.of(stored, results.series, results.mean, Device())
        for name in names:
            values = quantity(name)(flow) / results.unit(name)
            yield values if stored.valid is None else np.where(stored.valid, values, np.nan)

    def frame(self, snapshot: int) -> dict[str, Any]:
        results, frame = self.results, Frame()
        for name, values in zip(self.components, *self._fields(snapshot, ["velocity"]), strict=True):
            frame.add_slices(f"flow/{name}", values, self.views)
        if self.targets and (later := snapshot + results.study.train.horizon) in results.series.indices:
            for target, values in zip(self.targets, self._fields(later, self.targets), strict=True):
                for name, component in zip(self.targets[target], values, strict=False):
                    frame.add_slices(f"target/{target}/{name}", component, self.views)
        for each in self.sources:
            if (heat := results.stored(each).heat(snapshot)) is not None:
                streamed = snapshot not in results.stored(each).whole
                frame.add_slices(f"attribution/{each.name}", heat, self.views, streamed=streamed)
        for found in results.sets:
            labels = found.labels.read(snapshot)[0]
            frame.add_slices(f"structures/{found.name}", np.sign(labels), self.views, count=int(labels.max(initial=0)))
            if self.corner:
                frame.add_surface(f"surface/{found.name}", labels, self.corner, self.triangles)
        time = float(results.series.attributes(snapshot)["time"])
        when = f"t⁺ = {time / results.wall.time:.0f}" if self.is_channel else f"t V/D = {time:.1f}"
        return {"snapshot": snapshot, "time": when, "parts": frame.parts, "content": _packed(frame.content)}

    def _choice(self, each: Source) -> dict[str, Any]:
        is_map = each.method != "classical"
        symbol = "|φ| over the structure's size" if each.method == "kernel_shap" else "‖φ‖"
        target = each.target if is_map and each.method != "own" else None
        return {"name": each.name, "title": each.title, "target": target, "attribution": symbol if is_map else None}

    def content(self, frames: list[dict[str, Any]], plotly: str) -> dict[str, Any]:
        """What the page's template needs."""
        sets = [self._choice(each) for each in self.sources] or [
            {"name": target, "title": words(target), "target": target, "attribution": None} for target in self.targets
        ]
        data = {
            "frames": frames,
            "sets": sets or [{"name": "", "title": "the flow alone", "target": None, "attribution": None}],
            "targets": {name: {"title": words(name), "vector": any(parts)} for name, parts in self.targets.items()},
            "horizon": self.results.study.train.horizon,
            "components": self.components,
            "views": [
                {"title": view.where or "the plane", "axes": view.axes}
                | {"x": _short(view.horizontal), "y": _short(view.vertical)}
                for view in self.views
            ],
            "box": _short(self.corner.size) if self.corner else None,
            "colours": {"signed": _scale(SIGNED_COLOURS), "size": _scale(SIZE_COLOURS)},
        }
        units = "wall units" if self.is_channel else "diameters and exit speeds"
        return {"data": data, "plotly": plotly, "units": units, "total": len(self.results.series)}


def _short(values: np.ndarray) -> list[float]:
    return [float(f"{value:.6g}") for value in values]


def _scale(name: str) -> list[tuple[float, str]]:
    return [(place / 16, to_hex(colormaps[name](place / 16))) for place in range(17)]
