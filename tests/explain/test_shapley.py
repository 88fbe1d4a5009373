import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import hpcxai as hx


def polynomial_game(players, seed, terms=40):
    """A sum of games that one to four players win together, and its values: an equal share of each."""
    random = np.random.default_rng(seed)
    teams = [random.choice(players, min(players, 1 + term % 4), replace=False) for term in range(terms)]
    prizes, values = random.normal(size=terms), np.zeros(players)
    for team, prize in zip(teams, prizes, strict=True):
        values[team] += prize / len(team)
    return lambda s: 3 + prizes @ np.array([s[:, team].all(axis=1) for team in teams]), values


@given(st.integers(1, 6), st.integers(0, 1000))
def test_exact_values_equal_the_mean_over_all_orders(players, seed):
    game, values = polynomial_game(players, seed)
    orders = np.array(list(itertools.permutations(range(players))))
    brute = [np.mean(game(orders <= orders[:, [i]]) - game(orders < orders[:, [i]])) for i in range(players)]
    result = hx.shapley_values(game, players, budget=64)
    np.testing.assert_allclose(result.values, brute, atol=1e-10)
    np.testing.assert_allclose(values, brute, atol=1e-10)
    assert not result.standard_error.any()


@pytest.mark.parametrize("scale", [1, 1e-8])
@pytest.mark.parametrize(("players", "budget"), [(30, 512), (30, None), (2000, 4400)])
def test_additive_game_returns_every_value(players, budget, scale):
    worths = scale * np.random.default_rng(0).normal(size=players)
    np.testing.assert_allclose(
        hx.shapley_values(lambda s: s @ worths, players, budget).values, worths, atol=1e-8 * scale
    )


@pytest.mark.parametrize(("players", "budget"), [(10, 256), (30, 128), (30, 512), (30, 4096)])
def test_standard_errors_cover_the_true_error(players, budget):
    scores = []
    for seed in range(40):
        game, values = polynomial_game(players, seed)
        result = hx.shapley_values(game, players, budget, seed)
        assert result.values.sum() == pytest.approx(values.sum())
        scores.append(np.abs(result.values - values) / result.standard_error)
    assert 0.62 < np.mean(np.array(scores) < 1) < 0.80
    assert 0.92 < np.mean(np.array(scores) < 1.96) < 0.99


def test_budget_is_spent_and_a_tolerance_is_met():
    game, values = polynomial_game(25, 0)
    sizes = []
    hx.shapley_values(lambda s: sizes.append(len(s)) or game(s), 25, budget=600)
    assert sum(sizes) == 600
    result = hx.shapley_values(game, 25, tolerance=0.02)
    assert result.converged
    assert np.linalg.norm(result.values - values) < 0.03 * np.linalg.norm(values)
    assert not hx.shapley_values(game, 25, tolerance=1e-6, max_budget=300).converged


def test_tight_tolerance_ends_in_enumeration():
    game, values = polynomial_game(11, 0)
    np.testing.assert_allclose(hx.shapley_values(game, 11, tolerance=1e-9).values, values, atol=1e-10)


def test_no_player_and_one_player():
    assert hx.shapley_values(lambda s: np.ones(len(s)), 0).values.shape == (0,)
    assert hx.shapley_values(lambda s: 2 + 5 * s[:, 0], 1, budget=2).values.tolist() == [5]


def test_too_small_a_budget_is_an_error_and_never_a_guess():
    worths = np.arange(12.0)
    with pytest.raises(hx.UserError, match="does not determine"):
        hx.shapley_values(lambda s: s @ worths, 12, budget=20)
    refused = 0
    for seed in range(30):
        try:
            np.testing.assert_allclose(hx.shapley_values(lambda s: s @ worths, 12, 24, seed).values, worths, atol=1e-7)
        except hx.UserError:
            refused += 1
    assert 0 < refused < 30


def test_game_that_gives_nan_is_refused():
    with pytest.raises(hx.UserError, match="not finite"):
        hx.shapley_values(lambda s: np.full(len(s), np.nan), 3)


def test_regions_get_the_error_that_they_remove():
    x = np.arange(24.0).reshape(2, 3, 4)
    labels = np.array([[0, 1, 1, 0], [2, 2, 0, 0], [0, 0, 0, 3]])
    result = hx.kernel_shap(torch.nn.Identity(), x, x, labels, baseline=1.0)
    np.testing.assert_allclose(result.values, [-((x - 1)[:, labels == n] ** 2).sum() / 24 for n in (1, 2, 3)])
