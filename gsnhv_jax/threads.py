"""Overlapping the work on several tiles while keeping their order."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

_MOST_THREADS = 16  # Each holds a tile in memory, and past this they only queue for Python's lock.
_IN_TURN = ContextVar("in_turn", default=False)
_share: int | None = None


def core_count() -> int:
    """Those that this process may use, which under SLURM can be far fewer than the machine has."""
    return _share or os.process_cpu_count() or 1


def limit_cores(count: int) -> None:
    """From now on, take this process's share of the machine to be `count` cores."""
    global _share
    _share = count


def thread_count(devices: int = 1) -> int:
    """One more than there are cores or devices, so that waiting for a device or a disk leaves none idle."""
    return max(min(core_count(), _MOST_THREADS), devices) + 1


@contextmanager
def one_at_a_time() -> Iterator[None]:
    """Within this, `ordered_map` starts no thread, so that each step can be timed by itself."""
    token = _IN_TURN.set(True)
    try:
        yield
    finally:
        _IN_TURN.reset(token)


def ordered_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: int | None = None
) -> Generator[Result]:
    """`map` in threads, a bounded way ahead of its consumer. Closing it waits for the calls under way."""
    if _IN_TURN.get():
        yield from map(function, items)
        return
    threads = threads or thread_count()
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            while pending and (len(pending) > threads or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
