"""One job over many slides, here or on a Dask cluster. A slide that fails does not stop the others."""

import errno
import multiprocessing
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from gsnhv_jax.errors import InputError
from gsnhv_jax.progress import Progress
from gsnhv_jax.slides.files import IMAGE_SUFFIXES
from gsnhv_jax.slides.inputs import Source
from gsnhv_jax.threads import core_count, ordered_map

_SMALL_FILE = 4 * 2**20
_IMAGES_A_WORKER = 64  # Fewer would not pay for starting it.
_MOST_WORKERS = 8  # Each takes up to a gigabyte.


@dataclass(frozen=True)
class Outcome:
    """What became of one slide: a summary, or else one line that says what went wrong."""

    source: Source
    summary: dict[str, Any] | None = None
    error: str | None = None
    skipped: bool = False  # It had been finished before.
    notes: tuple[str, ...] = ()  # What the user should know besides.


# Does one slide. For a cluster it must be picklable, hold absolute paths, and import JAX only when called.
Job = Callable[[Source, Progress | None], Outcome]


def run_cohort(
    job: Job,
    sources: Sequence[Source],
    *,
    scheduler: str | None = None,
    progress: Progress | None = None,
    portable: Job | None = None,
) -> Generator[Outcome]:
    """Yield an outcome for each of `sources`: in order here, as they finish on a cluster.

    `portable` is the same job for other processes of this machine, if they can run it.
    """
    if scheduler is not None:
        from gsnhv_jax.jobs.cluster import run_on_cluster

        yield from run_on_cluster(job, sources, scheduler, progress)
        return
    done = 0
    for small, group in groupby(sources, lambda source: len(sources) > 1 and _is_small(source.path)):
        if small:
            for outcome in _small_images(job, list(group), portable):
                done += 1
                if progress:
                    progress("images", done, len(sources))
                yield outcome
        else:
            for source in group:
                done += 1
                yield attempt(job, source, _prefixed(progress, f"{source.name} ({done} of {len(sources)})"))


def _small_images(job: Job, sources: Sequence[Source], portable: Job | None) -> Iterator[Outcome]:
    workers = min(core_count(), _MOST_WORKERS, len(sources) // _IMAGES_A_WORKER)
    # A worker of the caller's own pool may start no process.
    if portable is None or workers < 2 or multiprocessing.current_process().daemon:
        return side_by_side(job, sources)
    from gsnhv_jax.jobs.workers import run_in_workers

    return run_in_workers(portable, sources, workers)


def side_by_side(job: Job, sources: Sequence[Source]) -> Iterator[Outcome]:
    """An image of one tile overlaps nothing within itself, so one computes while others use the disk."""
    return ordered_map(lambda source: attempt(job, source), sources, threads=3)


def collect(
    outcomes: Iterable[Outcome], sources: Sequence[Source], tell: Callable[[Outcome], None]
) -> list[Outcome]:
    """The outcomes in the order of `sources`. `tell` hears of each as it comes, but for a lone failure."""
    by_source = {}
    for outcome in outcomes:
        by_source[outcome.source] = outcome
        if outcome.summary or len(sources) > 1:
            tell(outcome)
    return [by_source[source] for source in sources]


def raise_failures(outcomes: Sequence[Outcome], *, told: bool) -> None:
    """Raise if any slide failed, naming the failures unless the user has been `told` of them."""
    errors = [outcome.error for outcome in outcomes if outcome.error]
    if errors and len(outcomes) == 1:
        raise InputError(errors[0])
    if errors:
        tally = f"{len(errors)} of {len(outcomes)} inputs failed"
        raise InputError(tally if told else f"{tally}: {' | '.join(errors)}")


def attempt(job: Job, source: Source, progress: Progress | None = None) -> Outcome:
    """Run `job`, with any failure as an outcome that names the slide."""
    try:
        return job(source, progress)
    except InputError as error:
        message = str(error)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        message = (
            "no room left to write; free some and run the same command to resume" if full else str(error)
        )
    except Exception as error:
        message = f"{type(error).__name__}: {error}"
    named = message if message.startswith(str(source.path)) else f"{source.path}: {message}"
    return Outcome(source, error=" ".join(named.splitlines()))


def _is_small(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and path.is_file() and path.stat().st_size < _SMALL_FILE


def _prefixed(progress: Progress | None, prefix: str) -> Progress | None:
    return progress and (lambda stage, done, total: progress(f"{prefix}: {stage}", done, total))
