"""Signals that ask a run to stop, held back until it can do so with nothing lost."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import jax
from jax.experimental.multihost_utils import process_allgather


class Preempted(SystemExit):
    """SIGTERM stopped the run once `step` was saved. Uncaught, it ends the process with the usual code."""

    def __init__(self, step: int) -> None:
        super().__init__(128 + signal.SIGTERM)
        self.step = step


@contextmanager
def held_back(number: signal.Signals) -> Iterator[threading.Event]:
    """Within the block the signal only sets this event. If that is still set at the end, it then acts."""
    received = threading.Event()
    handler = signal.getsignal(number)
    if handler is None or threading.current_thread() is not threading.main_thread():
        yield received  # Python can't take this signal over, or couldn't give it back.
        return
    signal.signal(number, lambda *_: received.set())
    try:
        yield received
    finally:
        signal.signal(number, handler)
    if received.is_set():
        signal.raise_signal(number)


def on_any_host(received: threading.Event) -> bool:
    """Whether any host got the signal. All must call this at the same step."""
    here = received.is_set()
    return bool(process_allgather(here).any()) if jax.process_count() > 1 else here
