"""Streams of Arrow tables, and CSV."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gsnhv_jax.atomic import atomic_path

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class Verbatim(str):
    """A cell that came from the user's own spreadsheet, and goes back to it unchanged."""


def rebatch(tables: Iterable[pa.Table], rows: int) -> Iterator[pa.RecordBatch]:
    """The same rows in batches of exactly `rows`, but for the last. No batch is empty."""
    waiting: list[pa.Table] = []
    count = 0
    for table in filter(len, tables):
        waiting.append(table)
        count += len(table)
        while count >= rows:
            joined = pa.concat_tables(waiting)
            yield from joined.slice(0, rows).combine_chunks().to_batches()
            waiting, count = [joined.slice(rows)], count - rows
    if count:
        yield from pa.concat_tables(waiting).combine_chunks().to_batches()


def class_indices(rows: pa.Table | pa.RecordBatch, class_names: Sequence[str]) -> np.ndarray:
    """(N,) positions in `class_names` of the `class` column."""
    indices = pc.index_in(rows["class"], pa.array(class_names, pa.string()))
    if indices.null_count:
        raise ValueError(f"classes {rows['class'].unique().to_pylist()} are not all in {list(class_names)}")
    return np.asarray(indices)


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write UTF-8 CSV. `None` is empty, and text that a spreadsheet would run gets a leading apostrophe."""
    with (
        atomic_path(path) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(_as_text, columns))
        writer.writerows(map(_as_text, row) for row in rows)


def _as_text(cell: Any) -> Any:
    is_text = isinstance(cell, str) and not isinstance(cell, Verbatim)
    return f"'{cell}" if is_text and cell.startswith(_FORMULA_STARTS) else cell
