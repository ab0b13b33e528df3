"""The table of every result in a folder, rebuilt from the summaries around the user's own columns."""

import csv
import io
import logging
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.names import JobFiles
from gsnhv_jax.formats.tables import Verbatim, write_csv
from gsnhv_jax.jobs.repeats import repeats
from gsnhv_jax.jobs.stamp import set_aside
from gsnhv_jax.results.stored import StoredSlide, read_summary
from gsnhv_jax.results.summary import Row, columns_of, table_rows

_log = logging.getLogger(__name__)

_Key = tuple[str, str, int]  # The input, the region, and how many rows with both came before.
_FIGURES = ("area_mm2", "count", "density_per_mm2")
# Release 0.1.0's columns keep their places, and the others follow them.
_FIRST_COLUMNS = re.compile(
    "input|region|area_mm2|count|density_per_mm2|hotspot_count|(count|fraction|density_per_mm2|mean_area_um2)_.*|model"
)
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # Those of Excel's kinds of text file.


class _Sheet(NamedTuple):
    """Our table as someone saved it. `doubtful`: it has a title, or its letters may have been misread."""

    header: list[str]
    rows: list[list[str]]
    doubtful: bool


class CohortTable:
    """One job's table in `out`. Make it before the job runs, so that it knows which cells were ours."""

    def __init__(self, out: Path, files: JobFiles) -> None:
        self.path, self._files = out / files.cohort, files
        self._before = cohort_rows(self._summaries(())[0]) if self.path.exists() else []

    def is_a_strangers(self) -> bool:
        """Whether something else has the table's name."""
        try:
            return self.path.exists() and _read_sheet(self.path) is None
        except PermissionError:  # Held by a spreadsheet. `update` looks again.
            return False

    def refresh(self) -> None:
        """Update the table if there is one and any summary has changed."""
        if self._before and cohort_rows(self._summaries(())[0]) != self._before and not self.is_a_strangers():
            self.update(())

    def update(self, latest: Collection[str]) -> None:
        """Write the page and every result's rows, those of the folders in `latest` last, in that order."""
        from gsnhv_jax.reports.cohort import write_cohort_report

        with filelock.FileLock(self.path.with_name(f".{self.path.name}-lock")):
            summaries, notes = self._summaries(latest)
            for note in notes:
                _log.warning(note)
            try:
                self._write(rows := cohort_rows(summaries))
                slides = {
                    one["slide"]: StoredSlide(one, self.path.parent / one["slide"] / self._files.area)
                    for one in summaries
                }
                write_cohort_report(self.path.with_suffix(".html"), rows, slides)
            except PermissionError:
                _log.warning(
                    f"{self.path} is open in another program or read-only, and is out of date; "
                    "close it and run the same command, which skips the finished slides"
                )

    def _write(self, rows: list[Row]) -> None:
        columns = _columns(rows)
        sheet = _read_sheet(self.path) if self.path.exists() else _Sheet([], [], False)
        names, cells, is_carried = _own_columns(sheet, rows, self._before) if sheet else ([], {}, False)
        if not is_carried:
            kept = set_aside(self.path)
            _log.warning(
                f"{self.path} held more than the new table can take over, and is kept as {kept.name}"
            )
        blank = [""] * len(names)
        lines = (
            [*map(row.get, columns), *map(Verbatim, cells.get(key, blank))]
            for key, row in _keyed(rows).items()
        )
        write_csv(self.path, [*columns, *map(Verbatim, names)], lines)

    def _summaries(self, latest: Collection[str]) -> tuple[list[dict[str, Any]], list[str]]:
        """Each slide's summary once, with its folder as "slide", and lines on those that were left out."""
        rank = {name: number for number, name in enumerate(latest, 1)}
        folders = [path.parent for path in self.path.parent.glob(f"[!.]*/{self._files.summary}")]
        found: dict[Path, dict[str, Any]] = {}
        notes = []
        # Of a folder and its copies, this call's own counts, or else the one with the shortest name.
        for folder in sorted(folders, key=lambda path: (path.name not in rank, len(path.name), path.name)):
            try:
                found[folder] = read_summary(folder / self._files.summary)
            except InputError as error:
                if any((folder / name).exists() for name in self._files.in_folder[1:]):
                    notes.append(f"{self.path.name} leaves out {error}")
        for folder, first in repeats(found).items():
            del found[folder]
            notes.append(f"{self.path.name} leaves out {folder}, which is the same slide as {first.name}")
        in_order = sorted(found.items(), key=lambda entry: (rank.get(entry[0].name, 0), entry[0].name))
        return [summary | {"slide": folder.name} for folder, summary in in_order], notes


def cohort_rows(summaries: Iterable[Mapping[str, Any]]) -> list[Row]:
    """One row for each summary of either job, and after it one for each of its regions."""
    rows = (row for summary in summaries for row in table_rows(summary, summary["slide"]))
    return [{key: value for key, value in row.items() if key != "zone"} for row in rows]


def _columns(rows: Sequence[Row]) -> list[str]:
    return sorted(columns_of(rows), key=lambda name: not _FIRST_COLUMNS.fullmatch(name))


def _plain(cell: Any) -> str:
    """A name without what we or a spreadsheet may have put around it."""
    return "" if cell is None else str(cell).strip().removeprefix("'").casefold()


def _heading(cell: str) -> str:
    return _plain(cell).replace(" ", "_")


def _keyed(rows: Iterable[Row]) -> dict[_Key, Row]:
    seen: Counter[tuple[str, str]] = Counter()
    keyed = {}
    for row in rows:
        name, region = _plain(row["input"]), _plain(row.get("region"))
        pair = (
            name,
            region.lstrip("0") if region.isdigit() and int(region) else region,
        )  # 01 comes back as 1.
        keyed[*pair, seen[pair]] = row
        seen[pair] += 1
    return keyed


def _read_sheet(path: Path) -> _Sheet | None:
    """None if the file is not our table."""
    from charset_normalizer import from_bytes

    # Not the library's best guess: a few Chinese characters in UTF-8 look to it more like Western letters.
    readings = from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, threshold=1)
    if (text := min(readings, key=lambda each: each.encoding == "cp1252", default=None)) is None:
        return None
    if not str(text).strip():
        return _Sheet([], [], False)
    for delimiter in ",;\t":
        try:
            lines = csv.reader(io.StringIO(str(text), newline=""), delimiter=delimiter)
            rows = [row for row in lines if any(map(str.strip, row)) and not row[0].startswith("sep=")]
        except csv.Error:
            continue
        for index, row in enumerate(rows):
            names = set(map(_heading, row))
            if "input" in names and len(names & {"region", "model", *_FIGURES}) > 2:
                width = max(map(len, rows[index:]))
                header, *body = (cells + [""] * (width - len(cells)) for cells in rows[index:])
                return _Sheet(
                    header, body, index > 0 or (text.encoding == "cp1252" and not str(text).isascii())
                )
    return None


def _own_columns(
    sheet: _Sheet, rows: Sequence[Row], before: Sequence[Row]
) -> tuple[list[str], dict[_Key, list[str]], bool]:
    """The user's columns' names, their cells by row, and whether those are all that `sheet` adds to ours."""
    ours = {_heading(name): name for name in _columns([*rows, *before])}
    places: dict[str, int] = {}
    for index, name in enumerate(map(_heading, sheet.header)):
        if name in ours:
            places.setdefault(ours[name], index)
    own = [
        index
        for index, name in enumerate(sheet.header)
        if index not in places.values() and (name.strip() or any(row[index] for row in sheet.rows))
    ]
    saved = [{name: row[index] for name, index in places.items()} for row in sheet.rows]
    now, then = _keyed(rows), _keyed(before)
    cells, is_carried = {}, not sheet.doubtful
    for key, row, line in _matched(saved, sheet.rows, then or now):
        is_ours = any(key in table and _agree(row, table[key]) for table in (now, then))
        cells[key] = [line[index] for index in own]
        is_carried &= is_ours and (key in now or not any(cells[key]))
    return [sheet.header[index] for index in own], cells, is_carried


def _matched(
    saved: Sequence[Row], lines: Sequence[list[str]], known: Mapping[_Key, Row]
) -> Iterator[tuple[_Key, Row, list[str]]]:
    """Each saved row with its key. Regions of one name are told apart by their figures: rows get sorted."""
    keyed, used = _keyed(saved), set()
    for ((name, region, turn), row), line in zip(keyed.items(), lines, strict=True):
        namesakes: list[_Key] = []
        while (key := (name, region, len(namesakes))) in known or key in keyed:
            namesakes.append(key)
        free = [key for key in namesakes if key not in used]
        alike = (key for key in free if key in known and _agree(row, known[key]))
        used.add(key := next(alike, (name, region, turn) if (name, region, turn) in free else free[0]))
        yield key, row, line


def _agree(saved: Row, ours: Row) -> bool:
    """Whether the cells are ours, but for the digits and the decimal mark that a spreadsheet shows."""

    def is_same(cell: str, value: Any) -> bool:
        if _plain(cell) == _plain(value):
            return True
        try:
            digits = cell.strip().replace(",", ".")
            last_place = 0.5 * 10.0 ** -len(digits.partition(".")[2])
            return math.isclose(float(digits), float(value), rel_tol=1e-9, abs_tol=last_place)
        except TypeError, ValueError:
            return False

    return all(is_same(cell, ours.get(name)) for name, cell in saved.items())
