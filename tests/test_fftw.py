"""pyFFTW beside a library that, like MKL, exports FFTW's names and plans nothing."""

import shutil
import subprocess
import sys

import pytest
from support import python

TRANSFORM = """
import ctypes, sys
import numpy as np
ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
{load}
signal = np.random.default_rng(0).normal(size=(3, 8)).astype(complex)
plan = pyfftw.FFTW(signal, np.empty_like(signal), flags=["FFTW_ESTIMATE"])
np.testing.assert_allclose(plan(), np.fft.fft(signal))
"""


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and a C compiler")
def test_fftw_plans_although_another_library_has_taken_its_names(tmp_path):
    library, source = tmp_path / "rival.so", "void *fftw_plan_guru_dft(void) { return 0; }"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, "-xc", "-"], input=source, text=True, check=True)
    plain = python("-c", TRANSFORM.format(load="import pyfftw"), library, check=False)
    assert "planner returning NULL" in plain.stderr
    ours = "from hpcxai.parallel.fftw import import_pyfftw; pyfftw = import_pyfftw()"
    python("-c", TRANSFORM.format(load=ours), library)
