"""The tiles of a slide: what each one keeps, what the network sees of it, and at which shape."""

from collections.abc import Callable, Sequence
from itertools import pairwise, product
from typing import NamedTuple

import cv2
import numpy as np

from gsnhv_jax.errors import InputError
from gsnhv_jax.geometry.boxes import Box

# Sides of a tile with its halo. On a CPU larger ones run slower, as XLA's scratch memory is then mapped
# afresh for every call. Two of 576 span the common images of 1000 and 1024.
WINDOWS = (256, 384, 576, 640)
SMALL_WINDOW = 256
_MANY_TILES = 200  # From here on, narrower shapes at the tissue's edge save more time than they take to load.
MIN_TILE, MAX_TILE = 32, 4096


class Tile(NamedTuple):
    """In the model's pixels.

    Attributes:
        core: The part that this tile answers for. Cores never overlap.
        window: The core with its halo, as far as the slide goes.
        shape: Height and width that the window is padded to for the network.
    """

    core: Box
    window: Box
    shape: tuple[int, int]


class Grid:
    """Cuts `bounds` into cores of `tile` pixels a side, for a network that needs `halo` pixels around them.

    Windows start at multiples of `multiple`, since a strided network only gives the same answer under such
    shifts. The slide's own border needs no halo, so the cores along it are larger by that much.

    Without a `tile`, it takes whichever of `windows` covers `bounds` with the fewest pixels. Each shape costs
    seconds to compile, so any number of images and slides share a handful.
    """

    def __init__(
        self, bounds: Box, *, tile: int | None, halo: int, multiple: int, windows: Sequence[int] = WINDOWS
    ) -> None:
        check_tile(tile)
        self.bounds, self.multiple = bounds, multiple
        self.halo = _round_up(halo, multiple)
        choices = [tile] if tile else [max(side - 2 * self.halo, self.halo) for side in windows]
        self.tile = min((_round_up(choice, multiple) for choice in choices), key=self._pixels_computed)

    def tiles(self, trim: Callable[[Box], Box] = lambda core: core) -> list[Tile]:
        """In reading order, with each core cut down by `trim` and left out if nothing remains."""
        rows, columns = (self._spans(length, self.tile) for length in (self.bounds.height, self.bounds.width))
        cells = (Box(left, top, right, bottom) for (top, bottom), (left, right) in product(rows, columns))
        cores = [core for core in map(trim, cells) if not core.empty]
        return [self._around(core, len(cores)) for core in cores]

    def centred(self, x: float, y: float, side: int) -> Tile:
        """A square of `side` around a point, off the grid, for a second look at something on a seam."""
        left, top = (max(round((at - side / 2) / self.multiple), 0) * self.multiple for at in (x, y))
        window = Box(left, top, left + side, top + side).clipped(self.bounds)
        return Tile(window, window, (side, side))

    def _spans(self, length: int, tile: int) -> list[tuple[int, int]]:
        return list(pairwise([0, *range(tile + self.halo, length - self.halo, tile), length]))

    def _pixels_computed(self, tile: int) -> int:
        count = len(self._spans(self.bounds.height, tile)) * len(self._spans(self.bounds.width, tile))
        return count * (tile + 2 * self.halo) ** 2

    def _around(self, core: Box, among: int) -> Tile:
        left, top, right, bottom = core.grown(self.halo).clipped(self.bounds)
        window = Box(left - left % self.multiple, top - top % self.multiple, right, bottom)
        full = self.tile + 2 * self.halo
        small = min(_round_up(SMALL_WINDOW, self.multiple), full)
        height, width = (small if side <= small else full for side in (window.height, window.width))
        if among < _MANY_TILES:
            height = width = max(height, width)
        return Tile(core, window, (height, width))


def check_tile(tile: int | None) -> None:
    """Refuse a tile too small to be worth its halo or too large for memory."""
    if tile is not None and not MIN_TILE <= tile <= MAX_TILE:
        raise InputError(
            f"`tile={tile}` is outside {MIN_TILE} to {MAX_TILE} pixels; leave it out for the default"
        )


def pad_with_glass(rgb: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """A copy of (H, W, 3) `rgb`, made up to `shape` with white below and to the right."""
    below, after = shape[0] - rgb.shape[0], shape[1] - rgb.shape[1]
    return cv2.copyMakeBorder(rgb, 0, below, 0, after, cv2.BORDER_CONSTANT, value=(255, 255, 255))


def _round_up(value: int, multiple: int) -> int:
    return value + -value % multiple
