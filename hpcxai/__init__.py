"""Find the parts of a turbulent flow that drive its evolution.

The public names are listed in __init__.pyi. They load when they are first used, so importing hpcxai starts neither
torch nor MPI.
"""

import importlib

import lazy_loader

__version__ = "0.2.0"

# `explain` is a function and a subpackage. Python binds a subpackage here only when it is first imported, so
# do that now and leave the name to the function.
importlib.import_module("hpcxai.explain")
globals().pop("explain", None)

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
