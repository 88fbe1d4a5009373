"""Shapley values from each tile's loss, fitted on the players near it, with a cross-validated error."""

from collections.abc import Iterator

import numpy as np
import torch

from hpcxai.explain.engine import Attribution, relative
from hpcxai.explain.local_tiles import Tiles, block_sums
from hpcxai.explain.shapley import paired_regression

NEAREST = 32
"""The most players that one of the finest tiles is fitted on."""
RIDGES = (1e-5, 1e-2)
"""For games that pairing makes nearly linear, and for the others."""
PROBES = 8
CHUNK = 2**20
"""Tiles are fitted in batches whose designs hold about this many numbers."""


def widening_fit(tiles: Tiles, members: np.ndarray, differences: np.ndarray, tolerance: float) -> Attribution:
    """The first fit that meets the tolerance as the radius widens, or else the best.

    `members` (pair, player) starts with everyone. `differences` (pair, tile) is each tile's v(S) − v(not S).
    """
    fits = []
    for fit in _fits(tiles, members, differences):
        fits.append(fit)
        if fit.relative_error <= tolerance:
            break
    return min(fits, key=lambda fit: fit.relative_error)


def _fits(tiles: Tiles, members: np.ndarray, differences: np.ndarray) -> Iterator[Attribution]:
    """Each step doubles the tiles' edge, the radius and the players a tile, so the work hardly grows."""
    most = NEAREST
    while True:
        nearest, scales = tiles.nearby(most)
        for ridge in RIDGES:
            yield _fit(members, differences, nearest, scales, ridge)
        most *= 2
        # So few pairs could not tell more players apart.
        if len(tiles) == 1 or min(most, members.shape[1]) > 4 * len(members):
            return
        fields = torch.from_numpy(differences).unflatten(1, tiles.shape)
        tiles, differences = tiles.merged, block_sums(fields, 2, len(tiles.shape)).flatten(1).numpy()


def _fit(
    members: np.ndarray, differences: np.ndarray, nearest: np.ndarray, scales: np.ndarray, ridge: float
) -> Attribution:
    """φ = Σ over tiles of the b that minimises ‖y − X b‖² + ridge ‖b / scale‖², on the tile's nearest players."""
    pairs, players = members.shape
    probes = np.random.default_rng(0).normal(size=(players, PROBES))
    values, misses, shifts, doubts = np.zeros(players), np.zeros(pairs), np.zeros((players, pairs)), 0 * probes
    # Everyone against no one asks softly for the sum, since players beyond the radius hold a part of it.
    design = np.vstack([np.full(players, 0.5), paired_regression(members, np.zeros(pairs))[0]])
    step = max(CHUNK // (max(pairs, nearest.shape[1]) * nearest.shape[1]), 1)
    for part in (slice(start, start + step) for start in range(0, len(nearest), step)):
        near, scale, losses = nearest[part], scales[part, :, None], differences[:, part].astype(np.float64)
        columns = design.T[near] * scale
        observed = np.vstack([losses[0] / 2, paired_regression(members, losses)[1]]).T
        influence, left_out = _ridge(columns, observed, ridge)
        fitted = influence @ observed[:, :, None]
        values += _by_player(near, scale * fitted, players)[:, 0]
        misses += left_out.sum(axis=0)
        shifts += _by_player(near, scale * influence * left_out[:, None], players)
        doubts += _by_player(near, scale * _undetermined(columns, influence, fitted, probes[near]), players)
    change = float(differences[0].sum(dtype=np.float64))
    gap = float(values.sum()) - change
    error = np.sqrt(_cross_validated(misses[1:], shifts[:, 1:], gap) + np.mean(doubts**2, axis=1))
    size = relative(float(np.linalg.norm(error)), float(np.linalg.norm(values)))
    return Attribution(values, error, 2 * pairs, size, completeness_gap=relative(gap, change))


def _ridge(columns: np.ndarray, observed: np.ndarray, ridge: float) -> tuple[np.ndarray, np.ndarray]:
    """For each tile's Xᵀ (player, pair) and y (pair,): (XᵀX + ridge)⁻¹ Xᵀ, and what y misses a fit without it by."""
    players, pairs = columns.shape[1:]
    if pairs <= players:
        # The same through the smaller matrix, which also keeps 1 − leverage from cancelling.
        inverse = np.linalg.inv(columns.mT @ columns + ridge * np.eye(pairs))
        return columns @ inverse, (inverse @ observed[:, :, None])[:, :, 0] / np.einsum("tii->ti", inverse)
    influence = np.linalg.inv(columns @ columns.mT + ridge * np.eye(players)) @ columns
    fitted = (columns.mT @ (influence @ observed[:, :, None]))[:, :, 0]
    return influence, (observed - fitted) / np.maximum(1 - np.einsum("tkj,tkj->tj", influence, columns), 1e-12)


def _undetermined(columns: np.ndarray, influence: np.ndarray, fitted: np.ndarray, probes: np.ndarray) -> np.ndarray:
    """(tile, player, probe): the part that the fit would miss of random values, as large as those it found.

    Two neighbours that came and went together in every pair can trade their values, and no left-out pair shows it.
    All tiles take the same probes, since they would all err the same way.
    """
    determined = np.maximum(np.einsum("tkj,tkj->t", influence, columns), 1)[:, None, None]
    size = np.linalg.norm(fitted, axis=1, keepdims=True) / np.sqrt(determined)
    return size * (probes - influence @ (columns.mT @ probes))


def _by_player(nearest: np.ndarray, terms: np.ndarray, players: int) -> np.ndarray:
    """(tile, place, k) → (player, k)."""
    total = torch.zeros(players, terms.shape[2], dtype=torch.float64)
    return total.index_add_(0, torch.from_numpy(nearest.ravel()), torch.from_numpy(terms).flatten(0, 1)).numpy()


def _cross_validated(misses: np.ndarray, shifts: np.ndarray, gap: float) -> np.ndarray:
    """Each value's variance, from the fit's miss of each left-out pair (pair,) and its `shifts` (player, pair).

    The design's rows are isotropic but for their sum, so ‖error‖² ≤ mean(misses²) + gap² / n in expectation,
    whether the error comes from the radius, the ridge or the sampling.
    """
    players, pairs = shifts.shape
    jackknife = np.sum(shifts**2, axis=1)
    # A mean of so few heavy-tailed squares is usually too low, and the lowest of several fits more so.
    margin = 1 + 3 / np.sqrt(pairs)
    total = margin**2 * max(np.mean(misses**2) + gap**2 / players, jackknife.sum())
    # The jackknife tells where the sampling errs. What the radius leaves out could be any player's.
    shares = jackknife / jackknife.sum() if jackknife.any() else np.full(players, 1 / players)
    return total * (0.75 * shares + 0.25 / players)
