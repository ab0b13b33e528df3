"""The nuclei of one image in memory."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from gsnhv_jax.formats.overlay import draw_outlines, encode_image
from gsnhv_jax.nuclei.measure import nuclei_schema
from gsnhv_jax.nuclei.pieces import WindowNuclei, pixel_indices
from gsnhv_jax.nuclei.scan import TiledSegmentation
from gsnhv_jax.threads import ordered_map

if TYPE_CHECKING:
    import pandas


class Nuclei:
    """What `Segmenter` found. Nucleus `k` has id `k + 1` in `labels`, and row `k` everywhere else.

    Outlines, measurements and embeddings cost time, so they are made when first asked for. In a notebook
    the object shows itself as its overlay.

    Attributes:
        labels: (H, W) int32 ids 1..N at the input's size; 0 is background.
        types: (N,) indices into `class_names`.
        probabilities: (N, C) float32, for each class.
        class_names: The model's C classes.
    """

    def __init__(self, scan: TiledSegmentation, pieces: Sequence[WindowNuclei]) -> None:
        self._scan, self._pieces = scan, [piece for piece in pieces if len(piece)]
        self.class_names = scan.network.class_names
        self.labels = scan.labels(piece.placed_runs() for piece in self._pieces)
        none = np.empty((0, len(self.class_names)), np.float32)
        self.probabilities = np.concatenate([none, *(piece.probabilities for piece in self._pieces)])
        self.types = self.probabilities.argmax(axis=1)

    def __len__(self) -> int:
        return len(self.types)

    def __repr__(self) -> str:
        counts = np.bincount(self.types, minlength=len(self.class_names))
        by_class = ", ".join(f"{count} {name}" for name, count in zip(self.class_names, counts, strict=True))
        return f"<{len(self)} nuclei: {by_class}>"

    @cached_property
    def centroids(self) -> np.ndarray:
        """(N, 2) x, y in the input's pixels, from the top-left corner of the first."""
        each = (piece.centroids().T for piece in self._pieces)
        return np.concatenate([np.empty((0, 2)), *each]) * self._scan.view.scale

    @cached_property
    def embeddings(self) -> np.ndarray:
        """(N, F) float32: the decoder's features, averaged over each nucleus. Runs the network again."""
        if not self._pieces:
            side = self._scan.grid.multiple
            features = self._features(np.full((side, side, 3), 255, np.uint8))
            return np.empty((0, features.shape[-1]), np.float32)
        return np.concatenate([self._embed(piece) for piece in self._pieces])

    def to_arrow(self) -> pa.Table:
        """The rows of nuclei.parquet: id, position, class, probabilities, measurements and outline."""
        empty = nuclei_schema(self.class_names).empty_table()
        table = pa.concat_tables([empty, *ordered_map(self._scan.measure, self._pieces)])
        return table.add_column(0, "id", pa.array(np.arange(1, len(self) + 1)))

    def to_pandas(self) -> "pandas.DataFrame":
        """`to_arrow` as a data frame, indexed by id. Needs pandas."""
        return self.to_arrow().to_pandas().set_index("id")

    def overlay(self) -> np.ndarray:
        """(H, W, 3) uint8: the image with each nucleus outlined in its class's colour."""
        slide = self._scan.view.slide
        return draw_outlines(
            slide.read(0, 0, slide.width, slide.height), self.labels, self.types, self.class_names
        )

    def _repr_png_(self) -> bytes:
        return encode_image(self.overlay(), ".png")

    def _features(self, rgb: np.ndarray) -> np.ndarray:
        features = self._scan.network.raw(rgb).features
        if features is None:
            raise ValueError(f"model {self._scan.network.name} returns no features to make embeddings from")
        return np.asarray(features)

    def _embed(self, piece: WindowNuclei) -> np.ndarray:
        from scipy.sparse import coo_array

        features = self._features(piece.rgb)
        width = piece.rgb.shape[1]
        stride = width // features.shape[1]
        lengths = piece.runs.right - piece.runs.left
        y, x = np.divmod(pixel_indices(piece.runs, width), width)
        nucleus, cell = piece.runs.nucleus.repeat(lengths), y // stride * features.shape[1] + x // stride
        cells = features.reshape(-1, features.shape[-1])
        weights = coo_array((1 / piece.total(lengths)[nucleus], (nucleus, cell)), (len(piece), len(cells)))
        return (weights.tocsr() @ cells).astype(np.float32)
