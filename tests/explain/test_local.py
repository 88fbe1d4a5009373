"""Local Kernel SHAP against enumeration, and against planted games whose values are known."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import python
from torch import nn

import hpcxai as hx
from hpcxai.explain import local
from hpcxai.explain.games import RegionGame
from hpcxai.explain.local import local_shapley_values
from hpcxai.explain.local_tiles import Tiles
from hpcxai.explain.problem import Problem


def distance(result, exact):
    return np.linalg.norm(result.values - exact) / np.linalg.norm(exact)


def ring(players=11, device="cpu"):
    """Touching regions round a periodic x, on a plane that tiles do not divide, under two tanh convolutions."""
    torch.manual_seed(0)
    first, second = (nn.Conv3d(2, 2, (3, 1, 3), padding=(1, 0, 1), padding_mode="circular") for _ in range(2))
    model = nn.Sequential(first, nn.Tanh(), second, nn.Tanh())
    labels = np.zeros((7, 1, 33), int)
    labels[1:6, 0, : 3 * players] = np.repeat(np.arange(1, players + 1), 3)
    x, target = 2 * torch.randn(2, 2, *labels.shape)
    return Problem.of(model.to(device), x, 0.1 * target), labels


def enumerated(problem, labels):
    return hx.shapley_values(RegionGame(problem, labels), labels.max(), 2 ** labels.max()).values


def lattice(side=12):
    """side² regions of 2 × 2 cells, 6 cells apart, in a field of random values."""
    labels = np.kron(np.arange(1, side**2 + 1).reshape(side, side), np.pad(np.ones((2, 2), int), 2))
    return torch.from_numpy(np.random.default_rng(0).uniform(0.5, 1.5, (1, *labels.shape))), labels


def planted(model, x):
    return Problem(model, x, torch.zeros_like(x), torch.zeros(1, 1, 1, 1, dtype=x.dtype))


def own_shares(x, labels):
    """The values if the model is the identity."""
    return np.bincount(labels.ravel(), x.numpy().ravel() ** 2)[1:] / labels.size


def test_a_nonlinear_model_agrees_with_enumeration_within_the_stated_error():
    problem, labels = ring()
    exact = enumerated(problem, labels)
    results = [local_shapley_values(problem, labels, (False, True, True), tolerance=0.02, seed=s) for s in range(12)]
    errors, stated = np.array([(distance(result, exact), result.relative_error) for result in results]).T
    assert errors.max() < 0.02
    assert 1 < np.median(stated / errors) < 6
    assert np.mean([np.abs(result.values - exact) < 3 * result.standard_error for result in results]) > 0.95
    for result in results:
        assert result.converged
        assert result.samples <= 256
        assert result.completeness_gap == pytest.approx(result.values.sum() / exact.sum() - 1, abs=1e-5)


def test_weights_and_several_baselines_count_as_in_the_global_game():
    problem, labels = ring(10)
    weight, passes = torch.rand(7, 1, 33) ** 4, []
    problem = replace(problem, weight=weight / weight.mean(), baselines=0.3 * torch.randn(2, 2, 7, 1, 1))
    exact = enumerated(problem, labels)
    problem.model.register_forward_hook(lambda module, inputs, outputs: passes.append(len(outputs)))
    result = local_shapley_values(problem, labels, (False, True, True), budget=101)
    assert distance(result, exact) < 0.01
    assert result.samples == sum(passes) == 200


def test_neighbours_across_a_periodic_edge_need_no_more_passes():
    x, labels = lattice()
    problem = planted(lambda x: x * x.roll(6, -1), x)
    products = (x * x.roll(6, -1)).numpy().ravel() ** 2 / labels.size
    exact = sum(np.bincount(np.roll(labels, shift, 1).ravel(), products)[1:] for shift in (0, 6)) / 2
    wrapped = local_shapley_values(problem, labels, (False, True))
    assert wrapped.samples <= 64
    assert distance(wrapped, exact) <= wrapped.relative_error <= 0.01
    assert local_shapley_values(problem, labels, (False, False)).samples > wrapped.samples


def far_interaction(apart):
    """The loss in region 1 also holds a product with the region `apart` cells along x. And the exact values."""
    x, labels = lattice()
    first = torch.from_numpy(labels == 1)
    problem = planted(lambda x: torch.where(first, x * (1 + 9 * x.roll(-apart, -1) ** 2).sqrt(), x), x)
    exact = own_shares(x, labels)
    exact[[0, apart // 6]] += 9 / 2 * float((x * x.roll(-apart, -1))[0, first].square().sum()) / labels.size
    return problem, labels, exact


def test_an_interaction_beyond_the_radius_widens_it():
    problem, labels, exact = far_interaction(18)
    result = local_shapley_values(problem, labels, (True, True))
    assert distance(result, exact) <= result.relative_error <= 0.01
    assert result.samples < 2 * labels.max()  # So it was not the global fit that found it.


def test_an_interaction_across_the_box_shows_in_the_error_until_it_is_found():
    problem, labels, exact = far_interaction(36)
    early, late = (local_shapley_values(problem, labels, (True, True), max_budget=most) for most in (32, 4096))
    assert not early.converged
    assert 0.01 < distance(early, exact) <= early.relative_error
    assert late.converged
    assert distance(late, exact) < 0.01


def test_the_global_fit_takes_over_where_nothing_is_local(monkeypatch):
    monkeypatch.setattr(local, "MOST_KEPT", 20 * 81)  # The tiles of 20 pairs.
    x, labels = lattice(6)
    problem = planted(lambda x: x.mean(dim=(1, 2, 3), keepdim=True).expand_as(x), x * (x - 1))
    exact = hx.shapley_values(RegionGame(problem, labels), 36, 200, seed=1).values  # The game is quadratic.
    result = local_shapley_values(problem, labels, (True, True))
    assert result.samples == 128
    np.testing.assert_allclose(result.values, exact, rtol=1e-6)


def test_regions_that_the_model_does_not_read_get_zero():
    x, labels = lattice()
    read = torch.from_numpy(labels == 30)
    problem = planted(lambda x: nn.functional.avg_pool2d(x * read, 3, 1, 1), x)
    result = local_shapley_values(problem, labels, (True, True))
    whole = float(problem.error(x[None]))
    np.testing.assert_allclose(result.values, whole * (np.arange(1, 145) == 30), atol=1e-3 * whole)
    assert np.count_nonzero(result.values) < 40
    assert result.samples == 32


def test_a_model_that_reads_nothing_gives_zeros():
    x, labels = lattice(4)
    result = local_shapley_values(planted(torch.ones_like, x), labels, ())
    assert (result.relative_error, result.completeness_gap, result.converged) == (0, 0, True)
    assert not result.values.any()


@pytest.mark.parametrize("players", [0, 1, 4])
def test_few_players_are_enumerated(players):
    problem, labels = ring(players)
    result = local_shapley_values(problem, labels, (False, True, True))
    np.testing.assert_array_equal(result.values, enumerated(problem, labels))
    assert (len(result.values), result.samples, result.relative_error) == (players, 2**players, 0)


def test_labels_may_differ_by_component_broadcast_and_skip_numbers():
    x = torch.from_numpy(np.random.default_rng(1).normal(size=(2, 5, 42)))
    labels = 2 * (1 + np.arange(84).reshape(2, 1, 42) // 6)
    result = local_shapley_values(planted(lambda x: x, x), labels, ())
    assert distance(result, own_shares(x, np.broadcast_to(labels, x.shape))) < 1e-3
    assert not result.values[::2].any()


def test_nearby_players_are_those_of_brute_force():
    random = np.random.default_rng(0)
    labels = random.integers(1, 40, (18, 7, 37)) * (random.random((18, 7, 37)) < 0.01)
    tiles, cells = Tiles.of(labels, (False, True, True)), np.argwhere(labels)
    steps = np.abs(np.argwhere(np.ones(tiles.shape))[:, None] - cells // 4)
    steps[..., 1:] = np.minimum(steps, tiles.shape - steps)[..., 1:]
    expected = (0.2 ** steps.sum(axis=2) * (steps.max(axis=2) <= 3)) @ np.eye(40)[labels[labels > 0] - 1]
    expected /= expected.max(axis=1, keepdims=True)
    nearest, scales = tiles.nearby(5)
    np.testing.assert_allclose(scales, -np.sort(-expected)[:, :5])
    np.testing.assert_allclose(scales, np.take_along_axis(expected, nearest, 1) * (scales > 0))


def test_our_unets_supply_the_periodic_axes():
    torch.manual_seed(0)
    model = hx.UNet(1, 1, ("wall", "flat", "periodic"), width=2, levels=2)
    x, labels = lattice(6)
    arguments = model, x[:, :, None], x[:, :, None], labels[:, None]
    supplied, wrapped, unwrapped = (
        hx.kernel_shap(*arguments, local=True, budget=32, periodic=periodic).values
        for periodic in (None, (False, False, True), ())
    )
    np.testing.assert_array_equal(supplied, wrapped)
    assert not np.array_equal(supplied, unwrapped)
    assert model.training


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"periodic": True}, "periodic needs an entry"),
        ({}, {"budget": 15}, "Raise the budget to 32"),
        ({}, {"tolerance": 0}, "positive tolerance"),
        ({"target": torch.zeros(3)}, {}, "target on x's grid"),
        ({"model": torch.log}, {}, "not finite"),
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_bad_input_is_refused(change, options, message):
    x, labels = lattice(4)
    with pytest.raises(hx.UserError, match=message):
        local_shapley_values(replace(planted(lambda x: x, x), **change), labels, **{"periodic": (), **options})


def shared(world=None, device="cpu"):
    problem, labels = ring(device=device)
    result = local_shapley_values(problem, labels, (False, True, True), world=world)
    return np.r_[result.samples, result.values, result.standard_error]


@pytest.mark.mpi
def test_three_ranks_give_the_values_of_one(tmp_path):
    script = (
        f"import runpy, numpy, hpcxai; world = hpcxai.World.start('cpu'); test = runpy.run_path({__file__!r});"
        f"numpy.save(f'{tmp_path}/{{world.rank}}.npy', test['shared'](world))"
    )
    python("-c", script, ranks=3)
    expected = shared()
    assert expected[0] > 32  # The passes doubled.
    for rank in range(3):
        np.testing.assert_allclose(np.load(tmp_path / f"{rank}.npy"), expected, rtol=1e-4, atol=1e-7)


@pytest.mark.gpu
def test_a_gpu_gives_the_values_of_the_cpu():
    np.testing.assert_allclose(shared(device="cuda")[1:12], shared()[1:12], rtol=0.02, atol=1e-4)
