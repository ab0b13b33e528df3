"""A person's verdicts on one slide's mitoses. They go by position, so they outlast the detections."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.annotations import Points
from gsnhv_jax.formats.names import MITOSES_CSV, MITOSES_GEOJSON, MITOSES_VERDICTS
from gsnhv_jax.formats.point_file import PointFile
from gsnhv_jax.results import edits
from gsnhv_jax.results.mitoses import MITOSIS_CLASS, Mitoses

_NOT_MITOSIS = "Not mitosis"
_COLOURS = {MITOSIS_CLASS: (0, 200, 255), _NOT_MITOSIS: (90, 90, 90)}


class Change(NamedTuple):
    """A place, and the verdict that it had before: True for a mitosis, False for none, None if unjudged."""

    x: float
    y: float
    before: bool | None


class Verdicts:
    """The verdicts in a slide's folder: those of its own file, then any edits to the CSV or the GeoJSON.

    A change is on disk when its call returns. Any number of threads and processes may make them at once.

    Args:
        folder: The slide's.
        found: What the model found there, before any verdict.
    """

    def __init__(self, folder: Path, found: Mitoses) -> None:
        self.folder, self.slide, self._found = folder, found.slide, found
        self._file = PointFile(folder / MITOSES_VERDICTS, found.slide.offset)
        self.lock = self._file.lock

    def applied(self, *, with_edits: bool = True) -> Mitoses:
        """The result as the verdicts now have it; or without edits yet to be taken over. Writes nothing."""
        rows = self._read()[0] if with_edits else self._stored()
        return self._found.judged(rows[:, :2], rows[:, 2] == edits.ACCEPTED)

    def accept(self, x: float, y: float) -> Change:
        """Count the candidate at this place, whatever its probability. Where there is none, add one."""
        return self.judge(x, y, True)

    add = accept

    def reject(self, x: float, y: float) -> Change:
        """Leave out the candidate at this place."""
        return self.judge(x, y, False)

    def undo(self, change: Change) -> Change:
        """Give a place the verdict that it had before `change`. Undoing the answer redoes it."""
        return self.judge(*change)

    def judge(self, x: float, y: float, is_mitosis: bool | None) -> Change:
        """Replace the verdict at a place in level-0 pixels. None leaves it to the model again."""
        slide = self._found.slide
        if not (0 <= x <= slide.size[0] and 0 <= y <= slide.size[1]):
            raise InputError(f"x {x:g}, y {y:g} is not on {slide.name}")
        with self.lock:
            rows = self.take_over_edits()
            subjects = self._found.subjects(np.vstack([rows[:, :2], (x, y)]))
            same = subjects[:-1] == subjects[-1]
            before = bool(rows[same][-1, 2] == edits.ACCEPTED) if same.any() else None
            if same.any():
                x, y = rows[same][0, :2].tolist()  # An added mitosis stays where it was put.
            new = [] if is_mitosis is None else [(x, y, edits.ACCEPTED if is_mitosis else edits.REJECTED)]
            self._write(np.vstack([rows[~same], *new]))
        return Change(x, y, before)

    def take_over_edits(self) -> np.ndarray:
        """Move edits into the verdicts' own file, so that they outlast the files that they were made in."""
        with self.lock:
            rows, listings = self._read()
            if len(rows) > len(self._stored()):
                subjects = self._found.subjects(rows[:, :2])
                last = len(rows) - 1 - np.unique(subjects[::-1], return_index=True)[1]
                self._write(rows := rows[np.sort(last)])
            for path, listing in listings.items():
                edits.remember(path, listing)
        return rows

    def csv_is_cut_short(self) -> bool:
        """Whether the CSV ends within a row, as after a failed copy. Its missing rows are no verdicts."""
        return (
            self._found.complete
            and (self.folder / MITOSES_CSV).exists()
            and self._is_cut_short(self._stored())
        )

    def _is_cut_short(self, rows: np.ndarray) -> bool:
        listed = self._found.judged(rows[:, :2], rows[:, 2] == edits.ACCEPTED)
        return edits.is_cut_short(self.folder / MITOSES_CSV, listed.points, listed.probabilities)

    def _stored(self) -> np.ndarray:
        xy, classes = self._file.read()
        said = [edits.ACCEPTED if edits.is_mitosis_class(name) else edits.REJECTED for name in classes]
        return np.column_stack([xy, said])

    def _read(self) -> tuple[np.ndarray, dict[Path, np.ndarray]]:
        """The listing of all verdicts, the latest last, and the files' listings that are yet to be noted."""
        rows, edited = self._stored(), {}
        # Release 0.1.0's CSV is its stored result, edits and all.
        names = (MITOSES_CSV, MITOSES_GEOJSON) if self._found.complete else ()
        paths = [path for name in names if (path := self.folder / name).exists() and path.stat().st_size]
        if self.folder / MITOSES_CSV in paths and self._is_cut_short(rows):
            paths.remove(self.folder / MITOSES_CSV)
        for path in sorted(paths, key=lambda path: path.stat().st_mtime_ns):
            before, now = edits.remembered(path), edits.read_listing(path, self._found.slide)
            changed = self._unexplained(now, rows) if before is None else edits.changes(before, now)
            if len(changed) or before is None:
                rows, edited[path] = np.vstack([rows, changed]), now
        return rows, edited

    def _unexplained(self, now: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """With no record of what a file listed: where it departs from the model and no verdict speaks."""
        found = np.column_stack([self._found.points, np.full(len(self._found), edits.LISTED)])
        changed = edits.changes(found, now)
        subjects = self._found.subjects(np.vstack([rows, changed])[:, :2])
        return changed[~np.isin(subjects[len(rows) :], subjects[: len(rows)])]

    def _write(self, rows: np.ndarray) -> None:
        classes = np.where(rows[:, 2] == edits.ACCEPTED, MITOSIS_CLASS, _NOT_MITOSIS)
        self._file.write(Points(rows[:, :2], classes), _COLOURS)
