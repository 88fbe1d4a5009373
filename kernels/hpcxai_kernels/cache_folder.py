"""A place for Numba's cache where neither the installation nor the home folder can be written, as in a container."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path


def ensure_cache_folder() -> None:
    """Numba tries NUMBA_CACHE_DIR, __pycache__ and the user's cache, and then refuses to compile at all."""
    if os.access(Path(__file__).with_name("__pycache__"), os.W_OK):
        return  # The usual case is spared Numba's import.
    import numba

    try:
        numba.njit(cache=True)(ensure_cache_folder)  # Looks for a folder, and compiles nothing.
    except RuntimeError:
        # Numba unpickles its cache, so the folder is private and has no name that others could foresee.
        folder = tempfile.mkdtemp(prefix="hpcxai-numba-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        numba.config.CACHE_DIR = folder  # type: ignore[attr-defined]
