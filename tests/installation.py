"""Build the package as a release is built, and install it into environments that have no MPI."""

import importlib.metadata
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support import environment

ROOT = Path(__file__).parents[1]
LONG = bool(os.environ.get("HPCXAI_LONG_TESTS"))


def call(*command, check=True, timeout=1800, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, timeout=timeout, **options)
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def copy_source(folder):
    """The checkout without what git ignores: a stale egg-info would list files that the manifest has lost."""
    ignored = [line.strip("/") for line in (ROOT / ".gitignore").read_text().split()]
    return shutil.copytree(ROOT, folder, symlinks=True, ignore=shutil.ignore_patterns(".git", *ignored))


def build_wheel(folder):
    """An sdist, and the wheel from that."""
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder / "dist", copy_source(folder / "source"))
    return next(folder.glob("dist/*.whl"))


@dataclass(frozen=True)
class Installation:
    prefix: Path

    @classmethod
    def empty(cls, prefix):
        venv.create(prefix, symlinks=True)
        return cls(prefix)

    @classmethod
    def of_wheel(cls, wheel, prefix):
        """In the long tests pip fetches the dependencies. That takes minutes, so otherwise they are linked in."""
        self = cls.empty(prefix)
        if LONG:
            self.pip_install(wheel)
        else:
            self._link_dependencies(wheel)
            self.pip_install("--no-index", wheel)
        return self

    @property
    def packages(self):
        return Path(sysconfig.get_path("purelib", "venv", {"base": self.prefix}))

    def pip_install(self, *arguments):
        pip = [sys.executable, "-m", "pip", "--python", self.prefix / "bin/python"]
        call(*pip, "install", "--constraint", ROOT / "constraints.txt", *arguments, env=self._environment())

    def run(self, program, *arguments, cwd, env=None, under=(), **options):
        command = [*under, self.prefix / "bin" / program, *arguments]
        return call(*command, cwd=cwd, env=self._environment() | (env or {}), **options)

    def _environment(self):
        hidden = ("PYTHONPATH", "NUMBA_CACHE_DIR", "XDG_CACHE_HOME")
        # mpi4py would otherwise find an MPI of the machine's.
        return {k: v for k, v in environment().items() if k not in hidden} | {"MPI4PY_LIBMPI": "/no/libmpi.so"}

    def _link_dependencies(self, wheel):
        """Those that the wheel declares and no others, so that an import which it fails to declare fails."""
        metadata = next(path for path in zipfile.Path(wheel).iterdir() if path.name.endswith(".dist-info"))
        for distribution in _dependencies(importlib.metadata.PathDistribution(metadata)):
            for name in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
                if not (self.packages / name).exists():
                    (self.packages / name).symlink_to(distribution.locate_file(name))


def _dependencies(root):
    waiting, seen = [(root, "")], set()
    while waiting:
        distribution, extra = waiting.pop()
        for need in map(Requirement, distribution.requires or ()):
            if not need.marker or need.marker.evaluate({"extra": extra}):
                new = {(canonicalize_name(need.name), each) for each in ("", *need.extras)} - seen
                waiting += [(importlib.metadata.distribution(name), each) for name, each in new]
                seen |= new
    return map(importlib.metadata.distribution, {name for name, _ in seen})
