"""What several test files share: commands in subprocesses, small studies, and a synthetic measured jet."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np

TINY_CHANNEL = """
device = "cpu"
[flow]
points = [16, 25, 18]
transient = 10
snapshots = 16
[train]
targets = ["production", "velocity_pressure_gradient"]
width = 4
levels = 2
epochs = 2
[explain]
precision = "float32"
snapshots = 2
gradient_shap.samples = 8
[structures]
min_size = 10
"""

TINY_JET = """
device = "cpu"
[import]
path = "frames"
diameter = 0.004
exit_speed = 5.0
streamwise = "+x"
frame_interval = 2e-4
[train]
targets = ["velocity"]
width = 4
levels = 2
pooling = "max"
up_kernel = 2
epochs = 2
batch = 4
[explain]
precision = "float32"
methods = ["kernel_shap", "gradient_shap", "grad_cam", "captum"]
snapshots = 4
gradient_shap.samples = 4
kernel_shap = {threshold = 0.5, min_cells = 3, budget = 128}
"""

# Overrides that make any study a matter of seconds, and those for one that is simulated.
SMALL_STUDY = [
    "device=cpu",
    "train.width=4",
    "train.levels=2",
    "train.epochs=1",
    "explain.snapshots=2",
    "explain.gradient_shap.samples=4",
    "explain.kernel_shap.budget=128",
    "structures.min_size=10",
    "trust.snapshots=1",
]
SMALL_DEMO = [*SMALL_STUDY, "flow.points=[16,25,18]", "flow.transient=10", "flow.snapshots=16"]


def command(arguments, ranks=1):
    mpiexec = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    return [*([mpiexec, "-n", str(ranks)] if ranks > 1 else []), sys.executable, *map(str, arguments)]


def environment():
    launchers = ("PMI", "OMPI_", "HYDRA_", "SLURM_", "SBATCH_", "SRUN_", "TORCHELASTIC_")
    clean = {key: value for key, value in os.environ.items() if not key.startswith(launchers)}
    tests = os.pathsep.join(filter(None, [str(Path(__file__).parent), clean.get("PYTHONPATH")]))
    return clean | {
        "PYTHONPATH": tests,
        # There may be more ranks than cores.
        "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1",
        "UCX_TLS": "self,sm",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
        "OMPI_MCA_mpi_yield_when_idle": "1",
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    }


def python(*arguments, ranks=1, check=True, timeout=300, **options):
    options = {"env": environment(), **options}
    done = subprocess.run(command(arguments, ranks), capture_output=True, text=True, timeout=timeout, **options)
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def hpcxai(*arguments, set=(), **options):
    return python("-m", "hpcxai", *arguments, *(f"--set={item}" for item in set), **options)


def one_message(done):
    """The single line that a refused command printed."""
    assert done.returncode != 0
    assert len(done.stderr.strip().splitlines()) == 1, done.stderr
    return done.stderr


def contents(folder, pattern="*"):
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in sorted(folder.rglob(pattern))
        if path.is_file() and "logs" not in path.parts
    }


def assert_same_arrays(first, second, tolerance):
    """Every dataset of every HDF5 file in two folders, relative to its largest value."""
    names = sorted(path.relative_to(first) for path in first.rglob("*.h5"))
    assert names
    assert names == sorted(path.relative_to(second) for path in second.rglob("*.h5"))
    for name in names:
        with h5py.File(first / name) as a, h5py.File(second / name) as b:
            assert list(a) == list(b)
            for key in a:
                limit = tolerance * np.abs(a[key][()]).max(initial=0)
                np.testing.assert_allclose(b[key][()], a[key][()], rtol=0, atol=limit, err_msg=f"{name} {key}")


def write_jet(folder, numbers, time_resolved=True):
    """Vortices that a jet carries along x, as CSV files of 23 × 17 vectors, with one masked and one wild."""
    folder.mkdir(exist_ok=True)
    x, y = np.meshgrid(np.arange(23) * 0.5, np.arange(17) * 0.5 - 4)
    for number in numbers:
        random = np.random.default_rng(0 if time_resolved else number)
        u, v = 3 * np.exp(-(y**2) / 9), np.zeros_like(x)
        for start, height, strength in random.uniform([-70, -3, -4], [14, 3, 4], (90, 3)):
            dx, dy = x - start - 0.5 * number * time_resolved, y - height
            swirl = strength * np.exp(-(dx**2 + dy**2))
            u, v = u - dy * swirl, v + dx * swirl
        u[2, 3], u[12, 18] = np.nan, 80 if number % 2 else u[12, 18]
        table = np.column_stack([field.ravel() for field in (x, y, u, v)])
        header = "x [mm],y [mm],u [m/s],v [m/s]"
        np.savetxt(folder / f"frame{number}.csv", table, "%.5f", ",", header=header, comments="")
