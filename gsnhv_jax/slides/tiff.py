"""Tiled TIFF and OME-TIFF, read a tile at a time, and the scale that a TIFF states."""

import math
from functools import lru_cache
from itertools import product
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import tifffile

from gsnhv_jax.slides.base import Slide, square_mpp
from gsnhv_jax.slides.images import bits_in_use, decodes_to_rgb, decoding, has_alpha, on_white, tiff_levels

_LARGEST_PLAIN_IMAGE = 4096 * 4096  # Up to here a tiled TIFF of one level counts as an image, not a slide.
_CACHE_BYTES = 32 * 2**20  # Decoded tiles, which neighbouring windows share.
_TILES_SAMPLED_FOR_DEPTH = 64
_MICROMETRES = {"nm": 1e-3, "µm": 1, "μm": 1, "um": 1, "micron": 1, "microns": 1, "\\u00B5m": 1}
_MICROMETRES |= {"mm": 1e3, "millimeter": 1e3, "micrometer": 1, "cm": 1e4, "centimeter": 1e4, "inch": 25_400}


def inspect_tiff(path: Path) -> tuple[bool, float | None]:
    """Whether the file is one for `TiffSlide`, and the µm per pixel that it states."""
    with tifffile.TiffFile(path) as tiff:
        levels = tiff_levels(tiff, path)
        page = levels[0].keyframe
        large = len(levels) > 1 or page.imagewidth * page.imagelength > _LARGEST_PLAIN_IMAGE
        streamed = page.is_tiled and large and decodes_to_rgb(page) and page.dtype in (np.uint8, np.uint16)
        return streamed, square_mpp(*_pixel_size(tiff, page), str(path))


class TiffSlide(Slide):
    """A tiled RGB or RGBA TIFF of 8 or 16 bits, interleaved or planar, with or without a pyramid."""

    def __init__(self, path: Path, mpp: float | None, stated_mpp: float | None) -> None:
        self._tiff = tifffile.TiffFile(path)
        try:
            self._pages = [level.keyframe for level in tiff_levels(self._tiff, path)]
            sizes = [(page.imagewidth, page.imagelength) for page in self._pages]
            super().__init__(str(path), sizes, mpp, stated_mpp)
            self._tiff.filehandle.set_lock(True)
            self._decoders = [page.decode for page in self._pages]  # Made lazily, which threads must not do.
            self._shift = self._unused_bits() if self._pages[0].dtype == np.uint16 else 0
        except BaseException:
            self._tiff.close()
            raise
        tile_bytes = 3 * math.prod(_tile_shape(self._pages[0]))
        self._tile = lru_cache(max(1, _CACHE_BYTES // tile_bytes))(self._decode_rgb)

    def read(self, x: int, y: int, width: int, height: int, level: int = 0) -> np.ndarray:
        tile_height, tile_width = _tile_shape(self._pages[level])
        rows = range(y // tile_height, (y + height - 1) // tile_height + 1)
        columns = range(x // tile_width, (x + width - 1) // tile_width + 1)
        region = np.full((height, width, 3), 255, np.uint8)  # A tile that was never scanned is glass.
        with decoding(self.name):
            for row, column in product(rows, columns):
                if (tile := self._tile(level, row, column)) is not None:
                    top, left = row * tile_height - y, column * tile_width - x
                    part = tile[max(-top, 0) : height - top, max(-left, 0) : width - left]
                    region[max(top, 0) :, max(left, 0) :][: part.shape[0], : part.shape[1]] = part
        return region

    def close(self) -> None:
        self._tile.cache_clear()
        self._tiff.close()

    def _decode_rgb(self, level: int, row: int, column: int) -> np.ndarray | None:
        page = self._pages[level]
        planes = page.shaped[0]
        columns = math.ceil(page.imagewidth / _tile_shape(page)[1])
        indices = range(row * columns + column, len(page.dataoffsets), len(page.dataoffsets) // planes)
        if not all(page.databytecounts[index] for index in indices):
            return None
        parts = [self._decode(level, index) for index in indices]
        values = parts[0] if planes == 1 else np.concatenate(parts, axis=-1)
        if values.dtype == np.uint16:
            values = np.minimum(values >> self._shift, 255).astype(np.uint8)
        return on_white(values[..., :3], values[..., 3]) if has_alpha(page) else values[..., :3]

    def _decode(self, level: int, index: int) -> np.ndarray:
        page, file = self._pages[level], self._tiff.filehandle
        with file.lock:
            file.seek(page.dataoffsets[index])
            data = file.read(page.databytecounts[index])
        return self._decoders[level](data, index, jpegtables=page.jpegtables)[0][0]  # type: ignore[index]

    def _unused_bits(self) -> int:
        """One shift for the whole slide, so that a dark tile is not taken for one of fewer bits."""
        stored = np.flatnonzero(self._pages[-1].databytecounts)
        sample = stored[:: max(1, len(stored) // _TILES_SAMPLED_FOR_DEPTH)]
        peaks = [self._decode(-1, int(index))[..., :3].max() for index in sample]
        return bits_in_use(int(max(peaks, default=0))) - 8


def _tile_shape(page: tifffile.TiffPage) -> tuple[int, int]:
    """Height and width. The small levels of a pyramid are often stored in strips, which are wide tiles."""
    return (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, page.imagewidth)


def _pixel_size(tiff: tifffile.TiffFile, page: tifffile.TiffPage) -> tuple[float, float]:
    """µm across and down, from OME's metadata or the resolution tags; zeros where there is none."""
    if tiff.ome_metadata:
        for pixels in ElementTree.fromstring(tiff.ome_metadata).iterfind(".//{*}Pixels[@PhysicalSizeX]"):
            if pixels.get("SizeX") == str(page.imagewidth):
                size = pixels.attrib["PhysicalSizeX"]
                unit = _MICROMETRES.get(pixels.get("PhysicalSizeXUnit", "µm"), 0)
                return float(size) * unit, float(pixels.get("PhysicalSizeY", size)) * unit
    unit_name = (tiff.imagej_metadata or {}).get("unit") or tifffile.RESUNIT(page.resolutionunit).name.lower()
    tags = [page.tags.valueof(name, (0, 0)) for name in ("XResolution", "YResolution")]
    across, down = (_MICROMETRES.get(unit_name, 0) * units / count if count else 0 for count, units in tags)
    return across, down
