import numpy as np
import pytest
import scipy.ndimage
import skimage.measure
from hypothesis import given
from hypothesis import strategies as st

import hpcxai as hx
from hpcxai.parallel.world import World
from hpcxai.structures.percolation import find_peak, pooled_percolation


def flood_fill(mask, periodic):
    labels = np.zeros(mask.shape, int)
    for seed in zip(*np.nonzero(mask), strict=True):
        waiting, number = [] if labels[seed] else [seed], labels.max() + 1
        while waiting:
            cell = waiting.pop()
            if all(0 <= i < n for i, n in zip(cell, mask.shape, strict=True)) and mask[cell] and not labels[cell]:
                labels[cell] = number
                for axis, wraps in enumerate(periodic):
                    for index in (cell[axis] - 1, cell[axis] + 1):
                        waiting.append((*cell[:axis], index % mask.shape[axis] if wraps else index, *cell[axis + 1 :]))
    return labels


@st.composite
def small_fields(draw):
    shape = draw(st.lists(st.integers(1, 7), min_size=1, max_size=3))
    random = np.random.default_rng(draw(st.integers(0, 10**6)))
    return random.integers(0, 8, shape) / 4, [draw(st.booleans()) for _ in shape]


@given(small_fields(), st.floats(-1, 2))
def test_labels_equal_a_flood_fill(case, threshold):
    field, periodic = case
    labels, count = hx.label(field > threshold, periodic)
    np.testing.assert_array_equal(labels, flood_fill(field > threshold, periodic))
    assert count == labels.max()


@pytest.mark.parametrize("share", [0.1, 0.3, 0.7])
def test_labels_equal_scikit_images(share):
    mask = (np.random.default_rng(0).random((41, 23, 30)) < share).transpose(2, 0, 1)
    np.testing.assert_array_equal(hx.label(mask)[0], skimage.measure.label(mask, connectivity=1))


@given(small_fields(), st.lists(st.sampled_from(np.arange(-1, 9) / 4), min_size=1, max_size=9), st.floats(0, 6))
def test_sweep_equals_labelling_each_threshold(case, thresholds, smallest):
    field, periodic = case
    volumes = np.random.default_rng(0).integers(1, 4, field.shape[:1] + (1,) * (field.ndim - 1))
    sweep = hx.percolation(field, thresholds, periodic, volumes, smallest)
    for index, threshold in enumerate(thresholds):
        sizes = np.bincount(flood_fill(field > threshold, periodic).ravel(), (volumes + 0 * field).ravel())[1:]
        sizes = sizes[sizes >= smallest]
        assert sweep.counts[index] == len(sizes)
        assert sweep.largest_fraction[index] == pytest.approx(sizes.max() / sizes.sum() if len(sizes) else 0)


def test_sweep_of_a_large_field_with_holes_equals_scipy():
    field = scipy.ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(40, 50, 60)), 1.2).astype("f4")
    field[::7, ::5, ::3] = np.nan
    thresholds = np.linspace(-0.2, 0.4, 300)
    sweep = hx.percolation(field, thresholds)
    assert sweep.counts[::13].tolist() == [scipy.ndimage.label(field > h)[1] for h in thresholds[::13]]
    assert sweep.has_peak
    assert sweep.counts[thresholds == sweep.best] > 0.95 * sweep.counts.max()


@pytest.mark.parametrize(
    ("counts", "peak"),
    [
        ([900, 5000, 2000, 1000, 990, 995, 1010, 900, 700, 705, 20, 22, 3], 6),  # Noise, a weak peak, two bumps.
        ([1, 3, 3, 1], 1),
        ([9, 7, 5, 1], None),
        ([1, 2, 4, 4], None),
        ([0, 0, 0], None),
    ],
)
def test_peak_is_the_highest_clear_one(counts, peak):
    assert find_peak(np.arange(len(counts)), np.array(counts), 0.87 ** np.arange(len(counts))) == peak


def test_range_widens_to_find_a_peak_and_else_keeps_the_top_tenth():
    spikes = np.ones((1, 40, 40), np.float32)
    spikes[0, ::8] = 200
    spikes[0, ::8, ::2] = 1000
    spikes[0, 8:] = np.where(np.arange(32)[:, None] % 16 == 0, spikes[0, 8:], 1)
    ramp = np.linspace(1, 2, 1600, dtype=np.float32).reshape(1, 40, 40)
    found, none = (
        pooled_percolation(lambda _, f=f: [f], [0], World(), [False] * 3, np.ones(1), 0) for f in (spikes, ramp)
    )
    assert found.has_peak
    assert 200 <= found.best < 1000
    assert not none.has_peak
    assert none.best == pytest.approx(1.9, abs=1e-3)


def test_bad_arguments_are_named():
    with pytest.raises(hx.UserError, match="one entry for each axis"):
        hx.label(np.ones((3, 3)), (False, True, True))
    with pytest.raises(hx.UserError, match="thresholds"):
        hx.percolation(np.ones(3), [])
