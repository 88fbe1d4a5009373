"""The GPU's route through the DNS, on the CPU: whole planes, one block, packed exchanges. It runs no CUDA."""

import sys
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import numpy as np

from hpcxai.device import Device
from hpcxai.dns import graph


class PretendGpu(Device):
    is_gpu, xp = True, np

    def launch(self, *arguments):
        Device().launch(*arguments)

    def synchronize(self):
        pass


def _plan(example, axes, value_type):
    def fft(source, target, direction):
        assert source.shape == target.shape == example.shape
        assert source.flags.c_contiguous
        assert target.flags.c_contiguous
        target[...] = np.fft.fft2(source, axes=axes) if direction < 0 else np.fft.ifft2(source, None, axes, "forward")

    return SimpleNamespace(fft=fft)


@contextmanager
def pretend_gpu(capture=lambda tasks, columns: list(tasks)):
    modules = {
        "cupy": np,
        "cupy.cuda": SimpleNamespace(cufft=SimpleNamespace(CUFFT_FORWARD=-1, CUFFT_INVERSE=1)),
        "cupyx.scipy.fft": SimpleNamespace(get_fft_plan=_plan),
    }
    # Not mock.patch.dict, which would also unload whatever is first imported in the block.
    before = {name: sys.modules.get(name) for name in modules}
    sys.modules.update(modules)
    try:
        with mock.patch.object(graph, "capture", capture):
            yield PretendGpu(0)
    finally:
        for name, module in before.items():
            del sys.modules[name]
            if module:
                sys.modules[name] = module
