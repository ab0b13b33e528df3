"""The progress bar and messages that every command shares, on standard error."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from gsnhv_jax.cli.printable import printable
from gsnhv_jax.progress import Progress

# File and class names are users' text, so nothing printed is read as markup.
messages = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def tell(text: str) -> None:
    """Print lines that may hold users' text."""
    messages.print("\n".join(map(printable, text.split("\n"))))


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(f"  note: {record.getMessage()}")


@contextmanager
def notes_shown() -> Iterator[None]:
    """Print what the library logs for its user, above any progress bar."""
    log, handler = logging.getLogger("gsnhv_jax"), _Notes()
    log.addHandler(handler)
    log.propagate = False  # Or a handler that another library has set up prints it again.
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.propagate = True


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Yield `report(description, done, total)`, which draws one bar with the time left."""
    label = bars.TextColumn("{task.description}", markup=False)
    columns = (label, bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn())
    with bars.Progress(*columns, console=messages, transient=True, disable=not messages.is_terminal) as bar:
        task = bar.add_task("", total=None)

        def report(description: str, done: int, total: int) -> None:
            if done <= bar.tasks[task].completed:  # A new piece of work: the old speed no longer applies.
                bar.reset(task)
            bar.update(task, description=printable(description), completed=done, total=total)

        yield report
