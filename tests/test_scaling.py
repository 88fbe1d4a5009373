import json

import pytest
from support import python

SMALL_SCALING = """
import runpy, sys
from benchmarks.scaling import run, work
from hpcxai.dns.settings import FlowSettings
work.Setting.flow = property(lambda self: FlowSettings(points=(16 * self.load, 24, 18)))
run.SECONDS_A_POINT = 0
runpy.run_module("benchmarks")
"""


@pytest.mark.mpi
def test_model_gives_the_bytes_that_the_dns_sends(tmp_path, request):
    python(
        "-c",
        SMALL_SCALING,
        "scaling",
        "--work",
        "dns",
        "budget",
        f"--output={tmp_path}",
        f"--scratch={tmp_path}",
        ranks=2,
        cwd=request.config.rootpath,
    )
    rows = [
        row["details"] for row in json.loads((tmp_path / "scaling.json").read_text())["rows"] if "DNS" in row["work"]
    ]
    assert len(rows) == 2
    assert [row["sent"] for row in rows] == pytest.approx([row["model_sent"] for row in rows], rel=1e-9)
    assert (tmp_path / "scaling.png").exists()
