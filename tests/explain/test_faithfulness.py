import numpy as np
import pytest
import torch

import hpcxai as hx
from hpcxai.explain.faithfulness import REMOVED, likeness, removal_errors, shuffled
from hpcxai.explain.problem import Problem

REGION = np.zeros((10, 10, 20), bool)
REGION[2:6, 5:, :5] = True  # A twentieth of the cells.


class ReadsOneRegion(torch.nn.Module):
    def forward(self, x):
        return x[:, :1] * torch.from_numpy(REGION)


def test_map_of_a_model_that_reads_one_region_finds_it_and_beats_the_other_rankings():
    random = np.random.default_rng(0)
    x = random.normal(size=(3, *REGION.shape)).astype(np.float32)
    model, target = ReadsOneRegion(), x[:1] * REGION
    heat = np.linalg.norm(hx.gradient_shap(model, x, target, samples=8).values, axis=0)
    np.testing.assert_array_equal(heat > 0, REGION)

    scores = {"map": heat, "speed": np.linalg.norm(x, axis=0), "random": random.random(REGION.shape)}
    errors = removal_errors(Problem.of(model, x, target), scores)
    for name, score in scores.items():
        lost = np.cumsum(target.ravel()[np.argsort(-score.ravel())] ** 2) / REGION.size
        np.testing.assert_allclose(errors[name], lost[np.rint(np.multiply(REMOVED, 2000)).astype(int) - 1], atol=1e-7)
    whole, at = (target**2).mean(), REMOVED.index(0.05)
    assert (*errors["ends"], errors["map"][at]) == pytest.approx((0, whole, whole))
    assert max(errors["speed"][at], errors["random"][at]) < 0.3 * whole


def test_shuffling_keeps_each_layers_weights_and_leaves_the_model_alone():
    model = hx.UNet(3, 1, ("wall", "periodic", "periodic"), 4, 2)
    before = [p.clone() for p in model.parameters()]
    for old, kept, new in zip(before, model.parameters(), shuffled(model, 0).parameters(), strict=True):
        assert torch.equal(old, kept)
        assert torch.equal(old.flatten().sort().values, new.flatten().sort().values)
        assert torch.equal(old, new) == (old.ndim == 1)


def test_likeness_is_one_for_the_same_order_and_chance_for_unrelated_maps():
    a, b = np.random.default_rng(0).random((2, 50_000))
    assert likeness(a, a**3) == pytest.approx([1, 1])
    assert likeness(a, b) == pytest.approx([0, 0.1], abs=0.015)
