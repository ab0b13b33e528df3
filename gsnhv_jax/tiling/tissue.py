"""Which part of a slide to analyse: the tissue on its thumbnail, or regions that the user drew."""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.slides.base import Slide
from gsnhv_jax.slides.scaled import ScaledSlide
from gsnhv_jax.threads import ordered_map
from gsnhv_jax.tiling.finder import disc, find_glass, find_tissue
from gsnhv_jax.tiling.focus import Focus, measure_focus
from gsnhv_jax.tiling.shading import evenly_lit
from gsnhv_jax.tiling.stain_check import check_stain
from gsnhv_jax.tiling.tissue_area import Tissue, without_lost

if TYPE_CHECKING:
    from gsnhv_jax.formats.regions import Region

THUMBNAIL_SIDE = 2048
_FINEST_MASK_UM = 4.0
_COARSEST_MASK_UM = 8.0  # A lone lymphocyte still tints a pixel of this size.
_MARGIN_UM = 16.0  # Searched around the mask, whose edge is coarse.
_READ_SIDE = 768  # Source pixels read at once for the thumbnail. More would raise the peak memory.


class AnalysedArea:
    """The part of `slide` to analyse: the regions of `roi`, or else its tissue.

    Corrupt tiles turn up while the slide is read, so ask for the areas and notes once it has been analysed.

    Args:
        slide: It must stay open until `focus` has been asked for.
        roi: An annotation file, a mask image or shapely shapes.
        any_stain: Go on with what does not look like H&E, which is otherwise refused.

    Attributes:
        thumbnail: RGB of the whole slide.
        mask: What is analysed, over the whole slide, at 4 to 8 µm per pixel.
        drawn: The regions, in level-0 pixels and cut to the slide.
    """

    def __init__(self, slide: Slide, roi: Any = None, *, any_stain: bool = False) -> None:
        self._slide, self._drawn = slide, None
        if roi is not None:
            from gsnhv_jax.tiling.regions import DrawnRegions

            self._drawn = DrawnRegions(roi, slide.name, (slide.width, slide.height), slide.offset)
        self.drawn: list[Region] = self._drawn.regions if self._drawn else []

        self.thumbnail, scale = _thumbnail(slide)
        factor = max(round(_FINEST_MASK_UM / (scale * slide.mpp)), 1)
        cells = evenly_lit(_shrink(self.thumbnail, factor))
        self._cell = scale * factor  # Level-0 pixels a side.
        cell_um = self._cell * slide.mpp
        glass = find_glass(cells)
        self._tissue = find_tissue(cells, cell_um, glass)
        self.mask = self._drawn.rasterise(cells.shape[:2], self._cell) if self._drawn else self._tissue
        if not any_stain:
            check_stain(slide, self.thumbnail, self._tissue & self.mask, self._cell, glass)
        self._searched = cv2.dilate(self.mask.view(np.uint8), disc(_MARGIN_UM / cell_um))

    @property
    def tissue(self) -> Tissue:
        """That of the whole slide, on the grid of `mask`, whether or not regions were drawn."""
        slide = self._slide
        return Tissue(self._tissue, self._cell, (slide.width, slide.height), slide.mpp, slide.lost)

    @property
    def tissue_mm2(self) -> float:
        """Of the tissue that is analysed."""
        return self.tissue.area_mm2(self._drawn.union if self._drawn else None)

    @property
    def area_mm2(self) -> float:
        """Of the regions, glass and all, with overlaps counted once; or else of the tissue."""
        if self._drawn is None:
            return self.tissue_mm2
        return without_lost(self._drawn.union, self._slide.lost).area * self._slide.mpp**2 / 1e6

    @property
    def notes(self) -> list[str]:
        """A line for each thing that was left out."""
        lost = [
            f"left out a corrupt tile of {tile.width} × {tile.height} pixels at x {tile.left}, y {tile.top}"
            for tile in self._slide.lost
        ]
        return [*(self._drawn.notes if self._drawn else ()), *lost]

    @cached_property
    def focus(self) -> Focus:
        """Of the tissue that is analysed."""
        return measure_focus(self._slide, self._tissue & self.mask, self._cell)

    def contains(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Whether objects centred at these level-0 positions count."""
        if self._drawn is not None:
            return self._drawn.contains(x, y)
        height, width = self._searched.shape
        rows, columns = (y // self._cell).astype(int), (x // self._cell).astype(int)
        return self._searched[rows.clip(0, height - 1), columns.clip(0, width - 1)] > 0

    def trim(self, box: Box, scale: float | tuple[float, float]) -> Box:
        """The part of `box` that needs searching, maybe empty. Its pixels are `scale` level-0 pixels."""
        across, down = (self._cell / side for side in (scale if isinstance(scale, tuple) else (scale, scale)))
        cells = _reduced(box, across, down)
        x, y, width, height = cv2.boundingRect(self._searched[cells.slices])
        if not width:
            return Box(0, 0, 0, 0)
        left, top = cells.left + x, cells.top + y
        return _reduced(Box(left, top, left + width, top + height), 1 / across, 1 / down).clipped(box)


def _reduced(box: Box, across: float, down: float) -> Box:
    columns, rows = box.reduced(across), box.reduced(down)
    return Box(columns.left, rows.top, columns.right, rows.bottom)


def _thumbnail(slide: Slide) -> tuple[np.ndarray, float]:
    """The picture, and level-0 pixels per pixel of it: a power of two, as the slide's levels are."""
    fitting = math.ceil(math.log2(max(slide.width, slide.height) / THUMBNAIL_SIDE))
    halvings = max(min(fitting, int(math.log2(1.05 * _COARSEST_MASK_UM / slide.mpp))), 0)
    view = ScaledSlide(slide, slide.mpp * 2**halvings, square=False)
    whole = Box(0, 0, slide.width, slide.height).reduced(view.scale)
    if not halvings:
        return view.read(whole), view.scale
    side = max(int(_READ_SIDE / view.reduction), 1)
    corners = [(x, y) for y in range(0, whole.height, side) for x in range(0, whole.width, side)]
    boxes = [Box(x, y, x + side, y + side).clipped(whole) for x, y in corners]
    thumbnail = np.empty((whole.height, whole.width, 3), np.uint8)
    for box, part in zip(boxes, ordered_map(view.read, boxes), strict=True):
        thumbnail[box.slices] = part
    return thumbnail, view.scale


def _shrink(rgb: np.ndarray, factor: int) -> np.ndarray:
    """The means of `factor` × `factor` squares, the last of which may be partial."""
    padded = cv2.copyMakeBorder(
        rgb, 0, -rgb.shape[0] % factor, 0, -rgb.shape[1] % factor, cv2.BORDER_REPLICATE
    )
    size = (padded.shape[1] // factor, padded.shape[0] // factor)
    return cv2.resize(padded, size, interpolation=cv2.INTER_AREA)
