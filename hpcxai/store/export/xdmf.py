"""A time series in XDMF 2, which ParaView and VisIt read: an XML index of datasets in HDF5 files.

A rectilinear XDMF grid has its arrays in (z, y, x) order, and ours are (y, z, x). So a copy is transposed. A link to a
stored channel needs a curvilinear grid, whose cells are then left-handed: VTK gives them negative volumes. On a plane
the two orders are the same.
"""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from hpcxai.errors import UserError
from hpcxai.grid import Grid
from hpcxai.store.files import write_file
from hpcxai.store.named import NamedField
from hpcxai.store.series import snapshot_path
from hpcxai.store.writer import write_arrays

INDEX_BYTES_A_FIELD = 400


@dataclass(frozen=True)
class Xdmf:
    """`fields.xmf` in a folder, and in `xdmf/` beside it the grid and the fields that are not linked."""

    folder: Path
    grid: Grid
    link: bool
    home: Path
    """The folder that the files will be moved to, from which links start."""

    @property
    def path(self) -> Path:
        return self.folder / "fields.xmf"

    @property
    def data(self) -> Path:
        return self.folder / "xdmf"

    @property
    def _curvilinear(self) -> bool:
        return self.link and len(self.grid.z) > 1

    def copies(self, field: NamedField) -> bool:
        return not (self.link and field.stored)

    @property
    def grid_bytes(self) -> int:
        return 12 * int(np.prod(self.grid.shape)) * self._curvilinear

    def write_copies(self, part: str, index: int, arrays: Mapping[str, np.ndarray]) -> None:
        """Some fields (y, z, x) of a snapshot, which share a file."""
        ordered = {name: values if self.link else values.swapaxes(0, 1) for name, values in arrays.items()}
        write_arrays(snapshot_path(self.data / part, index), ordered)

    def write_index(self, parts: Mapping[str, Sequence[NamedField]], times: Mapping[int, float]) -> None:
        """Last, so that it names only files that are there."""
        geometry = self._write_grid()
        root = Element("Xdmf", Version="2.0")
        domain = SubElement(root, "Domain")  # First, or ParaView's Xdmf3 readers crash.
        if not all(times.keys() <= field.snapshots for fields in parts.values() for field in fields):
            # Without it, VisIt takes the first snapshot's list of fields for all.
            SubElement(root, "Information", Name="TimeVaryingMetaData", Value="True")
        series = SubElement(domain, "Grid", Name="series", GridType="Collection", CollectionType="Temporal")
        for index, time in times.items():
            step = SubElement(series, "Grid", Name="flow", GridType="Uniform")
            SubElement(step, "Time", Value=repr(float(time)))
            SubElement(step, "Information", Name="snapshot", Value=str(index))
            step.extend(geometry)
            for part, fields in parts.items():
                self._add_fields(step, part, [field for field in fields if index in field.snapshots], index)
        ElementTree.indent(root, " ")
        write_file(self.path, ElementTree.tostring(root, "utf-8", xml_declaration=True))

    @property
    def _shape(self) -> tuple[int, ...]:
        ny, nz, nx = self.grid.shape
        return (ny, nz, nx) if self._curvilinear else (nz, ny, nx)

    def _write_grid(self) -> list[Element]:
        y, z, x = (axis.points for axis in self.grid.axes)
        if self._curvilinear:
            points = np.stack(np.broadcast_arrays(x, y[:, None, None], z[:, None]), axis=-1, dtype=np.float32)
            topology, kind, arrays = "3DSMesh", "XYZ", {"points": points}
        else:
            topology, kind, arrays = "3DRectMesh", "VXVYVZ", {"x": x, "y": y, "z": z}
        write_arrays(self.data / "grid.h5", arrays)
        geometry = Element("Geometry", GeometryType=kind)
        geometry.extend(_item(f"{self.data.name}/grid.h5:/{name}", a.shape, a.dtype) for name, a in arrays.items())
        return [Element("Topology", TopologyType=topology, Dimensions=_listed(self._shape)), geometry]

    def _add_fields(self, step: Element, part: str, fields: Sequence[NamedField], index: int) -> None:
        vectors = defaultdict(list)
        for field in fields:
            # XDMF 3 readers want a dataset's own shape, which for a linked plane is not the grid's.
            item = _item(self.source(part, field, index), self.grid.shape if self.link else self._shape, field.dtype)
            SubElement(step, "Attribute", Name=field.name, AttributeType="Scalar", Center="Node").append(item)
            vectors[field.vector].append(item)
        for name, items in vectors.items():
            if name and len(items) == (3 if len(self.grid.z) > 1 else 2):
                join = "JOIN($0, $1, $2)" if len(items) == 3 else "JOIN($0, $1, 0 * $1)"
                vector = SubElement(step, "Attribute", Name=name, AttributeType="Vector", Center="Node")
                dimensions = _listed((*self._shape, 3))
                SubElement(vector, "DataItem", ItemType="Function", Function=join, Dimensions=dimensions).extend(items)

    def source(self, part: str, field: NamedField, index: int) -> str:
        """FILE:/DATASET. The path is relative, so that the folders can move together."""
        if not (self.link and field.stored):
            return f"{snapshot_path(Path(self.data.name, part), index)}:/{field.name}"
        path, name = field.stored(index)
        relative = os.path.relpath(os.path.realpath(path.parent), self._real_folder)
        if re.search(r"[:\s]", relative):
            raise UserError(
                f"{self.home}: XDMF cannot link to {relative}, which has a colon or a space. Export into the run "
                "folder, or use --copy."
            )
        return f"{relative}/{path.name}:/{name}"

    @cached_property
    def _real_folder(self) -> str:
        return os.path.realpath(self.home)


def _listed(shape: Sequence[int]) -> str:
    return " ".join(map(str, shape))


def _item(source: str, shape: Sequence[int], dtype: np.dtype) -> Element:
    kind = "UChar" if dtype == np.uint8 else {"f": "Float", "i": "Int", "u": "UInt"}[dtype.kind]
    item = Element("DataItem", Format="HDF", NumberType=kind, Precision=str(dtype.itemsize), Dimensions=_listed(shape))
    item.text = source
    return item
