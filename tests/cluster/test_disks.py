"""A really full and a really read-only file system, mounted where only the test sees it."""

import subprocess

import pytest
from support import command, contents, environment

pytestmark = pytest.mark.cluster

FILL_AND_GROW = """
import shutil, subprocess, sys
from pathlib import Path
import hpcxai as hx
from hpcxai.stages.status import status

study, disk, copy = sys.argv[1:]
folder = f"folder={disk}/run"

def mount(options):
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", disk], check=True)

def is_refused(*settings):
    try:
        hx.run(study, folder, *settings)
    except hx.UserError as error:
        print("REFUSED", error, flush=True)
        return True

size = 4
mount(f"size={size}k")
while is_refused():
    assert not list(Path(disk).rglob("*.partial"))
    size += 60 if size < 4500 else 3000
    mount(f"remount,size={size}k")
mount("remount,ro")
is_refused("explain.snapshots=3")
print(status(hx.Study.load(study, [folder]), "")[-1])
shutil.copytree(f"{disk}/run", copy)
"""


def test_disk_that_fills_in_every_stage_and_one_that_is_read_only(finished_channel, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    script = command(["-c", FILL_AND_GROW, finished_channel, disk, tmp_path / "run"])
    done = subprocess.run(
        ["unshare", "--mount", *script], env=environment(), capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stderr
    *full, read_only = [line for line in done.stdout.splitlines() if line.startswith("REFUSED")]
    assert all("the disk is full" in line for line in full)
    for stage in ("flow", "budget", "models", "explanations", "structures", "report"):
        assert any(f"/run/{stage}/" in line for line in full), stage
    assert "cannot be written: Read-only file system" in read_only
    assert "Next: open" in done.stdout
    for pattern in ("*.h5", "*.csv", "model.pt"):
        assert contents(tmp_path / "run", pattern) == contents(finished_channel.with_suffix(""), pattern)
