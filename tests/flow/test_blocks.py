import numpy as np
import pytest
import scipy.signal
import scipy.stats

from hpcxai.flow.blocks import Blocks, consecutive_blocks, correlation_time


def blocks_of(values):
    runs = consecutive_blocks(range(len(values)))
    return Blocks({"a": np.array([values[run].sum() for run in runs]), "snapshots": np.array([*map(len, runs)])})


def correlated(random, count, time):
    return scipy.signal.lfilter([1], [1, -np.exp(-1 / time)], random.normal(size=count + 500))[500:]


def test_interval_of_a_mean_is_students_interval_of_the_block_means():
    values = np.random.default_rng(0).normal(size=200)
    value, margin = blocks_of(values).merged(np.inf).estimate(lambda means: means["a"])
    low, high = scipy.stats.ttest_1samp(values.reshape(10, 20).mean(axis=1), 0).confidence_interval()
    assert (value - margin, value + margin) == pytest.approx((low, high))


def test_correlation_time_of_a_known_process():
    values = correlated(np.random.default_rng(1), 100_000, 20)
    assert correlation_time(0.5 * np.arange(len(values)), values) == pytest.approx(10, rel=0.15)


@pytest.mark.parametrize("count", [10, 60, 300, 2000])
def test_intervals_hold_the_true_mean_of_correlated_series_short_and_long(count):
    random, hits, naive = np.random.default_rng(2), [], []
    for _ in range(300):
        values = correlated(random, count, 20)
        value, margin = blocks_of(values).merged(count / 20).estimate(lambda means: means["a"])
        hits.append(abs(value) < margin)
        naive.append(abs(value) < 1.96 * scipy.stats.sem(values))
    assert np.mean(naive) < 0.4 < 0.92 < np.mean(hits) < 0.98


def test_one_snapshot_has_no_interval():
    assert blocks_of(np.ones(1)).merged(5).estimate(lambda means: means["a"]) == (1, np.inf)
