"""A still picture of one snapshot's structures."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize
from scipy.spatial.transform import Rotation

from hpcxai.report.plot import Plot, panels
from hpcxai.report.results import Results
from hpcxai.report.surfaces import Corner

MOST_TRIANGLES = 200_000
CAMERA = Rotation.from_euler("zx", [-25, -55], degrees=True).as_matrix() * [1, -1, 1]
"""From (x, z, y) to right, up, and toward the viewer. With y up, z runs toward the viewer too."""
LIGHT = np.array([-1, 2, 2]) / 3


def _draw(axes: Axes, corners: np.ndarray, height: ScalarMappable) -> None:
    """Shaded triangles (triangle, corner, xzy), from the back to the front."""
    seen = corners @ CAMERA.T
    normals = np.cross(seen[:, 1] - seen[:, 0], seen[:, 2] - seen[:, 0])
    light = np.abs(normals @ LIGHT) / np.maximum(np.linalg.norm(normals, axis=1), 1e-30)
    colours = height.to_rgba(corners[:, :, 2].mean(axis=1))[:, :3] * (0.45 + 0.55 * light[:, None])
    order = seen[:, :, 2].mean(axis=1).argsort()
    faces: Any = seen[order, :, :2]
    axes.add_collection(PolyCollection(faces, facecolors=colours[order], antialiased=False, rasterized=True))


def view_3d(results: Results) -> Plot:
    snapshot, corner = results.shared_snapshots[0], Corner.of(results)
    x, z, y = corner.size
    figure, axes = panels(len(results.sets), height=1.45)
    height = ScalarMappable(Normalize(0, y), "viridis")
    wall = np.array([[0, 0, 0], [x, 0, 0], [x, z, 0], [0, z, 0]]) @ CAMERA.T
    rows = []
    for panel, each in zip(axes, results.sets, strict=True):
        labels = each.labels.read(snapshot)[0]
        count = np.count_nonzero(np.unique(labels[corner.index]) > 0)
        rows.append({"set": each.name, "snapshot": snapshot, "structures": count})
        vertices, triangles = corner.surface(labels, MOST_TRIANGLES)
        panel.fill(wall[:, 0], wall[:, 1], color="0.92", zorder=0)
        _draw(panel, vertices[triangles], height)
        panel.set(aspect="equal", title=each.label, ylim=(wall[:, 1].min(), wall[:, 1].max() + y * CAMERA[1, 2]))
        panel.set_axis_off()
    figure.colorbar(height, ax=axes, label="$y^+$", shrink=0.6)
    caption = (
        f"The kept structures of snapshot {snapshot} in the lower half of the channel, over {x:.0f} × {z:.0f} wall "
        "units. The flow runs to the lower right."
    )
    return Plot("structures_3d", caption, figure, pd.DataFrame(rows))
