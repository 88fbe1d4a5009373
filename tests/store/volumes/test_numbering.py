import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcxai.store.volumes.numbering import common_step, number_snapshots


@pytest.mark.parametrize(
    ("times", "chosen", "numbers"),
    [
        ([0, 1.01, 2, 2.99], [0, 1, 2, 3], [0, 1, 2, 3]),
        ([0, 1, 1.5, 2, 2.5, 3, 4, 5, 6, 7], [0, 1, 3, 5, 6, 7, 8, 9], range(8)),
        ([0, 1, 2, 2.3, 3.3, 4.3, 9.3], range(7), [0, 1, 2, 4, 5, 6, 11]),
        ([0, 1, 2, 2, 3, 4], [0, 1, 2, 4, 5], range(5)),
        ([0, 1, 2, 3, 2, 3, 4, 5], [0, 1, 2, 3, 6, 7], [0, 1, 2, 3, 5, 6]),
        ([2, 0, 1], [1, 2, 0], range(3)),
    ],
    ids=["jitter", "finer", "gaps", "restart", "restart from earlier", "out of order"],
)
def test_known_cases(times, chosen, numbers):
    times = 700 + 0.3 * np.array(times)
    step = common_step(times, 0.02)
    assert step == pytest.approx(0.3, rel=0.02)
    found = number_snapshots(times, step, 0.02)
    assert (found.chosen, found.numbers) == (list(chosen), list(numbers))


@given(st.lists(st.sampled_from([1, 1, 1, 0.995, 0.5, 0.25, 0.7, 0, 3, 1.4]), max_size=40), st.integers(1, 41))
def test_consecutive_numbers_are_an_interval_apart_and_later_times_change_nothing(steps, cut):
    times = np.cumsum([5, *steps])
    found, earlier = (number_snapshots(part, 1.0, 0.02) for part in (times, times[:cut]))
    rises, gaps = np.diff(found.numbers), np.diff(times[found.chosen])
    assert (rises >= 1).all()
    assert (gaps > 0).all()
    assert (np.abs(gaps[rises == 1] - 1) <= 0.02 + 1e-9).all()
    assert len(found.chosen) + found.repeated + found.thinned == len(times)
    assert found.chosen[: len(earlier.chosen)] == earlier.chosen
    assert found.numbers[: len(earlier.numbers)] == earlier.numbers
    if 0 not in steps:  # No pair is given up that the snapshot before a gap could have had.
        assert not any((np.abs(times - time - 1) < 0.019).any() for time in times[found.chosen][:-1][rises > 1])
