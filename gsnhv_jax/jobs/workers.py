"""Many small images in a process for each core. Most of their time is Python's, which threads can't share."""

import signal
from collections.abc import Iterator, Sequence

from gsnhv_jax.jobs.cohort import Job, Outcome, side_by_side
from gsnhv_jax.runtime import collect_garbage_seldom, tune_process
from gsnhv_jax.slides.inputs import Source
from gsnhv_jax.threads import core_count

_IMAGES_A_TASK = 16
_IDLE_S = 10  # After which a worker whose parent was killed ends too.

_job: Job


def run_in_workers(job: Job, sources: Sequence[Source], workers: int) -> Iterator[Outcome]:
    """Yield an outcome for each of `sources`, in order."""
    # Unlike the standard library's, its workers don't run the caller's script again.
    from loky import BrokenProcessPool, ProcessPoolExecutor

    threads = str(max(core_count() // workers, 1))
    pool = ProcessPoolExecutor(
        workers,
        timeout=_IDLE_S,
        initializer=_start,
        initargs=(job,),
        env=dict.fromkeys(("PJRT_NPROC", "OPENCV_FOR_THREADS_NUM", "OPENBLAS_NUM_THREADS"), threads),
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


def _start(job: Job) -> None:
    global _job
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to report.
    collect_garbage_seldom()
    tune_process()
    _job = job


def _work(sources: Sequence[Source]) -> list[Outcome]:
    return list(side_by_side(_job, sources))
