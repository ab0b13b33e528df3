"""Arrays that stay on disk or are computed on demand (Zarr, Dask, xarray, memory maps), read tile by tile."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gsnhv_jax.errors import InputError
from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.slides.images import USE_COLOUR
from gsnhv_jax.slides.tiled import ValuesSlide

_SMALLEST_BLOCK, _LARGEST_BLOCK = 512, 2048
CACHE_BYTES = 192 * 2**20  # Chunks are far larger than a TIFF's tiles, and dearer to make again.


class ArrayLevel:
    """One resolution, as any array that can be sliced.

    Args:
        array: It is never read whole.
        axes: A letter for each axis. All but y, x and c must be of length 1.
        channels: The places of red, green, blue and any opacity along c.
        name: What messages call it.
    """

    def __init__(self, array: Any, axes: str, channels: Sequence[int], name: str) -> None:
        if any(length != 1 for axis, length in zip(axes, array.shape, strict=True) if axis not in "yxc"):
            raise InputError(f"{name}: a stack of shape {array.shape}; give one plane at a time")
        self._array, self._axes, self._channels, self.name = array, axes, list(channels), name
        self.dtype = np.dtype(array.dtype)
        x, y = axes.index("x"), axes.index("y")
        self.size = (int(array.shape[x]), int(array.shape[y]))
        chunks = getattr(array, "chunks", None) or [1] * len(axes)
        self.tile_size = (_block(chunks[x]), _block(chunks[y]))

    def values(self, tile: Box) -> np.ndarray:
        """(height, width, channels), as stored."""
        rows, columns = tile.slices
        index = {"y": rows, "x": columns, "c": slice(None)}
        block = np.asarray(self._array[tuple(index.get(axis, 0) for axis in self._axes)])
        kept = [axis for axis in self._axes if axis in index]
        block = block.transpose([kept.index(axis) for axis in "yxc"])
        return block if self._channels == [*range(block.shape[2])] else block[..., self._channels]


def lazy_slide(array: Any, mpp: float | None, name: str = "the image") -> ValuesSlide:
    """A slide of an (H, W, 3 or 4) or (3 or 4, H, W) array, which may have more axes of length 1."""
    shape = tuple(array.shape)
    long = [axis for axis, length in enumerate(shape) if length != 1]
    if len(long) > 3:
        raise InputError(f"{name}: a stack of shape {shape}; give one plane at a time")
    if len(long) < 3 or 0 in shape or not {shape[long[0]], shape[long[2]]} & {3, 4}:
        raise InputError(f"{name}: shape {shape} has no red, green and blue; {USE_COLOUR}")
    letters = "yxc" if shape[long[2]] in (3, 4) else "cyx"
    if sorted(named := [str(dim) for dim in getattr(array, "dims", ())]) == ["c", "x", "y"]:
        letters = "".join(named)
    axes = "".join(letters[long.index(axis)] if axis in long else "_" for axis in range(len(shape)))
    level = ArrayLevel(array, axes, range(shape[axes.index("c")]), name)
    return ValuesSlide(name, [level], mpp, cache_bytes=CACHE_BYTES)


def _block(chunk: int | tuple[int, ...]) -> int:
    """Whole chunks where they allow it, so that none is decoded twice. Dask lists each chunk's length."""
    side = int(np.max(chunk))
    return min(side * -(-_SMALLEST_BLOCK // side), _LARGEST_BLOCK)
