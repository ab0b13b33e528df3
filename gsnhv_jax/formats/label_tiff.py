"""Label images as 32-bit TIFF: whole, or tiled and pyramidal for a slide."""

import uuid
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import imagecodecs
import numpy as np
import tifffile

from gsnhv_jax.atomic import atomic_path
from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.slides.tiled import assemble, tiles_in
from gsnhv_jax.threads import ordered_map

_TILE = 512
_STEP = 4  # Between levels.

Painter = Callable[[Box], np.ndarray | None]


def write_label_tiff(path: Path, labels: np.ndarray, mpp: float | tuple[float, float]) -> None:
    """Write (H, W) ids as deflated int32, with the scale (or that across and down) in the resolution tags."""
    with atomic_path(path) as partial:
        tifffile.imwrite(
            partial,
            labels.astype(np.int32, copy=False),
            photometric="minisblack",
            compression="zlib",
            compressionargs={"level": 1},
            resolution=tuple(1e4 / np.broadcast_to(mpp, 2)),
            resolutionunit="centimeter",
        )


def write_label_pyramid(
    path: Path, size: tuple[int, int], paint: Painter, mpp_xy: tuple[float, float]
) -> None:
    """Write a tiled, pyramidal OME-TIFF of deflated int32 ids, holding only a few tiles in memory.

    Args:
        path: The file to write.
        size: The slide's width and height.
        paint: Gives the (height, width) ids of a box, or None where all are 0. It is called once for each
            tile, in reading order and from this thread.
        mpp_xy: µm per pixel, across and down.
    """
    levels = [Box(0, 0, *size)]
    while max(levels[-1]) > 2 * _TILE:
        levels.append(levels[-1].reduced(_STEP))
    about = {"axes": "YX", "PhysicalSizeX": mpp_xy[0], "PhysicalSizeY": mpp_xy[1]}
    # The default comes from the clock and the machine, and a resumed run would not write the same bytes.
    about["UUID"] = str(uuid.uuid5(uuid.NAMESPACE_URL, repr((path.parent.name, size, mpp_xy))))
    with (
        atomic_path(path) as partial,
        TemporaryFile(dir=path.parent) as scratch,
        tifffile.TiffWriter(partial, bigtiff=True, byteorder="<", ome=True) as writer,
    ):
        for index, bounds in enumerate(levels):
            smaller = _SmallerLevel(scratch)
            writer.write(
                _encoded_tiles(bounds, paint, smaller),
                shape=(bounds.height, bounds.width),
                dtype="<i4",
                tile=(_TILE, _TILE),
                photometric="minisblack",
                compression="zlib",
                resolution=tuple(1e4 / _STEP**index / np.array(mpp_xy)),
                resolutionunit="centimeter",
                subifds=None if index else len(levels) - 1,
                subfiletype=1 if index else 0,
                metadata=None if index else about,
            )
            paint = smaller.paint


class _SmallerLevel:
    """Every `_STEP`th id of a level, kept in `scratch` while that level is written."""

    def __init__(self, scratch: IO[bytes]) -> None:
        self._scratch = scratch
        self._places: dict[tuple[int, int], tuple[int, int]] = {}

    def add(self, tile: Box, deflated: bytes) -> None:
        self._places[tile.reduced(_STEP)[:2]] = (self._scratch.seek(0, 2), self._scratch.write(deflated))

    def paint(self, box: Box) -> np.ndarray | None:
        side = _TILE // _STEP
        parts = [part for part in tiles_in(box, (side, side), box) if part[:2] in self._places]
        return assemble(np.zeros((box.height, box.width), "<i4"), box, parts, self._read) if parts else None

    def _read(self, part: Box) -> np.ndarray:
        start, length = self._places[part[:2]]
        self._scratch.seek(start)
        return np.frombuffer(zlib.decompress(self._scratch.read(length)), "<i4").reshape(_TILE // _STEP, -1)


def _encoded_tiles(bounds: Box, paint: Painter, smaller: _SmallerLevel) -> Iterator[bytes]:
    blank = zlib.compress(bytes(4 * _TILE**2))

    def encode(ids: np.ndarray | None) -> tuple[bytes, bytes | None]:
        if ids is None or not ids.any():
            return blank, None
        full = np.zeros((_TILE, _TILE), "<i4")
        full[: ids.shape[0], : ids.shape[1]] = ids
        return _deflate(full), _deflate(full[::_STEP, ::_STEP])

    tiles = list(tiles_in(bounds, (_TILE, _TILE), bounds))
    for tile, (whole, reduced) in zip(tiles, ordered_map(encode, map(paint, tiles)), strict=True):
        if reduced:
            smaller.add(tile, reduced)
        yield whole


def _deflate(ids: np.ndarray) -> bytes:
    """zlib-ng's second level is faster than zlib's first, and smaller."""
    return bytes(imagecodecs.zlibng_encode(ids.tobytes(), 2))
