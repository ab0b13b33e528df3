"""Views of a slide's nuclei to judge them by: a map of dots, and a few fields at full resolution."""

from dataclasses import dataclass

import cv2
import numpy as np

from gsnhv_jax.classes import class_colours
from gsnhv_jax.formats.overlay import grey_outside
from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.geometry.wkb import outer_rings
from gsnhv_jax.results.density import DensityGrid
from gsnhv_jax.results.nuclei import Nuclei

FIELD_COUNT = 8
FIELD_UM = 100
_FIELD_PIXELS = (200, 640)  # the least and the most, whatever the scale
_NUCLEUS_RADIUS_UM = 3.5


@dataclass(frozen=True)
class Field:
    """A box of the slide at full resolution, with its nuclei's (P, 2) outlines in its own pixels."""

    title: str
    box: Box
    rgb: np.ndarray
    outlines: list[np.ndarray]
    types: np.ndarray


def dotted_thumbnail(nuclei: Nuclei) -> np.ndarray:
    """The thumbnail in grey, with a dot in its class's colour for each nucleus."""
    slide = nuclei.slide
    dots: np.ndarray = np.zeros(slide.thumbnail.shape[:2], np.uint16)  # A class + 1 at each centroid.
    x, y = nuclei.centroids.T
    dots[slide.cells(x, y, dots.shape)] = nuclei.types + 1
    side = 2 * int(_NUCLEUS_RADIUS_UM / (slide.mpp * slide.size[0] / dots.shape[1])) + 1
    discs = cv2.dilate(dots, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))).ravel()
    rgb = cv2.cvtColor(cv2.cvtColor(slide.thumbnail, cv2.COLOR_RGB2GRAY) // 2 + 127, cv2.COLOR_GRAY2RGB)
    drawn = np.flatnonzero(discs)
    rgb.reshape(-1, 3)[drawn] = class_colours(nuclei.class_names)[discs[drawn].astype(int) - 1]
    return rgb


def choose_fields(grid: DensityGrid) -> list[tuple[str, Box]]:
    """Up to `FIELD_COUNT` titled boxes that don't overlap: telling ones, then some by chance."""
    size = np.array(grid.slide.size)
    side = np.clip(min(FIELD_UM / grid.slide.mpp, size.max() / 4), *_FIELD_PIXELS)
    sides = np.minimum(int(side), size)
    window = tuple(np.rint(sides * grid.slide.mpp_xy / grid.cell_um).astype(int) | 1)

    def per_field(values: np.ndarray) -> np.ndarray:
        return cv2.boxFilter(values, -1, window, normalize=False, borderType=cv2.BORDER_CONSTANT)

    wishes = [("Picked for density", per_field(grid.counts[0]))]
    if len(grid.class_names) > 1:
        commonest = np.argsort(-grid.counts.sum(axis=(1, 2)), kind="stable")[:4]
        wishes = [(f"Picked for {grid.class_names[c]}", per_field(grid.counts[c])) for c in sorted(commonest)]
        # The extra count keeps a field with a single doubtful nucleus from winning.
        doubt = per_field(grid.doubt) / (per_field(grid.counts.sum(axis=0)) + 5)
        wishes.append(("Picked for uncertain classes", doubt))
    # Chance fields come from all that was analysed, so they also show nuclei that were missed.
    chance = np.random.default_rng(0).uniform(0.5, 1, grid.analysed.shape)
    chance *= grid.analysed * per_field(grid.analysed)
    wishes += [("Picked at random", chance)] * (FIELD_COUNT - len(wishes))

    lefts, tops = (
        np.clip((np.arange(cells) + 0.5) * whole / cells - side / 2, 0, whole - side).astype(int)
        for cells, whole, side in zip(grid.analysed.shape[::-1], size, sides, strict=True)
    )
    free = np.ones(grid.analysed.shape, bool)
    chosen = []
    for title, score in wishes:
        row, column = np.unravel_index(np.argmax(score * free), free.shape)
        if free[row, column] and score[row, column] > 1e-6:
            corner = np.array([lefts[column], tops[row]])
            chosen.append((title, Box(*corner.tolist(), *(corner + sides).tolist())))
            free &= (abs(tops - tops[row])[:, None] >= sides[1]) | (abs(lefts - lefts[column]) >= sides[0])
    return chosen


def read_field(nuclei: Nuclei, box: Box, title: str = "") -> Field:
    """The pixels and nuclei of `box`, grey where not analysed so that nuclei there don't look missed."""
    slide, near = nuclei.slide, nuclei.near(box)
    rings = outer_rings(nuclei.outlines(near))
    cells = slide.cells(np.arange(box.left, box.right), np.arange(box.top, box.bottom), slide.mask.shape)
    rgb = grey_outside(slide.read(box), slide.mask[np.ix_(*cells)])
    return Field(title, box, rgb, [ring - box[:2] for ring in rings.split()], nuclei.types[near])
