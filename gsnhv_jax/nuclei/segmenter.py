"""From an image in memory to its nuclei, in one call."""

from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from gsnhv_jax.models import NucleiMaps
from gsnhv_jax.nuclei.network import NucleiNetwork
from gsnhv_jax.nuclei.result import Nuclei
from gsnhv_jax.nuclei.scan import TiledSegmentation, grid_for
from gsnhv_jax.slides.base import ArraySlide
from gsnhv_jax.slides.images import as_rgb
from gsnhv_jax.slides.scaled import ScaledSlide
from gsnhv_jax.tiling.grid import pad_with_glass
from gsnhv_jax.tiling.tissue import AnalysedArea


class Segmenter:
    """Outlines and classifies nuclei. For files and whole slides, use `gsnhv_jax.segment`.

    Attributes:
        network: The model, with its Linen `module` and `variables`.
    """

    def __init__(self, network: NucleiNetwork) -> None:
        self.network = network

    @classmethod
    def load(cls, model: str | Path = "default") -> Self:
        """`model` is a bundled model's name, a run's folder or an exported model."""
        return cls(NucleiNetwork.load(model))

    def __call__(self, rgb: ArrayLike, mpp: float, *, tile: int | None = None, tta: bool = False) -> Nuclei:
        """Find the nuclei.

        Args:
            rgb: (H, W, 3 or 4) H&E of any size: 8 to 16 bits, or floats from 0 to 1.
            mpp: Its µm per pixel. 0.25 is about 40x, and 0.5 about 20x.
            tile: The side of the kept part of each tile, in the model's pixels. Smaller needs less memory.
            tta: Average the maps over flips and turns, which is several times slower.
        """
        # A copy, since the result draws on it later, after the caller has moved on.
        slide = ArraySlide(as_rgb(rgb).copy(), mpp)
        scan = TiledSegmentation(self.network, slide, AnalysedArea(slide), tile=tile, tta=tta)
        return Nuclei(scan, [piece for pieces in scan.pieces() for piece in pieces])

    def maps(self, rgb: ArrayLike, mpp: float, *, tile: int | None = None) -> NucleiMaps:
        """The network's own outputs for the whole image, as NumPy arrays with no batch axis.

        They are at the model's scale, so an image at 20x gives maps twice its size.
        """
        network = self.network
        view = ScaledSlide(ArraySlide(as_rgb(rgb), mpp), network.mpp)
        whole: dict[str, np.ndarray] = {}
        for core, window, shape in grid_for(network, view.bounds, tile).tiles():
            maps = network.raw(pad_with_glass(view.read(window), shape))._asdict()
            for name, values in maps.items():
                if values is None:
                    continue
                stride = shape[0] // values.shape[0]
                if name not in whole:
                    size = view.bounds.reduced(stride)
                    whole[name] = np.empty((size.height, size.width, *values.shape[2:]), values.dtype)
                whole[name][core.reduced(stride).slices] = values[core.within(window).reduced(stride).slices]
        return NucleiMaps(**whole)  # type: ignore[arg-type]
