"""CSV files of points, as contests publish them and as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gsnhv_jax.errors import InputError

_CLASS_COLUMNS = (
    "class",
    "classification",
    "class name",
    "class_name",
    "cell type",
    "cell_type",
    "type",
    "category",
    "label",
)
_AXIS_NAME = re.compile(
    r"(?:(?:centroid|cent(?:er|re)|pos|position)[ _.-]?)?([xy])"
    r"(?:[ _.-]?(?:coord|coordinate|pos|position|centroid|cent(?:er|re)))?"
    r"(?:[ _.-]?[(\[]?(?:px|pixels?)[)\]]?)?"
)
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,2})?")
_THOUSANDS_OR_DECIMAL = re.compile(r"[+-]?[1-9]\d?[.,]\d{3}")
_THOUSANDS_AND_DECIMAL = re.compile(r"[+-]?[1-9]\d{0,2}([., '\u00a0\u202f])\d{3}((?!\1)[.,]\d+)?")


@dataclass(frozen=True)
class PointTable:
    """The rows of one file.

    Attributes:
        xy: (N, 2) float, in pixels.
        classes: (N,) strings, "" where there is none.
        columns: the other columns by lower-case name, as (N,) strings. Numbers have a point for decimals.
        lines: (N,) each point's line in the file, for messages.
    """

    xy: np.ndarray
    classes: np.ndarray
    columns: dict[str, np.ndarray]
    lines: np.ndarray


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_point_table(path: Path) -> PointTable:
    """Read points under a header that names x and y, in any order and case, and below any title.

    Rows without a header are `x,y`, `x,y,class` or `x,y,confidence`, as MITOS-ATYPIA-14 has them.
    """
    rows, delimiter = _read_rows(path)
    header = next((row for row in rows if _is_header(row.cells)), None)
    if header:
        names = _column_names(path, header)
        # Tables that were joined end to end repeat their header.
        body = [row for row in rows if row.cells != header.cells and not _is_title(row, header)]
    else:
        body = _below_title(rows)
        names = ["x", "y", "confidence" if _has_third_number(body) else "class"]
    for line, cells in body:
        if len(cells) > len(names) or (header and line < header.line):
            raise InputError(
                f"{path}, line {line}: expected {','.join(names)}; "
                "name every column in the first row, and use a point for decimals"
            )
    columns = {
        name: [cells[index] if index < len(cells) else "" for _, cells in body]
        for index, name in enumerate(names)
    }
    lines = [row.line for row in body]
    pairs = [_Row(line, [x, y]) for line, x, y in zip(lines, columns.pop("x"), columns.pop("y"), strict=True)]
    xy = np.reshape(_numbers(path, pairs, delimiter), (-1, 2))
    classes = next((columns.pop(name) for name in _CLASS_COLUMNS if name in columns), [""] * len(body))
    others = {name: np.array(list(map(_with_point, its)), str) for name, its in columns.items() if name}
    if not header:
        _check_confidences(path, lines, others.get("confidence", ()))
    return PointTable(xy, np.array(classes, str), others, np.array(lines, int))


def read_number_rows(path: Path) -> list[tuple[int, list[float]]]:
    """Each line's number and values, where lines hold any count of numbers."""
    rows, delimiter = _read_rows(path)
    rows = _below_title([row for row in rows if not _is_header(row.cells)])
    return list(zip((row.line for row in rows), _numbers(path, rows, delimiter), strict=True))


def _read_rows(path: Path) -> tuple[list[_Row], str]:
    """The rows that hold anything, and the delimiter: the one that splits most lines into x and y."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it as CSV UTF-8") from error
    if "\0" in text:
        raise InputError(f"{path}: not UTF-8 text; save it as CSV UTF-8")

    def evidence(delimiter: str) -> tuple[bool, int, int]:
        opening = [row.cells for row in _split(path, text[:65536], delimiter)]
        numeric = (len(cells) > 1 and bool(_NUMBER.fullmatch(cells[0])) for cells in opening)
        return any(map(_is_header, opening)), sum(numeric), sum(len(cells) > 1 for cells in opening)

    delimiter = max(";\t,", key=evidence)
    rows = _split(path, text, delimiter)
    if text.count('"') % 2 and any("\n" in cell for row in rows for cell in row.cells):
        raise InputError(f"{path}: a quote is left open, which hides the rows after it; close or delete it")
    return rows, delimiter


def _split(path: Path, text: str, delimiter: str) -> list[_Row]:
    reader, rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), []
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not cells[0].startswith(("# ", "sep=")):
                rows.append(_Row(reader.line_num, cells))
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}; is a quote left open?") from error
    return rows


def _name(cell: str) -> str:
    axis = _AXIS_NAME.fullmatch(cell.lower())
    return axis[1] if axis else cell.lower()


def _is_header(cells: list[str]) -> bool:
    return {"x", "y"} <= set(map(_name, cells))


def _column_names(path: Path, header: _Row) -> list[str]:
    names = list(map(_name, header.cells))
    if repeated := [name for name in ("x", "y", *_CLASS_COLUMNS) if names.count(name) > 1]:
        raise InputError(f"{path}, line {header.line}: two columns are called {repeated[0]}; keep one")
    return names


def _is_title(row: _Row, header: _Row) -> bool:
    return row.line < header.line and not all(map(_NUMBER.fullmatch, [*row.cells, ""][:2]))


def _below_title(rows: list[_Row]) -> list[_Row]:
    """Without a header a title is one cell, since a row of several could name the columns in other words."""
    is_title = (len(cells) == 1 and cells[0][0].isalpha() for _, cells in rows)
    return rows[next((index for index, title in enumerate(is_title) if not title), 0) :]


def _has_third_number(rows: list[_Row]) -> bool:
    return any(len(cells) > 2 and _NUMBER.fullmatch(cells[2]) for _, cells in rows)


def _check_confidences(path: Path, lines: list[int], cells: Sequence[str] | np.ndarray) -> None:
    """A third number above 1 may as well be y, after a column that counts the rows or a decimal comma."""
    for line, cell in zip(lines, cells, strict=False):
        if cell and not (_NUMBER.fullmatch(cell) and 0 <= float(cell) <= 1):
            raise InputError(
                f"{path}, line {line}: expected x,y and at most a confidence from 0 to 1; "
                "name the columns in a first row, such as x,y,class"
            )


def _with_point(cell: str) -> str:
    return cell.replace(",", ".") if _NUMBER.fullmatch(cell) else cell


def _numbers(path: Path, rows: list[_Row], delimiter: str) -> list[list[float]]:
    """The cells' values. Whether 1.234 holds thousands or a decimal is told by the file's other numbers."""
    clear = (cell for _, cells in rows for cell in cells if not _THOUSANDS_OR_DECIMAL.fullmatch(cell))
    decimal_marks = {mark[0] for cell in clear if (mark := re.search(r"[.,](?=\d+$)", cell))}
    if not decimal_marks and delimiter == "," and any("." in cell for _, cells in rows for cell in cells):
        decimal_marks = {"."}

    def value(line: int, cell: str) -> float:
        unclear = _THOUSANDS_OR_DECIMAL.fullmatch(cell)
        if unclear and len(decimal_marks) != 1:
            raise InputError(
                f"{path}, line {line}: {cell} could be thousands or a decimal; "
                "save it with commas between cells and no thousands separator"
            )
        if _NUMBER.fullmatch(cell) and (not unclear or cell[-4] in decimal_marks):
            return float(cell.replace(",", "."))
        if grouped := _THOUSANDS_AND_DECIMAL.fullmatch(cell):
            return float(cell.replace(grouped[1], "").replace(",", "."))
        cause = f"{cell[:30]!r} is not a number" if cell else "expected x,y but one is missing"
        raise InputError(
            f"{path}, line {line}: {cause}; keep only rows of points, in pixels, in columns called x and y"
        )

    return [[value(line, cell) for cell in cells] for line, cells in rows]
