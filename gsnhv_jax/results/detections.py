"""What nuclei and mitoses have in common: a table of objects, its classes and a record of the slide."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from gsnhv_jax.formats.tables import class_indices
from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.results.analysed import AnalysedSlide
from gsnhv_jax.results.rows import Rows
from gsnhv_jax.results.summary import summarise

if TYPE_CHECKING:
    import pandas


class Detections:
    """Objects on one slide, a row each, with at least the columns `id`, `x`, `y` and `class`.

    Attributes:
        class_names: The C classes.
        slide: The input's size, scale and file, what was analysed of it, and the model and settings.
    """

    def __init__(self, rows: pa.Table | Path, class_names: Sequence[str], slide: AnalysedSlide) -> None:
        self._rows, self.class_names, self.slide = Rows(rows), tuple(class_names), slide

    def __len__(self) -> int:
        return len(self._rows)

    @cached_property
    def centroids(self) -> np.ndarray:
        """(N, 2) x, y in the input's pixels, from the top-left corner of the first."""
        return np.column_stack([self.column("x"), self.column("y")])

    @cached_property
    def types(self) -> np.ndarray:
        """(N,) indices into `class_names`."""
        each = (class_indices(rows, self.class_names) for rows in self.tables(["class"]))
        return np.concatenate([np.empty(0, np.int64), *each])

    def column(self, name: str) -> np.ndarray:
        """(N,) values of one column of `to_arrow`."""
        return self._rows.read([name])[name].to_numpy()

    def within(self, box: Box | tuple[int, int, int, int]) -> np.ndarray:
        """The rising indices of the rows centred in `box`: left, top, right and bottom."""
        left, top, right, bottom = box
        order, y = self._from_the_top
        band = order[slice(*np.searchsorted(y, [top, bottom]))]
        x = self.centroids[band, 0]
        return np.sort(band[(left <= x) & (x < right)])

    def take(self, indices: np.ndarray, columns: Sequence[str] | None = None) -> pa.Table:
        """Some rows of `to_arrow`. Of a stored result it reads only the parts of the file that hold them."""
        return self._rows.take(indices, columns)

    def tables(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """`to_arrow` some thousands of rows at a time, for a pass in little memory."""
        return self._rows.groups(columns)

    def to_arrow(self, columns: Sequence[str] | None = None) -> pa.Table:
        """A row for each object, with all its columns or only those named."""
        return self._rows.read(columns)

    def to_pandas(self) -> "pandas.DataFrame":
        """`to_arrow` as a data frame, indexed by id. Needs pandas."""
        return self.to_arrow().to_pandas().set_index("id")

    def summary(self) -> dict[str, Any]:
        """Counts and densities, of the whole and of each of `slide.regions`, as the summary file has them."""
        return summarise(self.slide, self.tables(["x", "y"]))

    @cached_property
    def _from_the_top(self) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(self.centroids[:, 1])
        return order, self.centroids[order, 1]
