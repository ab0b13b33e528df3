"""Telling a folder of results where its slide has moved to."""

from contextlib import suppress
from pathlib import Path, PureWindowsPath

import filelock

from gsnhv_jax.atomic import write_json
from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.names import ALL_JOBS
from gsnhv_jax.jobs.output_folder import job_lock
from gsnhv_jax.jobs.stamp import Stamp, input_stats
from gsnhv_jax.results.stored import read_summary
from gsnhv_jax.slides.inputs import find_sources


def relocate(folder: Path, place: Path) -> Path:
    """The slide of the results in `folder`, which is `place` or lies in it under its old name.

    It must have the content that was analysed. The results remember it, unless they can't be written to.
    """
    jobs = [files for files in ALL_JOBS if (folder / files.summary).exists()]
    summary, stamp = read_summary(folder / jobs[0].summary), Stamp.read(folder, jobs[0])
    name = PureWindowsPath(summary.get("path") or summary["input"]).name
    path = (place / name if (place / name).exists() else place).absolute()
    sources = find_sources([path]) if path.exists() else []
    if not sources or (sources[0].path != path and path.is_dir()):
        raise InputError(f"{place} is no slide, and holds no {name}; check the path")
    if "input" in stamp.settings and stamp.digest_of(sources[0]) != stamp.settings["input"]:
        raise InputError(f"{path} is not the slide that was analysed; give the place of {name}")

    for files in jobs if "results_version" in summary else ():
        with suppress(OSError, filelock.Timeout), job_lock(folder, files).acquire(0):
            its, summary_path = Stamp.read(folder, files), folder / files.summary
            if its.settings.get("input") == stamp.settings.get("input") and its.is_as_written(summary_path):
                write_json(summary_path, read_summary(summary_path) | {"path": str(path)})
                its.path, its.stats = str(path), input_stats(sources[0])
                its.note_written(summary_path)
                its.write(folder, files)
    return path
