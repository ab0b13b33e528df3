"""What nuclei and mitoses have in common: a table of objects, its classes and a record of the slide."""

from __future__ import annotations

import hashlib
import json
import logging
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.tables import class_indices
from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.results.analysed import AnalysedSlide
from gsnhv_jax.results.rows import Rows
from gsnhv_jax.results.summary import data_frame, ratio, table_rows
from gsnhv_jax.tiling.tissue_area import without_lost

if TYPE_CHECKING:
    import pandas
    import shapely

    from gsnhv_jax.results.places import Place

_log = logging.getLogger(__name__)

MOST_PAINTED_PIXELS = 2**30  # 4 GB of labels.
_NEARLY_ALL = 0.99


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

    @property
    def columns(self) -> list[str]:
        """The names of those that are stored."""
        return self._rows.schema.names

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

    def to_pandas(self) -> pandas.DataFrame:
        """`to_arrow` as a data frame, indexed by id. Needs pandas."""
        return self.to_arrow().to_pandas().set_index("id")

    def inside(self, shape: shapely.Geometry) -> np.ndarray:
        """The rising indices of the rows centred in a shape. One on the border of two is in just one."""
        from gsnhv_jax.results.places import box_around, members_of

        near = self.within(box_around(shape))
        return near[members_of(shape, self.centroids[near])]

    def counts(self, regions: Any = None, *, margin: float | None = None) -> pandas.DataFrame:
        """The table of `gsnhv count`: a row for all that was analysed, each region and each class of regions.

        Args:
            regions: An annotation file, a mask, or shapely shapes in level-0 pixels: one, several or a
                mapping from names. By default, those that it was analysed in.
            margin: Also split each at this many µm from its outline, into core, inner and outer margin.
        """
        return data_frame(table_rows(self.summary(regions, margin=margin, pooled=True), self.slide.stem))

    def summary(
        self, regions: Any = None, *, margin: float | None = None, pooled: bool = False
    ) -> dict[str, Any]:
        """The same figures as the summary file has them. `pooled` adds each class of regions."""
        places = []
        if regions is not None or margin is not None or self.slide.regions:
            from gsnhv_jax.results.places import places_of

            places = places_of(self.slide, regions, margin, pooled=pooled)
        return self.summary_in(places)

    def summary_in(self, places: Sequence[Place]) -> dict[str, Any]:
        """`summary` for places that have been laid out already."""
        slide = self.slide
        whole = self._figures(np.arange(len(self)), slide.area_mm2, slide.tissue_mm2(), None)
        return {"input": slide.name, **whole, "regions": list(map(self._in_place, places)), **slide.record()}

    @cached_property
    def uuid_prefix(self) -> str:
        """An object's UUID in GeoJSON is this, and then its id as 12 hexadecimal digits."""
        digits = hashlib.sha256(json.dumps(self._identity(), sort_keys=True).encode()).hexdigest()
        return f"{digits[:8]}-{digits[8:12]}-8{digits[12:15]}-8{digits[15:18]}-"

    def _identity(self) -> list[Any]:
        """All that must be the same for an id to mean the same object."""
        return [type(self).__name__, self.slide.name, self.slide.size, self.slide.scene]

    def _figures(
        self, members: np.ndarray, area_mm2: float, tissue_mm2: float | None, shape: shapely.Geometry | None
    ) -> dict[str, Any]:
        """Of the rows at `members`, which are those in `shape` or else all."""
        return {
            "count": len(members),
            "area_mm2": ratio(area_mm2),
            "tissue_mm2": ratio(tissue_mm2),
            "density_per_mm2": ratio(len(members), tissue_mm2),
        }

    def _in_place(self, place: Place) -> dict[str, Any]:
        slide, shape = self.slide, place.shape
        area_mm2, tissue_mm2 = (
            without_lost(shape, slide.lost).area * slide.mpp**2 / 1e6,
            slide.tissue_mm2(shape),
        )
        figures = self._figures(self.inside(shape), area_mm2, tissue_mm2, shape)
        is_partial = tissue_mm2 is not None and slide.drawn is not None and not slide.drawn.covers(shape)
        if is_partial and (tissue_mm2 or 0) < _NEARLY_ALL * (all_mm2 := slide.tissue.area_mm2(shape)):
            share = (tissue_mm2 or 0) / all_mm2
            _log.warning(
                f"{slide.name}: {type(self).__name__.lower()} were sought in only {share:.0%} of the "
                f"tissue of {place.name!r}, and its figures are of that part; for all of it, run the slide "
                "again without `roi=`"
            )
            if share < 1e-6:  # A count of zero would pass for a finding.
                figures = _blank(figures) | {"area_mm2": ratio(area_mm2), "tissue_mm2": 0.0}
        return {"name": place.name, "id": place.id, "class": place.class_name, "zone": place.zone, **figures}

    def _shown(self, box: Box | tuple[int, int, int, int] | None) -> Box:
        """The part of `box` that is on the slide; all of the slide for None."""
        shown = self.slide.bounds if box is None else Box(*map(int, box)).clipped(self.slide.bounds)
        if shown.empty:
            raise InputError(f"{self.slide.name}: the box {box} holds none of {self.slide.bounds}")
        if shown.width * shown.height > MOST_PAINTED_PIXELS:
            raise InputError(
                f"{self.slide.name}: {shown.width} × {shown.height} pixels are too many to draw at once; "
                "give a smaller box"
            )
        return shown

    @cached_property
    def _from_the_top(self) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(self.centroids[:, 1])
        return order, self.centroids[order, 1]


def _blank(figures: dict[str, Any]) -> dict[str, Any]:
    return {key: _blank(value) if isinstance(value, dict) else None for key, value in figures.items()}
