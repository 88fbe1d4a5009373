import base64
import gzip
from types import SimpleNamespace

import numpy as np
import pytest

import hpcxai as hx
from hpcxai.report.explorer import MOST_BYTES, Explorer
from hpcxai.report.results import Results
from hpcxai.report.stored_maps import StoredMaps
from hpcxai.store import sparse
from hpcxai.store.reader import read_arrays
from hpcxai.store.writer import write_arrays


def test_papers_size_stays_within_the_bound_even_for_noise(finished_channel):
    """18,000 snapshots of 384 × 201 × 288 points, and nine sets. Broadcasting keeps the fields small."""
    results = Results(hx.Study.load(finished_channel))
    grid = results.grid = hx.Grid.channel(1 - np.cos(np.linspace(0, np.pi, 201)), 384, 288, 8 * np.pi, 3 * np.pi)
    results.wall = SimpleNamespace(length=1 / 125, time=1.0)
    results.sets, results.shared_snapshots = (results.sets * 2)[:9], list(range(18_000))
    explorer = Explorer(results)
    assert len(explorer.snapshots) >= 3
    assert len(explorer.snapshots) * explorer.frame_bytes <= MOST_BYTES

    noise = np.random.default_rng(0).normal(size=grid.shape[1:]).astype(np.float32)
    field, labels = (np.broadcast_to(values, grid.shape) for values in (noise, (noise > 0).astype(np.int8)))
    explorer._fields = lambda snapshot, names: [[field] * 3] * len(names)
    results.stored = lambda each: SimpleNamespace(heat=lambda snapshot: field, whole={0})
    results.sets = [SimpleNamespace(name="noise", labels=SimpleNamespace(read=lambda snapshot: [labels]))]
    explorer.sources = explorer.sources[:1]
    frame = explorer.frame(0)
    assert 0 < frame["parts"]["surface/noise"]["triangles"][1] <= 3 * explorer.triangles
    assert explorer.frame_bytes / 2 < len(gzip.decompress(base64.b64decode(frame["content"]))) <= explorer.frame_bytes


def test_whole_maps_come_before_streamed_ones(finished_channel):
    results = Results(hx.Study.load(finished_channel))
    whole = results.shared_snapshots
    results.shared_snapshots = list(range(1000))
    chosen = Explorer(results).snapshots
    assert set(whole) < set(chosen)
    assert max(chosen) == pytest.approx(1000, abs=300)


def test_players_stored_sparsely_give_the_same_map(finished_jet, copy_of):
    """As they are with explain.keep."""
    study = hx.Study.load(copy_of(finished_jet))
    players = hx.open_series(study.explanation_record("kernel_shap", "velocity").folder)
    index = players.indices[0]
    expected = StoredMaps(study, "kernel_shap", "velocity", [index]).heat(index)
    arrays, attributes = read_arrays(players.path(index))
    write_arrays(players.path(index), sparse.pack("labels", arrays.pop("labels")) | arrays, attributes, players.grid)
    assert expected.any()
    np.testing.assert_array_equal(StoredMaps(study, "kernel_shap", "velocity", [index]).heat(index), expected)
