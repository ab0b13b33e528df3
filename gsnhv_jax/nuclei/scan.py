"""One pass of a nuclei network over a slide: the single path that images and slides both take."""

import math
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.geometry.outlines import RunLengths, find_runs
from gsnhv_jax.nuclei.engine import NucleiEngine
from gsnhv_jax.nuclei.measure import measure_runs
from gsnhv_jax.nuclei.pieces import WindowNuclei, rescaled
from gsnhv_jax.nuclei.postprocess import class_probabilities, label_levels
from gsnhv_jax.nuclei.stitching import Claims, offer
from gsnhv_jax.slides.base import Slide
from gsnhv_jax.slides.scaled import ScaledSlide
from gsnhv_jax.threads import ordered_map
from gsnhv_jax.tiling.grid import MODEST_WINDOW, Grid, Tile, cost_of, pad_with_glass
from gsnhv_jax.tiling.tissue import AnalysedArea


def grid_for(network: NucleiEngine, bounds: Box, tile: int | None, largest: float = math.inf) -> Grid:
    """The tiles that suit the network and the device, with windows of at most `largest` pixels a side."""
    # A lone large tile would leave all but one core or device idle.
    largest = min(largest, max(MODEST_WINDOW, 0.6 * math.sqrt(bounds.width * bounds.height)))
    windows = [side for side in network.windows if side <= largest]
    return Grid(bounds, tile=tile, halo=network.halo, multiple=network.multiple, windows=windows)


class MeasuredNuclei(NamedTuple):
    """One tile's rows and, if they were asked for and the network has features, their (N, F) embeddings."""

    rows: pa.Table
    embeddings: np.ndarray | None


class TiledSegmentation:
    """The nuclei of `slide` that lie in `coverage`, tile by tile and always in the same order.

    Attributes:
        view: The slide at the network's scale.
        tiles: Those that hold any of `coverage`.
        embeds: Whether each nucleus gets an embedding.
    """

    def __init__(
        self,
        network: NucleiEngine,
        slide: Slide,
        coverage: AnalysedArea,
        *,
        tile: int | None,
        tta: bool,
        embed: bool = False,
    ) -> None:
        self.network, self._coverage, self._tta = network, coverage, tta
        self.embeds = embed
        self.view = ScaledSlide(slide, network.mpp)
        # Large windows waste less on halo, and small ones less on the glass around scraps of tissue.
        grids = (grid_for(network, self.view.bounds, tile, side) for side in (MODEST_WINDOW, math.inf))
        plans = [
            (grid, grid.tiles(lambda core: coverage.trim(core, self.view.scale_xy)))
            for grid in {grid.tile: grid for grid in grids}.values()
        ]
        self.grid, self.tiles = min(plans, key=lambda plan: cost_of(plan[1]))

    def pieces(
        self, finished: Iterable[Sequence[tuple[Box, RunLengths]]] = ()
    ) -> Generator[list[WindowNuclei]]:
        """The nuclei of each tile. To resume, give the windows and placed runs that the first tiles gave."""
        claims, start = Claims(self.grid), 0
        for tile, found in zip(self.tiles, finished, strict=False):
            claims.advance(tile)
            for window, runs in found:
                claims.claim(window, runs)
            start += 1
        with closing(ordered_map(self._offer, self.tiles[start:], self.network.threads)) as offers:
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

    def measure(self, pieces: Sequence[WindowNuclei]) -> MeasuredNuclei:
        """A row for each nucleus of one tile's pieces, with positions in level-0 pixels."""
        scale = self.view.scale_xy
        tables = [
            measure_runs(
                piece.runs,
                piece.rgb,
                piece.probabilities,
                class_names=self.network.class_names,
                mpp=self.view.mpp,
                origin=(piece.tile.window.left * scale[0], piece.tile.window.top * scale[1]),
                scale=scale,
            )
            for piece in pieces
        ]
        embeddings = [piece.embeddings for piece in pieces if piece.embeddings is not None]
        return MeasuredNuclei(pa.concat_tables(tables), np.concatenate(embeddings) if embeddings else None)

    def _offer(self, tile: Tile) -> list[WindowNuclei]:
        return [piece.select(self._counts(piece)) for piece in offer(tile, self.grid, self._look)]

    def _look(self, tile: Tile) -> WindowNuclei:
        rgb = self.read(tile)
        found, features = self.network.levels(rgb, self.view.mpp, tta=self._tta, embed=self.embeds)
        levels = found.levels[tile.window.within(tile.window).slices]
        labels = label_levels(levels, self.network.watershed, self.view.mpp)
        probabilities = class_probabilities(found, labels, by_logits=self.network.taught)
        piece = WindowNuclei(tile, rgb, find_runs(labels), probabilities)
        return piece if features is None else piece.embedded(features)

    def _counts(self, piece: WindowNuclei) -> np.ndarray:
        return self._coverage.contains(*(piece.centroids().T * self.view.scale_xy).T)

    def _visible(self, piece: WindowNuclei) -> WindowNuclei:
        """Without specks that fall between the pixels of a coarser input, whose ids its labels would lack."""
        if min(self.view.scale_xy) >= 1:
            return piece
        at_level_0 = rescaled(piece.placed_runs(), self.view.scale_xy)
        return piece.select(np.bincount(at_level_0.nucleus, minlength=len(piece)) > 0)
