"""From an image or a slide to its nuclei, in one call."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from gsnhv_jax.nuclei.engine import NucleiEngine, load_engine
from gsnhv_jax.nuclei.measure import nuclei_schema
from gsnhv_jax.nuclei.scan import TiledSegmentation, grid_for
from gsnhv_jax.results.analysed import AnalysedSlide
from gsnhv_jax.results.analysing import analyse
from gsnhv_jax.results.nuclei import Nuclei
from gsnhv_jax.slides.base import ArraySlide, Slide
from gsnhv_jax.slides.images import as_rgb
from gsnhv_jax.slides.scaled import ScaledSlide
from gsnhv_jax.threads import ordered_map
from gsnhv_jax.tiling.grid import pad_with_glass
from gsnhv_jax.tiling.tissue import AnalysedArea

if TYPE_CHECKING:
    from jax.typing import DTypeLike

    from gsnhv_jax.models import NucleiMaps
    from gsnhv_jax.models.runner import Precision


class Segmenter:
    """Outlines and classifies nuclei. It writes nothing; `gsnhv_jax.segment` stores results and can resume.

    Attributes:
        network: The model, with its Linen `module` and `variables`.

    Example:
        >>> from gsnhv_jax import sample_image
        >>> nuclei = Segmenter.load()(sample_image(), mpp=0.5)
        >>> nuclei.probabilities.shape == (len(nuclei), len(nuclei.class_names))
        True
    """

    def __init__(self, network: NucleiEngine) -> None:
        self.network = network

    @classmethod
    def load(
        cls,
        model: str | Path = "default",
        *,
        dtype: DTypeLike = "float32",
        precision: Precision | None = None,
    ) -> Self:
        """Load a model.

        Args:
            model: A bundled model's name, a run's folder or an exported model.
            dtype: What to compute in: float32, or bfloat16 or float16 for an accelerator.
            precision: Of float32 products on an accelerator: "highest" agrees best with a CPU.
        """
        return cls(load_engine(model, dtype=dtype, precision=precision))

    def __call__(
        self,
        image: Any,
        mpp: float | None = None,
        *,
        roi: Any = None,
        tile: int | None = None,
        tta: bool = False,
        embeddings: bool = True,
        any_stain: bool = False,
    ) -> Any:
        """Find the `Nuclei`.

        Args:
            image: H&E of any size. An (H, W, 3 or 4) array of 8 to 16 bits, or of floats from 0 to 1; a path;
                an open slide; or a Dask or Zarr array, which is read tile by tile. A list of these, or an
                (N, H, W, 3 or 4) batch, gives a list.
            mpp: Its µm per pixel, in place of any that it states. 0.25 is about 40x, and 0.5 about 20x.
            roi: Where to look, in place of all the tissue: an annotation file, a mask, or shapely shapes in
                level-0 pixels. For several paths, a folder with a file for each.
            tile: The side of the kept part of each tile, in the model's pixels. Smaller needs less memory.
            tta: Average the maps over flips and turns, which is several times slower.
            embeddings: Keep each nucleus's embedding, which takes a kilobyte.
            any_stain: Go on though the image does not look like H&E.
        """
        search = partial(self._search, tile=tile, tta=tta, embeddings=embeddings)
        return analyse(image, mpp, roi, any_stain=any_stain, model=self.network, search=search)

    def _search(
        self, slide: Slide, area: AnalysedArea, *, tile: int | None, tta: bool, embeddings: bool
    ) -> tuple[dict[str, Any], Callable[[AnalysedSlide], Nuclei]]:
        network = self.network
        scan = TiledSegmentation(network, slide, area, tile=tile, tta=tta, embed=embeddings)
        # One growing buffer: joining the tiles' embeddings at the end would hold them twice.
        tables, embedded = [nuclei_schema(network.class_names).empty_table()], bytearray()
        for rows, features in ordered_map(scan.measure, scan.pieces()):
            tables.append(rows)
            embedded += b"" if features is None else features.astype(np.float32, copy=False).tobytes()
        rows = pa.concat_tables(tables)
        rows = rows.add_column(0, "id", pa.array(np.arange(1, len(rows) + 1)))
        joined = None
        if embeddings and network.feature_count:
            joined = np.frombuffer(embedded, np.float32).reshape(len(rows), network.feature_count)
        return {"tile": scan.grid.tile, "tta": tta, **network.settings}, partial(
            Nuclei, rows, network.class_names, embeddings=joined
        )

    def maps(self, rgb: ArrayLike, mpp: float, *, tile: int | None = None) -> NucleiMaps:
        """The network's own outputs for the whole image, as NumPy arrays with no batch axis.

        They are at the model's scale, so an image at 20x gives maps twice its size.
        """
        network = self.network
        view = ScaledSlide(ArraySlide(as_rgb(rgb), mpp), network.mpp)
        whole: dict[str, np.ndarray] = {}
        for core, window, shape in grid_for(network, view.bounds, tile).tiles():
            maps = network.raw(pad_with_glass(view.read(window), shape))
            for name, values in maps._asdict().items():
                if values is None:
                    continue
                stride = shape[0] // values.shape[0]
                if name not in whole:
                    size = view.bounds.reduced(stride)
                    whole[name] = np.empty((size.height, size.width, *values.shape[2:]), values.dtype)
                whole[name][core.reduced(stride).slices] = values[core.within(window).reduced(stride).slices]
        return maps._replace(**whole)
