import pytest
from cluster.rig import OPEN_MPI, WHEEL, hpcxai_in, run

pytestmark = pytest.mark.cluster


@pytest.mark.parametrize(
    ("launcher", "library", "way_out"),
    [(OPEN_MPI, WHEEL, "MPICH's own mpiexec"), (WHEEL, OPEN_MPI, "Open MPI's own mpiexec")],
    ids=["mpich under openmpi", "openmpi under mpich"],
)
def test_mpiexec_of_another_mpi_is_refused(finished_channel, tmp_path, launcher, library, way_out):
    simulate = hpcxai_in(library, "simulate", finished_channel, f"--set=folder={tmp_path / 'run'}")
    done = run(launcher / "mpiexec", "-n", 2, *simulate, check=False, timeout=60)
    assert done.returncode == 1
    assert way_out in done.stderr
    assert "MPI4PY_LIBMPI" in done.stderr
    assert not list(tmp_path.iterdir())
