"""Import pyFFTW so that it calls FFTW, also beside MKL."""

import ctypes
import importlib
import importlib.util
import os
from functools import cache
from importlib.machinery import PathFinder
from types import ModuleType


@cache
def import_pyfftw() -> ModuleType:
    """conda's numpy and torch load MKL, whose functions of FFTW's names would be taken in their place.

    Those cannot plan our strided transforms. Loading pyFFTW's extension with RTLD_DEEPBIND first binds it to its own.
    """
    shadowed = hasattr(os, "RTLD_DEEPBIND") and hasattr(ctypes.CDLL(None), "fftw_plan_guru_dft")
    package = importlib.util.find_spec("pyfftw") if shadowed else None
    if package and (extension := PathFinder.find_spec("pyfftw", package.submodule_search_locations)):
        ctypes.CDLL(extension.origin, os.RTLD_DEEPBIND)
    return importlib.import_module("pyfftw")
