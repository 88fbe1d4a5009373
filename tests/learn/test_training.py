import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import python

import hpcxai as hx
from hpcxai.flow.fluctuations import Fluctuations
from hpcxai.flow.quantities import quantity
from hpcxai.learn import trainer as trainer_module
from hpcxai.learn.batches import Batches
from hpcxai.learn.data import Frames
from hpcxai.learn.predictor import load_tensors
from hpcxai.learn.settings import TrainSettings
from hpcxai.learn.skill import score
from hpcxai.learn.split import Split, spread
from hpcxai.learn.trainer import Stepper, Trainer


@given(st.integers(40, 400), st.integers(1, 3), st.sets(st.integers(0, 20), max_size=2))
def test_split_shares_no_frame_and_spans_no_gap(count, horizon, missing):
    indices = [i for i in range(count) if i not in missing]
    split = Split.choose(indices, TrainSettings(horizon=horizon), seed=0)
    parts = split.training, split.validation, split.unseen(indices)
    assert all(i + step in indices for part in parts for i in part for step in range(horizon + 1))
    assert max(parts[0]) + horizon + 1 < min(parts[1])
    assert max(parts[1]) + horizon + 1 < min(parts[2])


@given(st.integers(0, 200), st.integers(1, 200))
def test_spread_grows_without_dropping_any(size, count):
    chosen = spread(range(size), count)
    assert len(set(chosen)) == min(size, count)
    assert spread(range(size), count + 5)[:count] == chosen
    assert np.diff([*sorted(chosen), size]).max(initial=0) <= 2 * size / count + 1


@pytest.fixture(scope="module")
def series(finished_channel):
    return hx.open_series(finished_channel.with_suffix(""))


def trainer_of(series, checkpoint, target="production", world=None, **options):
    settings = TrainSettings(**{"width": 2, "levels": 2, "epochs": 3, **options})
    split = Split.choose(series.indices, settings, 0)
    return Trainer(series, split, quantity(target), settings, 0, world or hx.World(), checkpoint)


@pytest.mark.parametrize("target", ["velocity", "production", "velocity_pressure_gradient"])
def test_shifted_and_reflected_samples_obey_the_same_physics(series, target):
    mean = hx.MeanFlow.of_series(series, series.indices, hx.World()).symmetric(series.grid)
    frames = Frames(series, quantity(target), mean, hx.World().device)
    same_time = TrainSettings(batch=12).model_copy(update={"horizon": 0})
    batch = Batches(frames, series.indices[:12], same_time, 0, hx.World())[0]
    for velocity, moved in zip(batch.velocity.numpy(), batch.target.numpy(), strict=True):
        recomputed = quantity(target)(Fluctuations(velocity, mean, series.grid, series.viscosity))
        # Without the stored pressure, this coarse grid gives Π only roughly.
        assert np.std(recomputed - moved) < (0.5 if "pressure" in target else 1e-4) * np.std(moved)
    halves = torch.stack([frames[i].velocity[1, [3, -4]].square().sum((1, 2)) for i in series.indices[:12]])
    assert 0 < sum(torch.isclose(v[1, 3].square().sum(), halves[:, 1]).any() for v in batch.velocity) < 12


def test_crops_keep_their_cut_edges_out_of_the_loss(series, tmp_path):
    batch = trainer_of(series, tmp_path / "c.pt", crop=(8, 12), crops=3, crop_margin=2).batches[0]
    assert batch.velocity.shape == (6, 3, 25, 12, 8)
    assert (batch.weight[0, 0, 5] > 0).tolist() == np.pad(np.ones((8, 4), bool), 2).tolist()
    assert float(batch.weight.sum()) == pytest.approx(1)


def test_reused_pairs_are_read_once_and_give_new_windows(series, tmp_path, monkeypatch):
    once, thrice = (trainer_of(series, tmp_path / "c.pt", crop=(8, 12), reuse=n).batches for n in (None, 3))
    assert thrice.steps_an_epoch == 3 * once.steps_an_epoch
    read, pair = [], thrice.frames.pair
    monkeypatch.setattr(thrice.frames, "pair", lambda index, horizon: read.append(index) or pair(index, horizon))
    batches = [batch.velocity for batch in thrice.stream(range(1, 5))]
    assert len(read) == len(set(read)) == 4
    assert len({float(batch.sum()) for batch in batches}) == 4
    assert torch.equal(batches[2], once[1].velocity)


@pytest.mark.parametrize("recipe", [{}, {"reuse": 2, "optimizer": "muon"}])
def test_training_that_is_interrupted_within_an_epoch_ends_with_the_same_weights(series, tmp_path, monkeypatch, recipe):
    whole = trainer_of(series, tmp_path / "whole.pt", **recipe)
    whole.fit()
    monkeypatch.setattr(trainer_module, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(trainer_module, "STEPS_BETWEEN_CHECKS", 1)
    step, calls = Stepper.step, iter(range(1, 100))

    def failing(*arguments):
        if next(calls) in (3, 6, 9, 12):
            raise KeyboardInterrupt
        return step(*arguments)

    monkeypatch.setattr(Stepper, "step", failing)
    for _ in range(4):
        with pytest.raises(KeyboardInterrupt):
            trainer_of(series, tmp_path / "parts.pt", **recipe).fit()
    parts = trainer_of(series, tmp_path / "parts.pt", **recipe)
    parts.fit()
    torch.testing.assert_close(parts.predictor.state_dict(), whole.predictor.state_dict(), rtol=0, atol=0)
    assert parts.history == [pytest.approx(row) for row in whole.history]


def test_early_stopping_keeps_the_best_epoch(series, tmp_path):
    trainer = trainer_of(series, tmp_path / "c.pt", epochs=200, patience=1, learning_rate=0.2, schedule="constant")
    trainer.fit()
    assert len(trainer.history) == trainer.best_epoch + 1 < 200
    best = score(trainer_module.rebuild(trainer.best), trainer.frames, trainer.split.validation, hx.World())
    assert best["relative_l2"]["network"] == pytest.approx(min(row["validation"] for row in trainer.history))


def test_scores_equal_their_definitions(series, finished_channel):
    predictor = hx.load_predictor(finished_channel.with_suffix("") / "models/production/model.pt")
    mean, weights = predictor.scaling.mean, series.grid.y.weights[:, None, None]
    now, later = (hx.tke_budget(series.read(i), series.grid, series.viscosity, mean)["production"] for i in (13, 14))
    forecast = predictor(torch.from_numpy(series.read(13))[None]).detach().numpy()
    fluctuation = later - predictor.scaling.target_mean
    skill = score(predictor, Frames(series, quantity("production"), mean, hx.World().device), [13], hx.World())
    for name, field in (("network", forecast), ("persistence", now)):
        expected = np.sqrt((weights * (field - later) ** 2).sum() / (weights * fluctuation**2).sum())
        assert skill["relative_l2"][name] == pytest.approx(expected, rel=1e-5)
        assert skill["paper_error"][name] == pytest.approx(
            np.abs(field - later).mean() / np.abs(fluctuation).max(), rel=1e-5
        )


def test_truncated_or_altered_checkpoint_is_refused(finished_channel, tmp_path):
    whole = (finished_channel.with_suffix("") / "models/production/checkpoint.pt").read_bytes()
    middle = len(whole) // 2
    for damaged in (whole[:middle], whole[:middle] + bytes(4096) + whole[middle + 4096 :]):
        (tmp_path / "checkpoint.pt").write_bytes(damaged)
        with pytest.raises(hx.UserError, match=r"checkpoint\.pt: is missing or damaged"):
            load_tensors(tmp_path / "checkpoint.pt")


ONE_BATCH = """
import sys, pathlib, torch, hpcxai as hx
from hpcxai.flow.quantities import quantity
from hpcxai.learn.settings import TrainSettings
from hpcxai.learn.skill import score
from hpcxai.learn.split import Split
from hpcxai.learn.trainer import Trainer
from hpcxai.parallel.torch_group import process_group, torch_device
torch.backends.cudnn.allow_tf32 = False
world, series, results = hx.World.start(sys.argv[3]), hx.open_series(sys.argv[1]), []
torch_device(world)
with process_group(world):
    for batch in (2, 5):  # Of three ranks, one has no sample; then all have, unevenly.
        settings = TrainSettings(width=4, levels=2, batch=batch, precision="float32")
        split = Split.choose(series.indices, settings, 0)
        trainer = Trainer(series, split, quantity("dissipation"), settings, 0, world, pathlib.Path("none.pt"))
        trainer.stepper.backward(trainer.batches[0])
        skill = score(trainer.predictor, trainer.frames, split.training, world)
        gradients = torch.cat([p.grad.ravel() for p in trainer.predictor.parameters()]).cpu()
        results += [gradients / gradients.norm(), gradients.norm(), *skill.values()]
    del trainer
assert not any("gloo" in path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm"))
if world.rank == world.size - 1:
    torch.save(results, sys.argv[2])
"""


@pytest.fixture(scope="module")
def one_batch(series, tmp_path_factory):
    def run(ranks, device):
        path = tmp_path_factory.mktemp("batch") / "result.pt"
        python("-c", ONE_BATCH, series.folder, path, device, ranks=ranks)
        return torch.load(path)

    return run, run(1, "cpu")


@pytest.mark.parametrize(
    ("ranks", "device"),
    [
        *(pytest.param(ranks, "cpu", marks=pytest.mark.mpi) for ranks in (2, 3)),
        *(pytest.param(ranks, "cuda", marks=pytest.mark.gpu) for ranks in (1, 2)),
    ],
)
def test_gradients_and_scores_do_not_depend_on_ranks_or_device(one_batch, ranks, device):
    run, expected = one_batch
    torch.testing.assert_close(run(ranks, device), expected, rtol=1e-4, atol=5e-5)
