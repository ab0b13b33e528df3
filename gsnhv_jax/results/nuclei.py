"""The nuclei of one image or slide, whether they came from an array, a file or a folder of results."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.overlay import draw_outlines, encode_image
from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.geometry.painting import paint, runs_inside
from gsnhv_jax.results.analysed import AnalysedSlide
from gsnhv_jax.results.detections import MOST_PAINTED_PIXELS, Detections
from gsnhv_jax.results.rows import named_if_damaged
from gsnhv_jax.results.summary import nuclei_figures

if TYPE_CHECKING:
    import anndata
    import pandas
    import shapely
    import spatialdata

    from gsnhv_jax.results.density import DensityMap
    from gsnhv_jax.results.mitoses import Mitoses
    from gsnhv_jax.results.places import Place

_MITOSIS_REACH_UM = 4  # A point between the two halves of a dividing nucleus is in neither.
_MOST_SHOWN_PIXELS = 4096**2
_PAINTED_AT_ONCE = 2048  # Nuclei. Their runs then stay in the processor's cache.
# No point of an outline is further from its centroid than half way round. The perimeter is an estimate.
_REACH_PER_PERIMETER = 0.6


class Nuclei(Detections):
    """What `Segmenter` found, or `load_nuclei` read. Row `k` is the nucleus with id `k + 1` in `labels`.

    It holds no network. In a notebook it shows itself as its overlay.

    Args:
        rows: The columns of nuclei.parquet, or that file.
        class_names: The model's C classes.
        slide: The record of the input.
        embeddings: (N, F), or the `.npy` file that may hold them.
        mitoses: Gives those of the same input, when they are first needed.

    Example:
        >>> from gsnhv_jax import Segmenter, sample_image
        >>> nuclei = Segmenter.load()(sample_image(), mpp=0.5)
        >>> nuclei.labels.shape, int(nuclei.labels.max()) == len(nuclei)
        ((300, 500), True)
        >>> nuclei.take(nuclei.within((0, 0, 100, 100)), ["class", "area_um2"]).column_names
        ['class', 'area_um2']
    """

    def __init__(
        self,
        rows: pa.Table | Path,
        class_names: Sequence[str],
        slide: AnalysedSlide,
        embeddings: np.ndarray | Path | None = None,
        mitoses: Callable[[], Mitoses | None] | None = None,
    ) -> None:
        super().__init__(rows, class_names, slide)
        self._source, self._embeddings, self._find_mitoses = rows, embeddings, mitoses

    def __repr__(self) -> str:
        counts = np.bincount(self.types, minlength=len(self.class_names))
        by_class = ", ".join(f"{count} {name}" for name, count in zip(self.class_names, counts, strict=True))
        return f"<{len(self)} nuclei: {by_class}>"

    @cached_property
    def probabilities(self) -> np.ndarray:
        """(N, C) float32, for each class."""
        return np.column_stack([self.column(f"probability_{name}") for name in self.class_names])

    @cached_property
    def embeddings(self) -> np.ndarray:
        """(N, F) float32: the decoder's features, averaged over each nucleus. Stored ones stay on disk."""
        source = self._embeddings
        if source is None:
            raise InputError("no embeddings: they were turned off, or the model returns no features")
        if isinstance(source, np.ndarray):
            return source
        if not source.exists():
            raise InputError(f"{source.parent} has no embeddings; segment it again with `formats=embeddings`")
        with named_if_damaged(source):
            stored = np.load(source, mmap_mode="r")
        if len(stored) != len(self):
            raise InputError(f"{source} has {len(stored)} rows for {len(self)} nuclei; segment it again")
        return stored

    @cached_property
    def labels(self) -> np.ndarray:
        """(H, W) int32 ids 1..N at the input's size; 0 is background. Painted when first asked for."""
        return self.labels_in(self.slide.bounds)

    def labels_in(self, box: Box | tuple[int, int, int, int]) -> np.ndarray:
        """The part of `labels` in `box`: left, top, right and bottom. Paints that part alone."""
        box = Box(*box)
        if box.width * box.height > MOST_PAINTED_PIXELS:
            raise InputError(
                f"{self.slide.name}: {box.width} × {box.height} pixels are too many to paint at once; "
                "ask labels_in or overlay for a smaller box"
            )
        labels, near = np.zeros((box.height, box.width), np.int32), self.near(box)
        for start in range(0, len(near), _PAINTED_AT_ONCE):
            some = near[start : start + _PAINTED_AT_ONCE]
            runs = runs_inside(self.outlines(some), box)
            paint(labels, runs._replace(nucleus=some[runs.nucleus]))
        return labels

    def near(self, box: Box | tuple[int, int, int, int]) -> np.ndarray:
        """The rising indices of all the nuclei that reach into `box`, and of a few that nearly do."""
        reach, furthest = self._reach
        around = self.within(Box(*box).grown(furthest))
        centres = self.centroids[around]
        outside = np.maximum(np.subtract(box[:2], centres), centres - box[2:]).max(axis=1)
        return around[outside <= reach[around]]

    def outlines(self, indices: np.ndarray) -> pa.Array:
        """The WKB polygons of some nuclei, in level-0 pixels."""
        return self.take(indices, ["geometry"])["geometry"].combine_chunks()

    def overlay(self, box: Box | tuple[int, int, int, int] | None = None) -> np.ndarray:
        """(H, W, 3) uint8: the image, or `box` of it, with each nucleus outlined in its class's colour."""
        shown = self._shown(box)
        around = shown.grown(2).clipped(self.slide.bounds)  # So that neighbouring boxes join without a seam.
        labels = self.labels if box is None else self.labels_in(around)
        drawn = draw_outlines(self.slide.read(around), labels, self.types, self.class_names)
        return drawn[shown.within(around).slices]

    def with_mitoses(self, mitoses: Mitoses) -> Nuclei:
        """The same nuclei, with those under `mitoses` marked. `load_nuclei` does this where both jobs ran."""
        if mitoses.slide.size != self.slide.size:
            raise InputError(f"the mitoses are of {mitoses.slide} and the nuclei of {self.slide}")
        return Nuclei(self._source, self.class_names, self.slide, self._embeddings, lambda: mitoses)

    @cached_property
    def mitoses(self) -> Mitoses | None:
        """Those of the same input, if they were sought."""
        return self._find_mitoses() if self._find_mitoses else None

    @cached_property
    def mitotic(self) -> np.ndarray | None:
        """(N,) whether each is the nucleus under a mitosis, or else the nearest within 4 µm of it."""
        if self.mitoses is None:
            return None
        import shapely

        points, reach = self.mitoses.points, _MITOSIS_REACH_UM / self.slide.mpp
        boxes = (Box(x, y, x, y).grown(int(reach) + 2) for x, y in points.astype(int).tolist())
        near = np.unique(np.concatenate([np.empty(0, int), *map(self.near, boxes)]))
        _, hit = shapely.STRtree(self.shapes(near)).query_nearest(
            shapely.points(points), reach, all_matches=False
        )
        return np.isin(np.arange(len(self)), near[hit])

    def shapes(self, indices: np.ndarray) -> np.ndarray:
        """The shapely outlines of some nuclei, in level-0 pixels; their centroids if no more was stored."""
        import shapely

        if "geometry" not in self.columns:
            return shapely.points(self.centroids[indices])
        return shapely.from_wkb(self.outlines(indices).to_numpy(zero_copy_only=False))

    def density_map(self, cell_um: float = 20, smoothing_um: float = 50) -> DensityMap:
        """Each class's nuclei per mm² of tissue, on a grid over the whole slide."""
        from gsnhv_jax.results.density import density_map

        return density_map(self, cell_um, smoothing_um)

    def to_pandas(self) -> pandas.DataFrame:
        """`to_arrow` as a data frame, indexed by id, with `mitotic` where that is known. Needs pandas."""
        frame = super().to_pandas()
        return frame if self.mitotic is None else frame.assign(mitotic=self.mitotic)

    def to_anndata(self, regions: Any = None, *, margin: float | None = None) -> anndata.AnnData:
        """A row for each nucleus, for scanpy and squidpy. The arguments are those of `counts`."""
        from gsnhv_jax.results.as_anndata import as_anndata

        return as_anndata(self, regions, margin)

    def to_spatialdata(self, regions: Any = None, *, margin: float | None = None) -> spatialdata.SpatialData:
        """`to_anndata` with the outlines, the regions and the thumbnail, all in µm."""
        from gsnhv_jax.results.as_spatialdata import as_spatialdata

        return as_spatialdata(self, regions, margin)

    @property
    def has_embeddings(self) -> bool:
        """Whether `embeddings` were kept."""
        source = self._embeddings
        return source.exists() if isinstance(source, Path) else source is not None

    def summary_in(self, places: Sequence[Place]) -> dict[str, Any]:
        return super().summary_in(places) | {
            "mitoses_digest": None if self.mitoses is None else self.mitoses.digest
        }

    def _figures(
        self, members: np.ndarray, area_mm2: float, tissue_mm2: float | None, shape: shapely.Geometry | None
    ) -> dict[str, Any]:
        areas, stains = self._size_and_stain[:, members]
        mitotic = None if self.mitotic is None else self.mitotic[members]
        return super()._figures(members, area_mm2, tissue_mm2, shape) | nuclei_figures(
            self.class_names, self.types[members], areas, stains, mitotic, tissue_mm2
        )

    @cached_property
    def _size_and_stain(self) -> np.ndarray:
        return np.stack([self.column("area_um2"), self.column("hematoxylin_mean")])

    def _identity(self) -> list[Any]:
        return [*super()._identity(), hashlib.sha256(self.centroids.round(2).tobytes()).hexdigest()]

    @cached_property
    def _reach(self) -> tuple[np.ndarray, int]:
        """How many pixels each nucleus may extend from its centroid, and the most that any does."""
        reach = self.column("perimeter_um") * (_REACH_PER_PERIMETER / min(self.slide.mpp_xy)) + 1
        return reach, int(reach.max(initial=0)) + 1

    def _repr_png_(self) -> bytes | None:
        if self.slide.size[0] * self.slide.size[1] > _MOST_SHOWN_PIXELS:
            return None
        try:
            return encode_image(self.overlay(), ".png")
        except InputError:  # The slide has moved. The notebook shows the counts instead.
            return None
