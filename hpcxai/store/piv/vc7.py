"""DaVis's binary vector files, through LaVision's own library."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np

from hpcxai.errors import UserError
from hpcxai.store.foreign.variables import Variable
from hpcxai.store.piv.arrays import open_arrays
from hpcxai.store.piv.field import Source
from hpcxai.store.piv.settings import Layout


def open_vc7(path: Path, layout: Layout, stack: ExitStack) -> Source:
    try:
        import lvpyio
    except ImportError:
        raise UserError(
            f"{path}: VC7 files need LaVision's reader. Run `pip install lvpyio`, or export text from DaVis."
        ) from None
    buffer = lvpyio.read_buffer(str(path))
    frame = buffer[0]
    if len(buffer) > 1 or len(frame) > 1 or not hasattr(frame, "grid"):
        raise UserError(f"{path}: this is not a single plane of vectors. Export one plane from DaVis.")
    vectors, scales = frame.as_masked_array(), frame.scales
    variables = {name: Variable.of(vectors[name].data, units=scales.i.unit) for name in vectors.dtype.names}
    variables["isValid"] = Variable.of(~np.ma.getmaskarray(vectors["u"]))
    for name, count in zip("yx", frame.shape, strict=True):
        scale, centres = getattr(scales, name), (np.arange(count) + 0.5) * getattr(frame.grid, name)
        variables[name] = Variable.of(scale.offset + scale.slope * centres, units=scale.unit)
    return open_arrays(variables, "DaVis VC7", layout.model_copy(update={"axes": "yx"}), str(path))
