"""Many small images in a process for each core. Most of their time is Python's, which threads can't share."""

import gc
import logging
import os
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from functools import cache

from gsnhv_jax.jobs.cohort import Job, Outcome, side_by_side
from gsnhv_jax.runtime import collect_garbage_seldom, tune_process
from gsnhv_jax.slides.inputs import Source
from gsnhv_jax.threads import core_count, limit_cores

_IMAGES_A_TASK = 16

_job: Job


def run_in_workers(job: Job, sources: Sequence[Source], workers: int) -> Iterator[Outcome]:
    """Yield an outcome for each of `sources`, in order."""
    # Unlike the standard library's, its workers don't run the caller's script again.
    from loky import BrokenProcessPool, ProcessPoolExecutor

    cores = max(core_count() // workers, 1)
    pool = ProcessPoolExecutor(
        workers,
        initializer=_start,
        initargs=(job, cores, os.getpid(), logging.getLogger("tifffile").level),
        env=dict.fromkeys(("PJRT_NPROC", "OPENCV_FOR_THREADS_NUM", "OPENBLAS_NUM_THREADS"), str(cores)),
    )
    done = 0
    try:
        starts = range(0, len(sources), _IMAGES_A_TASK)
        for task in [pool.submit(_work, sources[start : start + _IMAGES_A_TASK]) for start in starts]:
            for outcome in task.result():
                done += 1
                yield outcome
    except BrokenProcessPool:  # One was killed, most likely for its memory. This process needs less.
        pool.shutdown(kill_workers=True)
        yield from side_by_side(job, sources[done:])
    finally:
        pool.shutdown(kill_workers=done < len(sources))  # What a kill cuts short is resumed.


def _start(job: Job, cores: int, parent: int, tiff_log_level: int) -> None:
    global _job
    logging.getLogger("tifffile").setLevel(tiff_log_level)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to report.
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    limit_cores(cores)
    collect_garbage_seldom()
    tune_process()
    _job = job


def _end_with(parent: int) -> None:
    """A worker whose parent was killed would wait for ever, with all its memory."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


# loky searches for garbage every second, and what loading JAX and the model made will last.
_freeze_once = cache(gc.freeze)


def _work(sources: Sequence[Source]) -> list[Outcome]:
    outcomes = list(side_by_side(_job, sources))
    _freeze_once()
    return outcomes
