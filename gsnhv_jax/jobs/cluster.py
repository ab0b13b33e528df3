"""A cohort on a Dask cluster, a slide to a task. Workers share the file system, and hand back summaries."""

import threading
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gsnhv_jax.errors import InputError
from gsnhv_jax.jobs.cohort import Job, Outcome, attempt
from gsnhv_jax.progress import Progress
from gsnhv_jax.runtime import tune_process
from gsnhv_jax.slides.inputs import Source

_ONE_SLIDE_AT_A_TIME = threading.Lock()  # A slide already uses all of a worker's cores and devices.


def run_on_cluster(
    job: Job, sources: Sequence[Source], scheduler: str, progress: Progress | None
) -> Iterator[Outcome]:
    """Yield outcomes as they come. If a worker dies, Dask gives its slide to another, which resumes it."""
    try:
        import distributed
    except ImportError:
        raise InputError(
            "`scheduler=` needs Dask; install it with `pip install 'gsnhv-jax[cluster]'`"
        ) from None
    try:
        client = distributed.Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"`scheduler={scheduler}`: no Dask scheduler there; check the address") from error

    with client:
        tasks = {
            client.submit(_work, job, _absolute(source), key=f"gsnhv-{uuid.uuid4().hex}"): source
            for source in sources
        }
        if progress:
            progress("slides", 0, len(tasks))
        for done, task in enumerate(distributed.as_completed(tasks, loop=client.loop), start=1):
            source = tasks[task]
            try:
                outcome = replace(task.result(), source=source)
            except Exception as error:  # It killed several workers in turn, or the cluster went away.
                cause = f"the cluster lost it ({type(error).__name__})"
                outcome = Outcome(
                    source, error=f"{source.path}: {cause}; see the workers' logs and run again"
                )
            if progress:
                progress("slides", done, len(tasks))
            yield outcome


def _work(job: Job, source: Source) -> Outcome:
    with _ONE_SLIDE_AT_A_TIME:
        tune_process()
        return attempt(job, source)


def _absolute(source: Source) -> Source:
    """Workers have working directories of their own."""
    return replace(source, path=source.path.absolute(), files=tuple(file.absolute() for file in source.files))
