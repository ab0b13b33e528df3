"""Bringing a slide's files in line with the verdicts on its mitoses, with no network."""

import logging
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import filelock

from gsnhv_jax.atomic import write_json
from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.names import (
    ALL_JOBS,
    FILE_NAMES,
    MITOSES_CSV,
    MITOSES_FILES,
    MITOSES_PAGE,
    NUCLEI_FILES,
    JobFiles,
)
from gsnhv_jax.jobs.cohort_table import CohortTable
from gsnhv_jax.jobs.nuclei_files import write_nuclei_file
from gsnhv_jax.jobs.output_folder import job_lock
from gsnhv_jax.jobs.stamp import Stamp, set_aside
from gsnhv_jax.results.detections import Detections
from gsnhv_jax.results.loading import load_nuclei, open_verdicts
from gsnhv_jax.results.mitoses import Mitoses
from gsnhv_jax.results.stored import read_summary

_log = logging.getLogger(__name__)

_WAIT_S = 20  # For another update. A job that holds the folder for longer updates it when it ends.


def update_results(folder: str | Path, *, slide: str | Path | None = None) -> None:
    """Make the summaries, lists, pages and cohort tables follow the verdicts. Does nothing if they do.

    Args:
        folder: One input's.
        slide: Where the input is now, if it has moved. Only the pages need it.
    """
    folder = Path(folder).absolute()
    tables = [CohortTable(folder.parent, files) for files in ALL_JOBS]
    for note in update_folder(folder, slide):
        _log.warning(note)
    for table in tables:
        table.refresh()


def update_folder(folder: Path, slide: str | Path | None = None, **counting: float | None) -> list[str]:
    """`update_results` without the cohort tables. `counting` is for `Mitoses.above`. Returns any notes."""
    if not (folder / MITOSES_FILES.summary).exists():
        return []
    from gsnhv_jax.jobs.mitosis_files import write_mitosis_file

    notes, verdicts = [], open_verdicts(folder, slide=slide)
    if verdicts.slide.is_first_release:
        return []

    def write(path: Path, found: Mitoses, summary: Mapping[str, Any]) -> None:
        # A list and the note of what it holds must change together. The slow page keeps no reviewer waiting.
        with nullcontext() if path.name == MITOSES_PAGE else verdicts.lock:
            write_mitosis_file(path, found, summary)

    try:
        with job_lock(folder, MITOSES_FILES).acquire(_WAIT_S):
            verdicts.take_over_edits()
            if verdicts.csv_is_cut_short():
                notes.append(
                    f"{folder / MITOSES_CSV} is cut short, and is not used; search again to renew it"
                )
            found = verdicts.applied().above(**counting)
            notes += _rewrite(folder, MITOSES_FILES, found, found, MITOSES_FILES.others, write)
        if (folder / NUCLEI_FILES.summary).exists():
            with job_lock(folder, NUCLEI_FILES).acquire(_WAIT_S):
                nuclei = load_nuclei(folder, slide=slide)
                if not nuclei.slide.is_first_release:
                    notes += _rewrite(
                        folder,
                        NUCLEI_FILES,
                        nuclei,
                        nuclei.mitoses,
                        (FILE_NAMES["report"],),
                        lambda path, result, summary: write_nuclei_file(path, result, summary, plain=False),
                    )
    except filelock.Timeout:
        notes.append(f"{folder}: another process is writing here, so its files may lag behind the verdicts")
    return notes


def _rewrite[Result: Detections](
    folder: Path,
    files: JobFiles,
    result: Result,
    mitoses: Mitoses | None,
    names: tuple[str, ...],
    write: Callable[[Path, Result, Mapping[str, Any]], None],
) -> list[str]:
    """Write `names` and the summary again if they are of other `mitoses`. Edited files stay."""
    stored = read_summary(path := folder / files.summary)
    if stored.get("mitoses_digest") == (None if mitoses is None else mitoses.digest):
        return []
    stamp, summary, notes = Stamp.read(folder, files), stored | result.summary(), []
    for file in (folder / name for name in names):
        if file.exists() and stamp.is_as_written(file):
            try:
                write(file, result, summary)
            except InputError as error:  # A page shows pixels, and the slide may have moved.
                notes.append(f"{file} is out of date: {error}")
                continue
            stamp.note_written(file)
            stamp.write(folder, files)
    if not stamp.is_as_written(path):
        notes.append(f"{path} may hold someone's work, and is kept as {set_aside(path).name}")
    write_json(path, summary)  # Last, as it says that the others are up to date.
    stamp.note_written(path)
    stamp.write(folder, files)
    return notes
