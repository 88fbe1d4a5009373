import tempfile
from pathlib import Path

import pytest
from cluster.hosts import two_hosts
from cluster.slurm import running_slurm


@pytest.fixture(scope="session")
def slurm_daemons():
    with tempfile.TemporaryDirectory(prefix="slurm-") as folder, running_slurm(Path(folder)) as slurm:
        yield slurm


@pytest.fixture
def slurm(slurm_daemons):
    """The session's Slurm. Jobs that a test leaves are cancelled."""
    yield slurm_daemons
    slurm_daemons.cancel_all()


@pytest.fixture
def hosts(tmp_path_factory):
    with two_hosts(tmp_path_factory.mktemp("hosts")) as hosts:
        yield hosts
