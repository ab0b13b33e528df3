"""What a folder's results were made from, and which of its files are still as a job wrote them."""

import hashlib
import json
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, Self

from gsnhv_jax.atomic import write_json
from gsnhv_jax.formats.names import JobFiles, kept_name
from gsnhv_jax.slides.images import decoding
from gsnhv_jax.slides.inputs import Source


@dataclass
class Stamp:
    """One job's hidden record of a folder.

    Attributes:
        settings: All that decides the results, with the input's digest as "input". Empty if unknown.
        stats: The name, size and time of each of the input's files, which spare reading them again.
        path: Where the input was.
        written: The size, time and digest of each file as it was written.
    """

    settings: dict[str, Any] = field(default_factory=dict)
    stats: list[list[Any]] = field(default_factory=list)
    path: str | None = None
    written: dict[str, list[Any]] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path, files: JobFiles) -> Self:
        """From the hidden file or, in a copy that left that behind, from the summary."""
        stored = _json_object(stamp_path(folder, files))
        if "settings" in stored:
            return cls(
                stored["settings"], stored.get("stats", []), stored.get("path"), stored.get("written", {})
            )
        summary = _json_object(folder / files.summary)
        return cls(summary.get("made_from", {}), path=summary.get("path"))

    def write(self, folder: Path, files: JobFiles) -> None:
        write_json(stamp_path(folder, files), vars(self), indent=None)

    def digest_of(self, source: Source) -> str:
        """Stands for the input's content. Reading a cohort again, only to skip it, would take hours."""
        if self.stats == input_stats(source) and self.path in (None, str(source.path.absolute())):
            return self.settings["input"]
        whole = hashlib.sha256()
        for path in source.files:
            with decoding(path):
                whole.update(_digest(path))
        return whole.hexdigest()

    def note_written(self, path: Path) -> None:
        self.written[path.name] = [*_stat(path), _digest(path).hex()]

    def is_as_written(self, path: Path) -> bool:
        """False for a file that has changed, or of which there is no record."""
        record = self.written.get(path.name)
        return record is not None and (record[:2] == _stat(path) or record[2] == _digest(path).hex())


def stamp_path(folder: Path, files: JobFiles) -> Path:
    return folder / f".{files.job}-settings.json"


def input_stats(source: Source) -> list[list[Any]]:
    with decoding(source.path):
        return [[path.name, *_stat(path)] for path in source.files]


def set_aside(path: Path) -> Path:
    """Rename a file that is in a job's way and may hold someone's work. Returns its new place."""
    names = (path.with_name(kept_name(path.name, number)) for number in count(1))
    return path.rename(next(name for name in names if not name.exists()))


def _stat(path: Path) -> list[int]:
    stat = path.stat()
    return [stat.st_size, stat.st_mtime_ns]


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _json_object(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except OSError, ValueError:
        return {}
    return content if isinstance(content, dict) else {}
