import re

import pandas as pd
import pytest
from support import python

pytestmark = [pytest.mark.cluster, pytest.mark.slurm]


def test_scaling_benchmark_runs_as_a_submitted_job(slurm, tmp_path, request):
    (cluster := tmp_path / "cluster.toml").write_text("[simulate]\nnodes = 2\n")
    options = [f"--cluster={cluster}", f"--output={tmp_path}", f"--scratch={tmp_path}", "--work=writing"]
    queued = python("-m", "benchmarks", "scaling", *options, env=slurm.env, cwd=request.config.rootpath).stdout
    slurm.wait(re.search(r"job (\d+)", queued)[1])
    assert "2 ranks" in (tmp_path / "scaling.log").read_text()
    assert pd.read_csv(tmp_path / "scaling.csv")["ranks"].tolist() == [1, 1, 2, 2]
