"""Threads, and structures found while their map is in memory, change no result."""

import shutil

import pytest
from support import contents

import hpcxai as hx
from hpcxai.device import Device
from hpcxai.flow.statistics import MeanFlow
from hpcxai.parallel import threads
from hpcxai.stages import budget, sets, structures
from hpcxai.stages.streaming import streamer
from hpcxai.store.reader import read_arrays

KEY = ("gradient_shap", "production")


def test_snapshots_side_by_side_give_the_same_files(finished_channel, copy_of, monkeypatch):
    study = hx.Study.load(copy_of(finished_channel, "budget", "structures"))
    monkeypatch.setattr(threads, "FEWEST_CELLS", 0)
    monkeypatch.setattr(sets, "REMEMBERED_BYTES", 0)
    for stage in (budget, structures):
        stage.run(study, hx.World(Device(threads=3)))
    for name in ("budget", "structures"):
        assert contents(study.folder / name) == contents(finished_channel.with_suffix("") / name)


def test_structures_of_a_map_in_memory_are_taken_over(finished_channel, copy_of, monkeypatch):
    path = copy_of(finished_channel, "structures")
    settings = ("train.targets=[production]", "structures.classical=[]", "explain.keep=1")
    study = hx.Study.load(path).with_overrides(settings)
    maps = hx.open_series(study.explanation_record(*KEY).folder)
    index, values = maps.indices[1], maps.read(maps.indices[1])
    maps.path(index).unlink()
    hx.explain(path, *settings)
    shutil.rmtree(study.folder / "structures", ignore_errors=True)
    hx.find_structures(path, *settings)
    expected = contents(study.folder / "structures")
    shutil.rmtree(study.folder / "structures")

    context = sets.Context(
        study, hx.open_series(study.snapshots_folder), MeanFlow.read(study.budget_record.folder), hx.World()
    )
    arrays = streamer(context, *KEY)(index, values)
    streamed = hx.open_series(study.stream_record(*KEY).folder).path(index)
    for name, stored in read_arrays(streamed)[0].items():
        assert arrays[name] == pytest.approx(stored, rel=1e-6, abs=0)
    labelled, original = [], sets.hot_regions
    monkeypatch.setattr(sets, "hot_regions", lambda *given: labelled.append(1) or original(*given))
    hx.find_structures(path, *settings)
    assert (contents(study.folder / "structures"), len(labelled)) == (expected, 1)
