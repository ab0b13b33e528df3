"""A slide's output folder: one writer at a time, and never results of different settings side by side."""

import glob
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from gsnhv_jax.atomic import write_json
from gsnhv_jax.errors import InputError
from gsnhv_jax.jobs.journal import Journal
from gsnhv_jax.slides.images import decoding
from gsnhv_jax.slides.inputs import Source

_STAMP = ".{job}-settings.json"


@dataclass(frozen=True)
class OutputFolder:
    """A folder held by one job. Whatever results and journal it has were made with the job's settings."""

    folder: Path
    _stamp_path: Path
    _stamp: dict[str, Any]
    _journal_path: Path
    _stale: Sequence[Path]

    def missing(self, names: Sequence[str]) -> list[str]:
        """Those of the job's files that have yet to be written."""
        return [
            name for name in names if self.folder / name in self._stale or not (self.folder / name).exists()
        ]

    def start(self) -> Journal:
        """Call once the input has proved readable: only now do results that were to be overwritten go."""
        for path in self._stale:
            path.unlink(missing_ok=True)
        write_json(self._stamp_path, self._stamp)
        return Journal(self._journal_path)

    def finish(self) -> None:
        """Call when every file is written."""
        self._journal_path.unlink(missing_ok=True)


@contextmanager
def open_output_folder(
    out: Path, source: Source, *, job: str, settings: Mapping[str, Any], files: Sequence[str], overwrite: bool
) -> Iterator[OutputFolder]:
    """Lock `out/<source.name>` for `job`, and check what is there against the input and the settings.

    Args:
        out: The folder of all results.
        source: The slide.
        job: A word that keeps this job's hidden files apart from another's.
        settings: All that decides the results, besides the input, as JSON. Messages name the keys.
        files: Every file name that the job can write. No other visible file is ever touched.
        overwrite: Replace such files if they came from anything else, instead of refusing.
    """
    folder = out / source.name
    stamp_path, journal_path = folder / _STAMP.format(job=job), folder / f".{job}-journal"
    with decoding(source.path):
        stats = [[path.name, path.stat().st_size, path.stat().st_mtime_ns] for path in source.files]
    with _locked(folder / f".{job}-lock"):
        old = _read_stamp(stamp_path)
        # Reading a cohort's slides again, only to skip them, would take hours.
        digest = old["settings"]["input"] if old.get("stats") == stats else _digest(source)
        wanted = json.loads(json.dumps({"input": digest, **settings}))
        changed = [key for key, value in wanted.items() if old.get("settings", {}).get(key, ...) != value]
        present = [path for path in (*(folder / name for name in files), journal_path) if _has_content(path)]
        if changed and present and not overwrite:
            cause = (
                f"results made with another {' and '.join(changed)}"
                if old
                else f"a {present[0].name} already"
            )
            raise InputError(f"{folder} holds {cause}; choose another --out, or replace with --overwrite")
        for name in files:  # What a kill left of files that were being written.
            for partial in folder.glob(f".partial-*-{glob.escape(name)}"):
                partial.unlink()
        stamp = {"settings": wanted, "stats": stats, "files": list(files)}
        stale = [*(folder / name for name in files), journal_path] if changed else []
        yield OutputFolder(folder, stamp_path, stamp, journal_path, stale)


def results_in(folder: Path) -> set[str]:
    """The names under which jobs write into `folder`, which are not to be taken for input."""
    stamps = folder.glob(_STAMP.format(job="*"))
    return {name for stamp in stamps for name in _read_stamp(stamp).get("files", ())}


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The system releases the lock when its process dies, so a kill never leaves a folder blocked."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(path).acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"{path.parent}: another process is writing here; wait for it to finish") from None
    with held:
        yield


def _read_stamp(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _digest(source: Source) -> str:
    whole = hashlib.sha256()
    for path in source.files:
        with decoding(path), path.open("rb") as file:
            whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()
