"""Progress for long jobs whose output goes to a log, where a bar would show nothing."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from gsnhv_jax.cli.progress import messages, progress_bar, tell
from gsnhv_jax.progress import Progress

_SECONDS_APART = 15


@contextmanager
def bar_or_lines() -> Iterator[Progress]:
    """A bar on a terminal. Elsewhere a plain line as a piece of work starts and ends, and some between."""
    if messages.is_terminal:
        with progress_bar() as report:
            yield report
        return
    started = printed = time.monotonic()
    last_done = last_total = 0

    def print_line(description: str, done: int, total: int) -> None:
        nonlocal printed, last_done, last_total
        now = time.monotonic()
        if done in (total, 0) or done < last_done or total != last_total or now - printed >= _SECONDS_APART:
            tell(f"[{now - started:.0f} s] {description}: {done}/{total}")
            printed = now
        last_done, last_total = done, total

    yield print_line
