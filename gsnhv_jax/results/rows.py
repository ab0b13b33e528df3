"""A result's rows, in memory or left in their Parquet file until they are asked for."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gsnhv_jax.errors import InputError

_CACHED_GROUPS = 24  # About 60 MB of outlines, and more than a view of the slide touches.
_ROWS_AT_ONCE = 8192  # Of a pass. Each read has a fixed cost.


class Rows:
    """A table in groups of rows, so that a pass or a look at one place never holds all the outlines.

    Attributes:
        schema: The columns.
    """

    def __init__(self, source: pa.Table | Path) -> None:
        self._source = source
        if isinstance(source, Path):
            import pyarrow.parquet as pq

            with named_if_damaged(source), source.open("rb") as file:
                self._metadata = pq.read_metadata(file)
            self.schema = self._metadata.schema.to_arrow_schema().remove_metadata()
            sizes = [self._metadata.row_group(n).num_rows for n in range(self._metadata.num_row_groups)]
        else:
            self.schema = source.schema
            sizes = [len(batch) for batch in source.to_batches()]
        self._starts = np.cumsum([0, *sizes])
        self._recent_group, self._taking = lru_cache(_CACHED_GROUPS)(self._groups), threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Rows, (self._source,)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def groups(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """All the rows in order, some thousands at a time."""
        firsts = np.unique(self._starts[:-1] // _ROWS_AT_ONCE, return_index=True)[1].tolist()
        spans = pairwise([*firsts, len(self._starts) - 1])
        return (self._groups(first, end, self._known(columns)) for first, end in spans)

    def read(self, columns: Sequence[str] | None = None) -> pa.Table:
        """All the rows."""
        return self._joined(list(self.groups(columns)), self._known(columns))

    def take(self, indices: np.ndarray, columns: Sequence[str] | None = None) -> pa.Table:
        """The rows at `indices`, in that order. The groups that were last read are kept."""
        names, order = self._known(columns), np.argsort(indices, kind="stable")
        ascending = np.asarray(indices, np.int64)[order]
        if len(order) and not 0 <= ascending[0] <= ascending[-1] < len(self):
            raise IndexError(f"rows {ascending[0]} to {ascending[-1]} are not all among {len(self)}")
        ends = np.searchsorted(ascending, self._starts)
        with self._taking:  # Threads on neighbouring boxes would each read the same groups.
            parts = [
                self._recent_group(index, index + 1, names).take(
                    ascending[ends[index] : ends[index + 1]] - self._starts[index]
                )
                for index in np.flatnonzero(np.diff(ends)).tolist()
            ]
        return self._joined(parts, names).take(np.argsort(order))

    def _joined(self, parts: list[pa.Table], columns: tuple[str, ...]) -> pa.Table:
        return pa.concat_tables(parts) if parts else self.schema.empty_table().select(columns)

    def _known(self, columns: Sequence[str] | None) -> tuple[str, ...]:
        if absent := [name for name in columns or () if name not in self.schema.names]:
            where = self._source if isinstance(self._source, Path) else "this result"
            raise InputError(f"{where} has no column {absent[0]}; it has {', '.join(self.schema.names)}")
        return tuple(self.schema.names if columns is None else columns)

    def _groups(self, first: int, end: int, columns: tuple[str, ...]) -> pa.Table:
        if not isinstance(self._source, Path):
            return self._source.select(columns)[self._starts[first] : self._starts[end]]
        import pyarrow.parquet as pq

        # Opened for each read, so that a cohort of results holds no file open and any thread may ask.
        with named_if_damaged(self._source), self._source.open("rb") as file:
            reader = pq.ParquetFile(file, metadata=self._metadata)
            rows = reader.read_row_groups(range(first, end), list(columns), use_threads=False)
        return rows.replace_schema_metadata()


@contextmanager
def named_if_damaged(path: Path) -> Iterator[None]:
    """Turn whatever reading one of a result's files raises into one line that names it."""
    try:
        yield
    except InputError, MemoryError:
        raise
    except Exception as error:
        is_refused = isinstance(error, OSError) and error.strerror
        cause = getattr(error, "strerror", "") if is_refused else "damaged, or changed by another program"
        raise InputError(f"{path}: {cause}; restore it, or move it away and run its input again") from error
