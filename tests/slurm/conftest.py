import pytest
from cluster.chain import STUDY, write

import hpcxai as hx
from hpcxai.stages.pipeline import run_stages


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    """As in the jobs, since the thread count changes the rounding."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def uninterrupted(tmp_path_factory):
    """A study file whose run, beside it, is finished up to the structures. Do not change it."""
    path = write(tmp_path_factory.mktemp("whole") / "study.toml", STUDY)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        run_stages(hx.Study.load(path), ["simulate", "budget", "train", "explain", "structures"])
    return path


@pytest.fixture
def study(tmp_path):
    return write(tmp_path / "study.toml", STUDY)
