"""Which part of a slide to analyse: the tissue on its thumbnail, or regions that the user drew."""

import math
from pathlib import Path

import cv2
import numpy as np

from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.slides.base import Slide
from gsnhv_jax.slides.images import check_brightfield
from gsnhv_jax.slides.scaled import ScaledSlide
from gsnhv_jax.threads import ordered_map

THUMBNAIL_SIDE = 2048
_FINEST_MASK_UM = 4.0
_COARSEST_MASK_UM = 8.0  # A lone lymphocyte still tints a pixel of this size.
_MARGIN_UM = 16.0  # Searched around the mask, whose edge is coarse.
_LARGEST_GAP_UM = 40.0  # Narrower gaps, such as capillaries and tears, count as tissue.
_FAINT_STAIN, _CLEAR_STAIN = 4, 12  # Grey levels by which green falls short of red and blue.
_LEAST_TEXTURE = 6  # Grey levels by which a pixel is darker than those on either side.
_READ_SIDE = 768  # Source pixels read at once for the thumbnail. More would raise the peak memory.


class AnalysedArea:
    """The part of `slide` to analyse: the regions in the annotation file `roi`, or else its tissue.

    Attributes:
        thumbnail: RGB of the whole slide.
        mask: What is analysed, over the whole slide, at 4 to 8 µm per pixel.
        area_mm2: Its area.
        regions: Each region's name and shape, in level-0 pixels and cut to the slide.
    """

    def __init__(self, slide: Slide, roi: Path | None = None) -> None:
        self.thumbnail, scale = _thumbnail(slide)
        check_brightfield(self.thumbnail, slide.name)
        factor = max(round(_FINEST_MASK_UM / (scale * slide.mpp)), 1)
        cells = _shrink(self.thumbnail, factor)
        self._cell = scale * factor  # Level-0 pixels a side.
        cell_um = self._cell * slide.mpp

        self.regions, self._drawn = [], None
        if roi is not None:
            from gsnhv_jax.tiling.regions import DrawnRegions

            self._drawn = DrawnRegions(roi, slide)
            self.regions, area = self._drawn.named, self._drawn.area
            self.mask = self._drawn.rasterise(cells.shape[:2], self._cell)
        else:
            self.mask = find_tissue(cells, cell_um)
            # The last row and column of cells hang over the slide's edge.
            heights = np.clip(slide.height - self._cell * np.arange(cells.shape[0]), 0, self._cell)
            widths = np.clip(slide.width - self._cell * np.arange(cells.shape[1]), 0, self._cell)
            area = np.einsum("yx,y,x->", self.mask, heights, widths)
        self.area_mm2 = float(area) * slide.mpp**2 / 1e6
        self._searched = cv2.dilate(self.mask.view(np.uint8), _disc(_MARGIN_UM / cell_um))

    def contains(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Whether objects centred at these level-0 positions count."""
        if self._drawn is not None:
            return self._drawn.contains(x, y)
        height, width = self._searched.shape
        rows, columns = (y // self._cell).astype(int), (x // self._cell).astype(int)
        return self._searched[rows.clip(0, height - 1), columns.clip(0, width - 1)] > 0

    def trim(self, box: Box, scale: float) -> Box:
        """The part of `box` that needs searching, maybe empty. Its pixels are `scale` level-0 pixels."""
        cell = self._cell / scale
        cells = box.reduced(cell)
        x, y, width, height = cv2.boundingRect(self._searched[cells.slices])
        if not width:
            return Box(0, 0, 0, 0)
        left, top = cells.left + x, cells.top + y
        return Box(left, top, left + width, top + height).reduced(1 / cell).clipped(box)


def find_tissue(rgb: np.ndarray, mpp: float) -> np.ndarray:
    """(H, W) bool from a thumbnail of a few µm per pixel. In doubt it says tissue, which only costs time.

    Both stains absorb green most, so even pale tissue is less green than it is red and blue. Glass can be
    faintly pink too, but it is smooth. The thresholds are fixed: one fitted to the slide, as Otsu's is,
    loses pale tissue that lies beside dark.
    """
    red, green, blue = cv2.split(rgb)
    stain = cv2.subtract(cv2.addWeighted(red, 0.5, blue, 0.5, 0), green)
    textured = cv2.morphologyEx(green, cv2.MORPH_BLACKHAT, _disc(2)) > _LEAST_TEXTURE
    pigmented = (green < 180) & (cv2.absdiff(red, blue) > 20)  # Brown, or the blue of hematoxylin alone.
    black = cv2.max(cv2.max(red, green), blue) < 30  # Fill, where nothing was scanned.
    tissue = ((stain > _CLEAR_STAIN) | ((stain > _FAINT_STAIN) & textured) | pigmented) & ~black
    return cv2.morphologyEx(tissue.view(np.uint8), cv2.MORPH_CLOSE, _disc(_LARGEST_GAP_UM / mpp / 2)) > 0


def _disc(radius: float) -> np.ndarray:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * math.ceil(radius) + 1,) * 2)


def _thumbnail(slide: Slide) -> tuple[np.ndarray, float]:
    """The picture, and level-0 pixels per pixel of it: a power of two, as the slide's levels are."""
    fitting = math.ceil(math.log2(max(slide.width, slide.height) / THUMBNAIL_SIDE))
    halvings = max(min(fitting, int(math.log2(1.05 * _COARSEST_MASK_UM / slide.mpp))), 0)
    view = ScaledSlide(slide, slide.mpp * 2**halvings)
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
