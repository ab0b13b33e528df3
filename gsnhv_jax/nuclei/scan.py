"""One pass of a nuclei network over a slide: the single path that images and slides both take."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from typing import TYPE_CHECKING

import jax
import numpy as np
import pyarrow as pa

from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.geometry.outlines import RunLengths, find_runs
from gsnhv_jax.nuclei.measure import measure_nuclei
from gsnhv_jax.nuclei.pieces import WindowNuclei, paint, rescaled
from gsnhv_jax.nuclei.postprocess import class_probabilities, label_nuclei
from gsnhv_jax.nuclei.stitching import Claims, offer
from gsnhv_jax.slides.base import Slide
from gsnhv_jax.slides.scaled import ScaledSlide
from gsnhv_jax.threads import ordered_map, thread_count
from gsnhv_jax.tiling.grid import WINDOWS, Grid, Tile, pad_with_glass
from gsnhv_jax.tiling.tissue import AnalysedArea

if TYPE_CHECKING:
    from gsnhv_jax.nuclei.network import NucleiNetwork

_ACCELERATOR_WINDOWS = (256, 512, 1024)  # Fewer calls, and less halo.


def grid_for(network: "NucleiNetwork", bounds: Box, tile: int | None) -> Grid:
    """The tiles that suit the network and the device."""
    windows = WINDOWS if jax.default_backend() == "cpu" else _ACCELERATOR_WINDOWS
    return Grid(bounds, tile=tile, halo=network.halo, multiple=network.multiple, windows=windows)


class TiledSegmentation:
    """The nuclei of `slide` that lie in `coverage`, tile by tile and always in the same order.

    Attributes:
        view: The slide at the network's scale.
        tiles: Those that hold any of `coverage`.
    """

    def __init__(
        self, network: "NucleiNetwork", slide: Slide, coverage: AnalysedArea, *, tile: int | None, tta: bool
    ) -> None:
        self.network, self._coverage, self._tta = network, coverage, tta
        self.view = ScaledSlide(slide, network.mpp)
        self.grid = grid_for(network, self.view.bounds, tile)
        self.tiles = self.grid.tiles(lambda core: coverage.trim(core, self.view.scale))

    def pieces(
        self, finished: Iterable[Sequence[tuple[Box, RunLengths]]] = ()
    ) -> Generator[list[WindowNuclei], None, None]:
        """The nuclei of each tile. To resume, give the windows and placed runs that the first tiles gave."""
        claims, start = Claims(self.grid), 0
        for tile, found in zip(self.tiles, finished, strict=False):
            claims.advance(tile)
            for window, runs in found:
                claims.claim(window, runs)
            start += 1
        threads = thread_count(jax.local_device_count())
        with closing(ordered_map(self._offer, self.tiles[start:], threads)) as offers:
            for tile, offered in zip(self.tiles[start:], offers, strict=True):
                claims.advance(tile)
                accepted = []
                for piece in offered:
                    accepted.append(self._visible(claims.unclaimed(piece)))
                    claims.claim(piece.tile.window, accepted[-1].placed_runs())
                yield accepted

    def read(self, tile: Tile) -> np.ndarray:
        """The network's input for `tile`."""
        return pad_with_glass(self.view.read(tile.window), tile.shape)

    def measure(self, piece: WindowNuclei) -> pa.Table:
        """A row for each nucleus, with positions in level-0 pixels."""
        scale, window = self.view.scale, piece.tile.window
        return measure_nuclei(
            piece.labels(),
            piece.rgb,
            piece.probabilities,
            class_names=self.network.class_names,
            mpp=self.view.mpp,
            origin=(window.left * scale, window.top * scale),
            scale=(scale, scale),
        )

    def labels(self, placed_runs: Iterable[RunLengths]) -> np.ndarray:
        """(H, W) int32 ids at level 0, from the runs of all the pieces in order."""
        labels = np.zeros((self.view.slide.height, self.view.slide.width), np.int32)
        first_id = 1
        for runs in placed_runs:
            paint(labels, rescaled(runs, self.view.scale), first_id)
            first_id += int(runs.nucleus.max(initial=-1)) + 1
        return labels

    def _offer(self, tile: Tile) -> list[WindowNuclei]:
        return [piece.select(self._counts(piece)) for piece in offer(tile, self.grid, self._look)]

    def _look(self, tile: Tile) -> WindowNuclei:
        rgb = self.read(tile)
        maps = self.network(rgb, tta=self._tta).crop(*tile.window.within(tile.window).slices)
        labels = label_nuclei(maps, self.network.watershed, self.view.mpp)
        return WindowNuclei(tile, rgb, find_runs(labels), class_probabilities(maps, labels))

    def _counts(self, piece: WindowNuclei) -> np.ndarray:
        return self._coverage.contains(*piece.centroids() * self.view.scale)

    def _visible(self, piece: WindowNuclei) -> WindowNuclei:
        """Without specks that fall between the pixels of a coarser input, whose ids its labels would lack."""
        if self.view.scale >= 1:
            return piece
        at_level_0 = rescaled(piece.placed_runs(), self.view.scale)
        return piece.select(np.bincount(at_level_0.nucleus, minlength=len(piece)) > 0)
