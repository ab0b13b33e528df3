"""The nuclei of one image or slide, whether they came from an array, a file or a folder of results."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.overlay import draw_outlines, encode_image
from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.geometry.painting import paint, runs_inside
from gsnhv_jax.results.analysed import AnalysedSlide
from gsnhv_jax.results.detections import Detections
from gsnhv_jax.results.rows import named_if_damaged
from gsnhv_jax.results.summary import summarise

_MOST_PAINTED_PIXELS = 2**30  # 4 GB of labels.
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
    ) -> None:
        super().__init__(rows, class_names, slide)
        self._embeddings = embeddings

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
        if box.width * box.height > _MOST_PAINTED_PIXELS:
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
        shown = self.slide.bounds if box is None else Box(*box).clipped(self.slide.bounds)
        if shown.empty:
            raise InputError(f"{self.slide.name}: the box {box} holds none of {self.slide.bounds}")
        around = shown.grown(1).clipped(self.slide.bounds)  # So that neighbouring boxes join without a seam.
        labels = self.labels if box is None else self.labels_in(around)
        drawn = draw_outlines(self.slide.read(around), labels, self.types, self.class_names)
        return drawn[shown.within(around).slices]

    def summary(self) -> dict[str, Any]:
        """Counts and densities by class, of the whole and of each of `slide.regions`, as in summary.json."""
        return summarise(self.slide, self.tables(["x", "y", "class", "area_um2"]), self.class_names)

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
