"""A slide's output folder: one writer at a time, results of one set of settings, and nobody's work lost."""

import glob
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.endings import is_cut_short
from gsnhv_jax.formats.names import JobFiles
from gsnhv_jax.jobs.journal import Journal
from gsnhv_jax.jobs.stamp import Stamp, input_stats, set_aside
from gsnhv_jax.results.analysed import RESULTS_VERSION
from gsnhv_jax.results.rows import Rows
from gsnhv_jax.results.stored import read_summary
from gsnhv_jax.slides.inputs import Source

_VERSION = "results_version"
_IF_CHOSEN = ("dtype", "precision")  # Among the settings only where they are not the defaults.


class OutputFolder:
    """A folder whose lock is held. Once started, its results and journal are of the job's settings.

    Args:
        path: The folder.
        files: The job's files. No other visible file is ever touched.
        source: The slide.
        settings: All that decides the results, besides the input, as JSON. Messages name the keys.
        overwrite: Replace results that came from anything else, instead of refusing.

    Attributes:
        notes: Lines on the files that were kept or made again.
    """

    def __init__(
        self, path: Path, files: JobFiles, source: Source, settings: Mapping[str, Any], overwrite: bool
    ) -> None:
        self.path, self._files = path, files
        self.notes: list[str] = []
        self._journal = path / f".{files.job}-journal"
        self._old = Stamp.read(path, files)
        wanted = {"input": self._old.digest_of(source), **settings, _VERSION: RESULTS_VERSION}
        self.settings = json.loads(json.dumps(wanted))
        keys = self.settings | dict.fromkeys(key for key in _IF_CHOSEN if key in self._old.settings)
        changed = [key for key in keys if self._old.settings.get(key) != self.settings.get(key)]
        written = {} if changed else dict(self._old.written)
        self._stamp = Stamp(self.settings, input_stats(source), str(source.path.absolute()), written)

        ours = [path / name for name in files.in_folder if (path / name).exists()]
        if changed and not overwrite:
            self._refuse_to_replace(ours, changed)
        for name in files.in_folder:  # What a kill left of files that were being written.
            for partial in path.glob(f".partial-*-{glob.escape(name)}"):
                partial.unlink()
        self._changed, self._is_stale = changed, bool(changed)
        self._was_of_another_input = any(
            key in changed and key in self._old.settings for key in ("input", "scene")
        )
        self._in_the_way = ours if changed else [file for file in ours if self._needs_rebuilding(file)]

    def missing(self, names: Sequence[str]) -> list[str]:
        """Those of `names` that have yet to be written."""
        return [
            name for name in names if self.path / name in self._in_the_way or not (self.path / name).exists()
        ]

    def differs_only_in(self, setting: str, names: Sequence[str]) -> bool:
        """Whether the folder holds `names`, unedited, from settings that differ in this one alone."""
        paths = [self.path / name for name in names]
        return self._changed == [setting] and all(p.exists() and self._old.is_as_written(p) for p in paths)

    def keep(self, name: str) -> None:
        """Before `start`, take over an unedited file that the new settings would give again."""
        self._in_the_way.remove(self.path / name)
        self._stamp.written[name] = self._old.written[name]

    def rebuild(self, name: str) -> None:
        """Before `start`, treat a file as damaged, though it can be read."""
        if (path := self.path / name) not in self._in_the_way:
            self._in_the_way.append(path)
            self.notes = [note for note in self.notes if not note.startswith(f"{path} ")]

    def set_aside_if_foreign(self, name: str) -> None:
        """Rename a file of a person's marks, if they were made on another picture."""
        if self._was_of_another_input and (path := self.path / name).exists():
            self.notes.append(f"{path} is of another picture, and is kept as {set_aside(path).name}")

    def start(self) -> Journal:
        """Call once the input has proved readable: only now do results that were to be replaced go."""
        kept = []
        for file in self._in_the_way:
            if not file.stat().st_size or self._old.is_as_written(file):
                file.unlink()
            else:
                kept.append(set_aside(file).name)
        if kept:
            cause = "may hold someone's work" if self._is_stale else "could not be read"
            self.notes.append(f"{self.path}: what was in the way {cause}, and is kept as {', '.join(kept)}")
        if self._is_stale:
            self._journal.unlink(missing_ok=True)
        self._in_the_way = []
        self._stamp.write(self.path, self._files)
        return Journal(self._journal)

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yield the place of one of the job's files, and then record what was written there."""
        yield self.path / name
        self._stamp.note_written(self.path / name)

    def is_untouched(self, name: str) -> bool:
        """Whether a file is known to be just as the job wrote it."""
        return self._stamp.is_as_written(self.path / name)

    def finish(self) -> None:
        """Call when every file is written."""
        if self._old != self._stamp:
            self._stamp.write(self.path, self._files)
        self._journal.unlink(missing_ok=True)

    def _refuse_to_replace(self, ours: Sequence[Path], changed: Sequence[str]) -> None:
        present = [file for file in (*ours, self._journal) if file.exists() and file.stat().st_size]
        is_unfinished = self._journal.exists() and not (self.path / self._files.summary).exists()
        # Nothing can go on from another version's journal, so there is nothing to protect.
        if not present or (is_unfinished and _VERSION in changed and self._old.settings):
            return
        if present == [self._journal] and not self._old.settings:
            return
        cause = f"a {present[0].name} already"
        if self._old.settings:
            known = [key for key in changed if key in self._old.settings or key in (_VERSION, *_IF_CHOSEN)]
            cause = f"results made with another {' and '.join(known or changed).replace('_', ' ')}"
        raise InputError(f"{self.path} holds {cause}; choose another `out=`, or replace with `overwrite=`")

    def _needs_rebuilding(self, file: Path) -> bool:
        """An edit can't be told from damage, so a file that has changed stays unless it is of no use."""
        if self._old.is_as_written(file):
            return False
        if not self._can_be_read(file):
            return True
        if file.name in self._old.written:
            self.notes.append(
                f"{file} has changed since it was written, and is kept; delete it to have it made again"
            )
        return False

    def _can_be_read(self, file: Path) -> bool:
        try:
            if file.name == self._files.summary:
                read_summary(file)
            elif file.suffix == ".parquet":
                Rows(file)
            elif file.suffix == ".npy":
                np.load(file, mmap_mode="r")
        except ValueError, EOFError:
            return False
        # Only a file that has shrunk is looked into, so a folder of large results is still skipped at once.
        size, written = file.stat().st_size, self._old.written.get(file.name)
        may_be_cut = not size or file.suffix == ".npz" or (written is not None and size < written[0])
        return not (may_be_cut and is_cut_short(file))


def job_lock(folder: Path, files: JobFiles) -> filelock.BaseFileLock:
    """Held by whoever writes one job's files in a slide's folder."""
    return filelock.FileLock(folder / f".{files.job}-lock")


@contextmanager
def open_output_folder(
    out: Path, files: JobFiles, source: Source, settings: Mapping[str, Any], *, overwrite: bool
) -> Iterator[OutputFolder]:
    """Lock `out/<source.name>` for one job. The system releases the lock if its process dies."""
    folder = out / source.name
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = job_lock(folder, files).acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"{folder}: another process is writing here; wait for it to finish") from None
    with held:
        yield OutputFolder(folder, files, source, settings, overwrite)
