import threading

import pytest
import torch

from hpcxai.device import Device, blas
from hpcxai.parallel.prefetch import Lookahead, behind, prefetched
from hpcxai.parallel.threads import available, cores_for_torch


def test_a_reader_starts_no_threads_of_torch_or_blas_and_gives_the_caller_its_own_back():
    def threads(*_):
        return torch.get_num_threads(), {each.num_threads for each in blas().lib_controllers}, available()

    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        with blas().limit(limits=2):
            assert next(prefetched(threads, range(5), Device())) == (1, {1}, 2)
            assert threads() == (2, {2}, 2)
            with cores_for_torch():
                assert Lookahead(threads, Device())[0] == (1, {1}, 1)
                assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)


def test_tasks_overlap_the_work_and_end_in_order_even_if_it_fails():
    done, worked = [], threading.Event()

    def work():
        with behind(Device()) as write:
            write(lambda: done.append(worked.wait(60)), lambda: done.append(2))
            worked.set()
            write(lambda: done.append(3))
            raise KeyError

    with pytest.raises(KeyError):
        work()
    assert done == [True, 2, 3]


@pytest.mark.parametrize("more", [0, 1])
def test_nothing_is_written_after_a_failure(more):
    done = []

    def work():
        with behind(Device()) as write:
            write(lambda: 1 / 0, lambda: done.append("its checkpoint"))
            for _ in range(more):
                write(lambda: done.append("the next snapshot"))

    with pytest.raises(ZeroDivisionError):
        work()
    assert not done


def test_lookahead_loads_an_expected_item_once_and_survives_a_wrong_guess():
    loaded = []
    ahead = Lookahead(lambda item: loaded.append(item) or 1 / item, Device())
    ahead.following = {1: 2, 2: 0}
    assert [ahead[item] for item in (1, 2, 4)] == [1, 0.5, 0.25]
    assert loaded == [1, 2, 0, 4]
