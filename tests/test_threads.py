import threading
from contextlib import closing
from itertools import count, islice

import pytest

from gsnhv_jax.threads import ordered_map


def test_results_keep_their_order_though_later_ones_finish_first():
    second_done = threading.Event()

    def work(item):
        if item == 0:
            assert second_done.wait(30)
        second_done.set()
        return item

    assert list(ordered_map(work, range(9), threads=2)) == list(range(9))


def test_it_runs_only_a_little_ahead_and_stops_when_closed():
    started = []
    with closing(ordered_map(started.append, count(), threads=3)) as results:
        list(islice(results, 5))
    assert len(started) <= 5 + 3


def test_an_error_comes_in_its_turn():
    results = ordered_map(lambda item: 6 // item, [3, 0, 1])
    assert next(results) == 2
    with pytest.raises(ZeroDivisionError):
        next(results)
