"""Small sharp looks at a slide's tissue, spread evenly over it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.slides.base import Slide
from gsnhv_jax.slides.scaled import ScaledSlide
from gsnhv_jax.threads import ordered_map


class Samples(NamedTuple):
    """A coarse grid over the slide, with one place to look in each square that has tissue.

    Attributes:
        tissue: (rows, columns): the mask's cells in each square.
        side: Of a square, in level-0 pixels.
        centres: (N, 2) level-0 x, y, in the order of `np.nonzero(tissue)`.
    """

    tissue: np.ndarray
    side: float
    centres: np.ndarray


def spread_samples(mask: np.ndarray, cell: float, side: float, count: int) -> Samples:
    """About `count` places in `mask`, or as many of `side` as cover it. Lengths are level-0 pixels."""
    least = max(round(side / cell), 1)
    blocks = _blocks(mask, least).sum(axis=2)
    # Scattered specks fill many squares with little tissue, so it is squares that are counted.
    group = max(round(math.sqrt(np.count_nonzero(blocks) / count)), 1)
    while np.count_nonzero((squares := _blocks(blocks, group)).any(axis=2)) > 2 * count:
        group += 1
    tissue = squares.sum(axis=2)
    rows, columns = np.nonzero(tissue)
    inner = np.indices((group, group)).reshape(2, -1)
    off_centre = np.hypot(*(inner - (group - 1) / 2)) / group
    best = (squares[rows, columns] - off_centre).argmax(axis=1)  # The fullest block, then the most central.
    corners = np.stack([columns * group + inner[1, best], rows * group + inner[0, best]], axis=1)
    return Samples(tissue, group * least * cell, (corners + 0.5) * least * cell)


def read_samples(slide: Slide, centres: np.ndarray, mpp: float, side_um: float) -> Iterator[np.ndarray]:
    """RGB squares around `centres` at about `mpp`, moved or cut so that they lie on the slide."""
    view = ScaledSlide(slide, mpp)
    side = round(side_um / view.mpp)
    furthest = np.maximum(np.subtract(view.bounds[2:], side), 0)
    corners = np.clip(centres / view.scale_xy - side / 2, 0, furthest).astype(int).tolist()
    boxes = [Box(x, y, x + side, y + side).clipped(view.bounds) for x, y in corners]
    return ordered_map(lambda box: np.zeros((1, 1, 3), np.uint8) if box.empty else view.read(box), boxes)


def _blocks(values: np.ndarray, side: int) -> np.ndarray:
    """(rows, columns, side²), padded with zeros."""
    padded = np.pad(values, [(0, -length % side) for length in values.shape])
    rows, columns = padded.shape[0] // side, padded.shape[1] // side
    return padded.reshape(rows, side, columns, side).swapaxes(1, 2).reshape(rows, columns, -1)
