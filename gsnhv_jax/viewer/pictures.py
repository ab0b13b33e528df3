"""What the page shows, as image files: the tissue, and the layers that lie over it."""

import math
from collections.abc import Callable

import cv2
import imagecodecs
import numpy as np

from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.geometry.wkb import Rings, outer_rings
from gsnhv_jax.results.density import DensityGrid
from gsnhv_jax.results.nuclei import Nuclei
from gsnhv_jax.slides.base import MAX_MPP, ArraySlide, Slide
from gsnhv_jax.tiling.tissue_area import Tissue

TILE = 512
# µm per pixel of the page, up to which a nucleus is an outline, and a dot. Beyond that there is density.
OUTLINES_UM, DOTS_UM = 0.72, 2.9

_BEYOND_THE_SLIDE = (233, 235, 238)  # As the page's own background.
_MOST_REDUCTION = 8  # A slide with no coarser level would take seconds a tile, so its thumbnail stands in.
_DOT_UM, _BOLD_UM = 2.6, 0.4
_SUBPIXEL_BITS = 4
_SLACK_PIXELS, _SLACK_UM = 0.45, 0.17  # Outlines step at each pixel, which is slow to draw and looks ragged.
_LARGEST_LAYER = 2048


def tissue_picture(
    slide: Slide | None, thumbnail: np.ndarray | None, size: tuple[int, int], box: Box, side: int
) -> np.ndarray:
    """(side, side, 3) RGB of a square `box`, which may overhang the slide of `size`."""
    picture = np.tile(np.array(_BEYOND_THE_SLIDE, np.uint8), (side, 1))[None].repeat(side, axis=0)
    scale = box.width / side
    target = Box(*(round(edge / scale) for edge in box.clipped(Box(0, 0, *size)).within(box)))
    levels = slide.levels if slide else []
    index = max(sum(level.downsample <= scale * 1.01 for level in levels) - 1, 0)
    if slide and scale <= _MOST_REDUCTION * levels[index].downsample:
        width, height, step = levels[index]
    elif thumbnail is not None:
        (height, width), step = thumbnail.shape[:2], max(size) / max(thumbnail.shape[:2])
        slide, index = ArraySlide(thumbnail, MAX_MPP), 0
    else:
        return picture
    # Enlarging needs the pixels around the tile too, or its edges would show.
    part = box.reduced(step).grown(2 * (step > scale)).clipped(Box(0, 0, width, height))
    if target.empty or part.empty:
        return picture
    rgb = slide.read(part.left, part.top, part.width, part.height, index)
    drawn = Box(
        *(round((edge * step - corner) / scale) for edge, corner in zip(part, box[:2] * 2, strict=True))
    )
    if not drawn.empty:
        method = cv2.INTER_CUBIC if step > scale else cv2.INTER_AREA
        rgb, shown = cv2.resize(rgb, (drawn.width, drawn.height), interpolation=method), drawn.clipped(target)
        picture[shown.slices] = rgb[shown.within(drawn).slices]
    return picture


def nuclei_layer(nuclei: Nuclei, box: Box, side: int, colours: Callable[[np.ndarray], np.ndarray]) -> bytes:
    """A PNG of the nuclei in one tile. `colours` gives RGBA for some rows, with no alpha for hidden ones.

    They are drawn at the screen's scale, where an overlay of the slide's own pixels would blur or vanish.
    """
    layer, scale = np.zeros((side, side, 4), np.uint8), box.width / side
    um_per_pixel = box.width / TILE * nuclei.slide.mpp
    if um_per_pixel <= DOTS_UM:
        rows = nuclei.near(box.grown(math.ceil(4 * box.width / TILE)))
        rgba = colours(rows)
        rows, rgba = rows[rgba[:, 3] > 0], rgba[rgba[:, 3] > 0]
        if um_per_pixel <= OUTLINES_UM:
            points, offsets = outer_rings(nuclei.outlines(rows))
            _draw_rings(layer, Rings((points - box[:2]) / scale, offsets), rgba, scale * nuclei.slide.mpp)
        else:
            _draw_dots(
                layer, (nuclei.centroids[rows] - box[:2]) / scale, rgba, _DOT_UM / scale / nuclei.slide.mpp
            )
    return _png(layer)


def _draw_rings(layer: np.ndarray, rings: Rings, rgba: np.ndarray, um_per_pixel: float) -> None:
    width = 1 + (um_per_pixel < _BOLD_UM)
    slack = max(_SLACK_PIXELS, _SLACK_UM / um_per_pixel) * 2**_SUBPIXEL_BITS
    fixed = np.rint((rings.points - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32)
    lines, packed = Rings(fixed, rings.offsets).split(), rgba.view(np.uint32).ravel()
    for first in np.unique(packed, return_index=True)[1]:
        chosen = [cv2.approxPolyDP(lines[i], slack, True) for i in np.flatnonzero(packed == packed[first])]
        cv2.polylines(layer, chosen, True, rgba[first].tolist(), width, cv2.LINE_AA, _SUBPIXEL_BITS)
    # A faint dark rim, without which yellow and green are lost on pale pink.
    alpha = cv2.extractChannel(layer, 3)
    rim = cv2.dilate(alpha, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))) // 5
    layer[..., 3] = cv2.max(alpha, rim)
    layer[:] = cv2.cvtColor(layer, cv2.COLOR_mRGBA2RGBA)


def _draw_dots(layer: np.ndarray, xy: np.ndarray, rgba: np.ndarray, radius: float) -> None:
    radius = max(radius, 1.6)
    offsets = np.argwhere(np.ones((2 * math.ceil(radius) + 1,) * 2)) - math.ceil(radius)
    cover = np.clip(radius + 0.5 - np.hypot(*offsets.T), 0, 1)
    pixels, (x, y) = layer.view(np.uint32)[..., 0], np.floor(xy).astype(int).T
    for index in np.argsort(cover)[np.sort(cover) > 0]:  # Soft edges first, so that none cuts into a dot.
        column, row, faded = x + offsets[index, 0], y + offsets[index, 1], rgba.copy()
        faded[:, 3] = rgba[:, 3] * cover[index]
        inside = (np.minimum(column, row) >= 0) & (np.maximum(column, row) < len(layer))
        pixels[row[inside], column[inside]] = faded.view(np.uint32)[inside, 0]


def density_layer(grid: DensityGrid, shown: np.ndarray) -> tuple[bytes, float]:
    """A PNG of the classes where (C,) `shown` is true, and the nuclei per mm² at the top of its scale."""
    density = grid.density(grid.counts[shown].sum(axis=0))
    in_tissue = density[grid.analysed > 0.25]
    top = float(f"{np.percentile(in_tissue, 99.5):.2g}") if in_tissue.any() else 0
    levels = (np.clip(density / (top or 1), 0, 1) * 255).astype(np.uint8)
    rgb = cv2.applyColorMap(levels, cv2.COLORMAP_VIRIDIS)[..., ::-1]
    return _png(np.dstack([rgb, (np.clip(2 * grid.analysed, 0, 1) * 255).astype(np.uint8)])), top or 1


def glass_layer(tissue: Tissue) -> bytes:
    """A PNG that veils what is not tissue."""
    glass = np.uint8(110) * ~tissue.mask
    factor = min(_LARGEST_LAYER / max(glass.shape), 1)
    size = [max(round(side * factor), 1) for side in glass.shape[::-1]]
    alpha = cv2.resize(glass, size, interpolation=cv2.INTER_AREA)
    return _png(np.dstack([np.full((*alpha.shape, 3), (40, 52, 70), np.uint8), alpha]))


def _png(rgba: np.ndarray) -> bytes:
    """Unfiltered, which for lines and dots on nothing is both the quickest and the smallest."""
    return bytes(imagecodecs.png_encode(rgba, level=1, filter=imagecodecs.PNG.FILTER.NONE))
