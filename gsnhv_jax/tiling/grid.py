"""The tiles of a slide: what each one keeps, what the network sees of it, and at which shape."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise, product
from math import prod
from typing import NamedTuple

import cv2
import numpy as np

from gsnhv_jax.errors import InputError
from gsnhv_jax.geometry.boxes import Box

# Sides of a tile with its halo of 64. Two of 576 span the common images of 1000 and 1024, and four of 1120
# span 4096. Past that, what a CPU saves in halo it loses in cache misses.
WINDOWS = (256, 384, 512, 576, 640, 768, 896, 1024, 1120)
SMALL_WINDOW, MODEST_WINDOW = 256, 640
_PIXELS_A_PROGRAM = 6_000_000  # The network does about so many in the time that another shape takes to load.
_LARGE_COST = 1.07  # Of a pixel in a window that is larger than modest.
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

    Without a `tile`, it takes whichever of `windows` covers `bounds` with the fewest pixels. Where the tissue
    leaves a tile mostly empty it gets a smaller shape or is quartered, but each shape must be compiled, so
    there are only as many as pay for themselves.
    """

    def __init__(
        self, bounds: Box, *, tile: int | None, halo: int, multiple: int, windows: Sequence[int] = WINDOWS
    ) -> None:
        check_tile(tile)
        self.bounds, self.multiple = bounds, multiple
        self.halo = _round_up(halo, multiple)
        choices = [tile] if tile else [max(side - 2 * self.halo, self.halo) for side in windows]
        self.tile = min((_round_up(choice, multiple) for choice in choices), key=self._pixels_computed)
        self._may_quarter, full = not tile, self.tile + 2 * self.halo
        halves = [side for side in windows if side >= self.tile / 2 + 2 * self.halo]
        sides = (SMALL_WINDOW, min(halves, default=full), full)
        self._sides = sorted({min(_round_up(side, multiple), full) for side in sides})

    def tiles(self, trim: Callable[[Box], Box] = lambda core: core) -> list[Tile]:
        """In reading order, with each core cut down by `trim` and left out if nothing remains."""
        rows, columns = (self._spans(length, self.tile) for length in (self.bounds.height, self.bounds.width))
        cells = (Box(left, top, right, bottom) for (top, bottom), (left, right) in product(rows, columns))
        cores = (core for core in map(trim, cells) if not core.empty)
        tiles = [tile for core in cores for tile in self._cheapest(core, trim)]
        shapes = _worth_compiling(Counter(tile.shape for tile in tiles))
        return [tile._replace(shape=shapes[tile.shape]) for tile in tiles]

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

    def _cheapest(self, core: Box, trim: Callable[[Box], Box]) -> list[Tile]:
        whole = self._around(core)
        if not self._may_quarter:
            return [whole]
        left, top, right, bottom = whole.window
        x, y = (
            (start + stop) // 2 // self.multiple * self.multiple
            for start, stop in ((left, right), (top, bottom))
        )
        corners = product(pairwise((top, y, bottom)), pairwise((left, x, right)))
        parts = (Box(left, top, right, bottom).clipped(core) for (top, bottom), (left, right) in corners)
        kept = (trim(part) for part in parts if not part.empty)
        quarters = [self._around(part) for part in kept if not part.empty]
        return (
            quarters if 0 < sum(prod(tile.shape) for tile in quarters) < 0.8 * prod(whole.shape) else [whole]
        )

    def _around(self, core: Box) -> Tile:
        left, top, right, bottom = core.grown(self.halo).clipped(self.bounds)
        window = Box(left - left % self.multiple, top - top % self.multiple, right, bottom)
        height, width = (
            min(side for side in self._sides if side >= needed) for needed in (window.height, window.width)
        )
        return Tile(core, window, (height, width))


def _worth_compiling(counts: Counter[tuple[int, int]]) -> dict[tuple[int, int], tuple[int, int]]:
    """What each shape runs as: itself if that saves enough, or else a larger one in use, or its square."""
    runs_as = {shape: shape for shape in counts}
    for shape in sorted(
        {*counts, *((max(shape),) * 2 for shape in counts)}, key=lambda shape: (prod(shape), shape)
    ):
        holders = {other for other in counts if other[0] >= shape[0] and other[1] >= shape[1]}
        larger = min(sorted({*holders, (max(shape), max(shape))} - {shape}), key=prod, default=None)
        if larger and shape in counts and counts[shape] * (prod(larger) - prod(shape)) < _PIXELS_A_PROGRAM:
            counts[larger] += counts.pop(shape)
            runs_as = {own: larger if now == shape else now for own, now in runs_as.items()}
    return runs_as


def cost_of(tiles: Sequence[Tile]) -> float:
    """About how long a network takes over them, in pixels of a modest window."""
    loading = _PIXELS_A_PROGRAM * len({tile.shape for tile in tiles})
    areas = [prod(tile.shape) for tile in tiles]
    return sum(area * (_LARGE_COST if area > MODEST_WINDOW**2 else 1) for area in areas) + loading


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
