"""Slides that are stored in tiles, where a corrupt tile costs only itself."""

import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import product
from typing import Protocol

import cv2
import numpy as np

from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.slides.base import PixelSize, Slide
from gsnhv_jax.slides.depth import eight_bit_converter
from gsnhv_jax.slides.images import DamagedError, to_rgb

_CACHE_BYTES = 32 * 2**20
_MOST_LOST_TILES, _MOST_LOST_SHARE = 50, 0.05
_FEW_TILES = 2  # So many may be lost of a small image too, unless they are half of it.


def tiles_in(box: Box, tile_size: tuple[int, int], bounds: Box) -> Iterator[Box]:
    """The tiles, of this width and height and cut to `bounds`, that `box` touches, in reading order."""
    width, height = tile_size
    tops = range(box.top - box.top % height, box.bottom, height)
    for top, left in product(tops, range(box.left - box.left % width, box.right, width)):
        yield Box(left, top, left + width, top + height).clipped(bounds)


def assemble(
    region: np.ndarray, box: Box, tiles: Iterable[Box], read: Callable[[Box], np.ndarray | None]
) -> np.ndarray:
    """Fill `region`, which shows `box`, from those of `tiles` that have pixels."""
    for tile in tiles:
        if (pixels := read(tile)) is not None:
            shared = tile.clipped(box)
            region[shared.within(box).slices] = pixels[shared.within(tile).slices]
    return region


class TiledSlide(Slide):
    """Reads whole tiles and keeps the latest `cache_bytes` of them, which neighbouring windows share.

    A corrupt tile of a reduced level is made again from the level below. One of level 0 is `lost`.
    """

    def __init__(
        self,
        name: str,
        sizes: Sequence[tuple[int, int]],
        tile_sizes: Sequence[tuple[int, int]],
        mpp: float | None,
        stated: PixelSize = (0, 0),
        offset: tuple[int, int] = (0, 0),
        cache_bytes: int = _CACHE_BYTES,
    ) -> None:
        super().__init__(name, sizes, mpp, stated, offset)
        self._tile_sizes = tile_sizes
        self._tile = lru_cache(max(1, cache_bytes // (3 * tile_sizes[0][0] * tile_sizes[0][1])))(self._mended)

    @abstractmethod
    def _decode(self, level: int, tile: Box) -> np.ndarray | None:
        """(height, width, 3) uint8, or None where nothing was scanned. Raises `DamagedError` if corrupt."""

    def read(self, x: int, y: int, width: int, height: int, level: int = 0) -> np.ndarray:
        box, glass = Box(x, y, x + width, y + height), np.full((height, width, 3), 255, np.uint8)
        return assemble(glass, box, self._tiles(level, box), partial(self._tile, level))

    def close(self) -> None:
        self._tile.cache_clear()

    def _tiles(self, level: int, box: Box | None = None) -> Iterator[Box]:
        bounds = Box(0, 0, *self.levels[level][:2])
        return tiles_in(box or bounds, self._tile_sizes[level], bounds)

    def _mended(self, level: int, tile: Box) -> np.ndarray | None:
        try:
            return self._decode(level, tile)
        except DamagedError as error:
            if not level:
                self.lose([tile])
                self._check_losses(error)
                return None
        finer = self.levels[level - 1]
        below = tile.reduced(finer.downsample / self.levels[level].downsample).clipped(Box(0, 0, *finer[:2]))
        rgb = self.read(below.left, below.top, below.width, below.height, level - 1)
        return cv2.resize(rgb, (tile.width, tile.height), interpolation=cv2.INTER_AREA)

    def _check_losses(self, error: DamagedError) -> None:
        lost = self.lost
        if self.intact:
            raise error
        share = sum(tile.width * tile.height for tile in lost) / (self.width * self.height)
        if len(lost) > _MOST_LOST_TILES or share > (_MOST_LOST_SHARE if len(lost) > _FEW_TILES else 0.49):
            raise DamagedError(
                f"{self.name}: damaged or cut short, with too many corrupt tiles to go on, the first at "
                f"x {lost[0].left}, y {lost[0].top}; copy or export it again"
            ) from error


class StoredLevel(Protocol):
    """One resolution of a file or array. Sizes are width and height."""

    size: tuple[int, int]
    tile_size: tuple[int, int]
    dtype: np.dtype

    def values(self, tile: Box) -> np.ndarray | None:
        """(height, width, 3 or 4) as stored, or None where nothing was scanned."""


class ValuesSlide(TiledSlide):
    """A slide of `stored` levels of any bit depth, of which a file may state `bits`."""

    def __init__(
        self,
        name: str,
        stored: Sequence[StoredLevel],
        mpp: float | None,
        stated: PixelSize = (0, 0),
        bits: int | None = None,
        release: Callable[[], None] = lambda: None,
        cache_bytes: int = _CACHE_BYTES,
    ) -> None:
        sizes, tile_sizes = [level.size for level in stored], [level.tile_size for level in stored]
        super().__init__(name, sizes, tile_sizes, mpp, stated, cache_bytes=cache_bytes)
        self._stored, self._bits, self._release = stored, bits, release
        self._convert: Callable[[np.ndarray], np.ndarray] | None = None
        self._lock = threading.Lock()

    def close(self) -> None:
        super().close()
        self._release()

    def _decode(self, level: int, tile: Box) -> np.ndarray | None:
        with self._lock:  # Not on opening, since a slide that is finished is opened only to be skipped.
            if self._convert is None:
                self._convert = eight_bit_converter(
                    self._overview(), self._stored[0].dtype, self.name, self._bits
                )
        values = self._stored[level].values(tile)
        return None if values is None else to_rgb(values, self._convert)

    def _overview(self) -> Iterator[np.ndarray]:
        """All of the coarsest level that has a sound tile, since a sample could miss the tissue."""
        for level in reversed(range(len(self.levels))):
            found = False
            for tile in self._tiles(level):
                with suppress(DamagedError):
                    if (values := self._stored[level].values(tile)) is not None:
                        found = True
                        yield values[..., :3]
            if found:
                return
