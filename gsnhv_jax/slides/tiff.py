"""One picture of a TIFF: its levels, channels, scale and bit depth, read whole or a tile at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, RESUNIT, TIFF, TiffFile, TiffFrame, TiffPage, TiffPageSeries

from gsnhv_jax.errors import InputError
from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.slides.base import MICROMETRES, PixelSize
from gsnhv_jax.slides.images import (
    CONVERT,
    USE_COLOUR,
    as_rgb,
    check_size,
    colour_channels,
    decoding,
    read_with_pillow,
)

_LARGEST_PLAIN_IMAGE = 4096 * 4096  # Up to here a tiled TIFF of one level counts as an image, not a slide.


class TiffLevel:
    """One resolution: a page of interleaved or planar colours, or a page for each of `channels`."""

    def __init__(self, series: TiffPageSeries, channels: Sequence[int], name: str) -> None:
        self._pages = [page for page in series.pages if page is not None]
        self._channels, self._name = list(channels), name
        self._key = key = series.keyframe
        self.size, self.dtype = (key.imagewidth, key.imagelength), series.dtype
        # The small levels of a pyramid are often stored in strips, which are wide tiles.
        self.tile_size = (
            (key.tilewidth, key.tilelength) if key.is_tiled else (key.imagewidth, key.rowsperstrip)
        )
        self._decoder = key.decode  # Made lazily, which threads must not do.
        key.parent.filehandle.set_lock(True)

    def values(self, tile: Box) -> np.ndarray | None:
        """(height, width, channels) as stored, or None where nothing was scanned."""
        width, height = self.tile_size
        first = tile.top // height * math.ceil(self.size[0] / width) + tile.left // width
        count = len(self._key.dataoffsets)
        planes = range(first, count, count // self._key.shaped[0])
        places = [(page, index) for page in self._pages for index in planes]
        if not all(page.databytecounts[index] for page, index in places):
            return None
        with decoding(self._name):
            parts = [self._decode(page, index)[: tile.height, : tile.width] for page, index in places]
            return self._picked(parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1))

    def whole(self) -> np.ndarray:
        """(height, width, channels) as stored."""
        pages = [page.asarray(squeeze=False)[:, 0] for page in self._pages]  # Plane, y, x, sample.
        planes = [plane for page in pages for plane in page]
        return self._picked(planes[0] if len(planes) == 1 else np.concatenate(planes, axis=-1))

    def _picked(self, values: np.ndarray) -> np.ndarray:
        return values if self._channels == [*range(values.shape[2])] else values[..., self._channels]

    def _decode(self, page: TiffPage | TiffFrame, index: int) -> np.ndarray:
        file = self._key.parent.filehandle
        with file.lock:
            file.seek(page.dataoffsets[index])
            data = file.read(page.databytecounts[index])
        return self._decoder(data, index, jpegtables=page.jpegtables)[0][0]  # type: ignore[index]


@dataclass
class TiffScene:
    """A picture of an open TIFF.

    Attributes:
        series: The picture and its reduced copies, largest first.
        ome: Its `Pixels` element, in an OME-TIFF.
        name: What messages call it.
    """

    path: Path
    tiff: TiffFile
    series: list[TiffPageSeries]
    ome: Element | None
    name: str = field(init=False)

    def __post_init__(self) -> None:
        self.name = str(self.path)

    @property
    def page(self) -> TiffPage:
        return self.series[0].keyframe

    @property
    def pixels(self) -> int:
        return self.page.imagewidth * self.page.imagelength

    @property
    def pixel_size(self) -> PixelSize:
        """From OME's metadata or the resolution tags."""
        if self.ome is not None and (size := self.ome.get("PhysicalSizeX")):
            unit = self.ome.get("PhysicalSizeXUnit", "µm")
            across = float(size) * MICROMETRES.get(unit, 0)
            down = float(self.ome.get("PhysicalSizeY", 0)) * MICROMETRES.get(
                self.ome.get("PhysicalSizeYUnit", unit), 0
            )
            return across, down or across
        unit = (self.tiff.imagej_metadata or {}).get("unit") or RESUNIT(self.page.resolutionunit).name.lower()
        tags = [self.page.tags.valueof(name, (0, 0)) for name in ("XResolution", "YResolution")]
        across, down = (MICROMETRES.get(unit, 0) * units / count if count else 0 for count, units in tags)
        return across, down

    @property
    def bits(self) -> int:
        """The fewest bits that any tag states."""
        stated = [
            np.max(self.page.bitspersample),
            int(np.max(self.page.tags.valueof("MaxSampleValue", 0))).bit_length(),
        ]
        if self.ome is not None:
            stated.append(self.ome.get("SignificantBits", 0))
        return min(int(bits) for bits in stated if int(bits))

    @property
    def is_rgb(self) -> bool:
        """Whether tifffile gives red, green and blue. Some writers tag those as three shades of grey."""
        from_jpeg = self.page.photometric == PHOTOMETRIC.YCBCR and self.page.compression == COMPRESSION.JPEG
        return from_jpeg or self.page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.MINISBLACK)

    @property
    def is_slide(self) -> bool:
        """Whether to read it a tile at a time."""
        return (
            self.page.is_tiled
            and self.is_rgb
            and (len(self.series) > 1 or self.pixels > _LARGEST_PLAIN_IMAGE)
        )

    def levels(self) -> list[TiffLevel]:
        """Largest first. Refuses all but one whole colour picture."""
        channels = self._channels()
        if self.page.compression not in TIFF.DECOMPRESSORS:
            compression = getattr(self.page.compression, "name", self.page.compression)
            raise InputError(
                f"{self.name}: its compression ({compression}) is one that gsnhv can't read; {CONVERT}"
            )
        pages = [page for page in self.series[0].pages if page is not None and page.parent is self.tiff]
        if len(pages) < len(self.series[0].pages):
            raise InputError(
                f"{self.name}: some of its channels are in other files; export it as one RGB file"
            )
        ends = [np.add(page.dataoffsets, page.databytecounts, dtype=np.int64).max() for page in pages]
        if max(ends) > self.tiff.filehandle.size:
            raise InputError(f"{self.name}: the file is cut short; copy or export it again")
        return [TiffLevel(series, channels, self.name) for series in self.series]

    def read_whole(self) -> np.ndarray:
        """(H, W, 3) uint8."""
        check_size(self.page.imagewidth, self.page.imagelength, self.name)
        level = self.levels()[0]
        if not self.is_rgb:
            return read_with_pillow(self.path, self.page.index)
        return as_rgb(level.whole(), self.name, self.bits)

    def _channels(self) -> Sequence[int]:
        """The places of red, green, blue and any opacity among the samples of all its pages."""
        series, page = self.series[0], self.page
        # One page of colours is a picture, whatever names its writer gave the axes.
        axes = page.axes if page.axes == "YXS" and page.size == series.size else series.axes
        if set(axes) - set("CYXS") or {*"CS"} <= set(axes):
            raise InputError(
                f"{self.name}: a stack of shape {series.shape}; save each plane as an image of its own"
            )
        if "C" in axes:
            count = series.shape[axes.index("C")]
            channels = [] if self.ome is None else self.ome.findall("{*}Channel")
            names = [channel.get("Name") or channel.get("Fluor") or "" for channel in channels]
            shown_as = [f"{int(channel.get('Color', -1)) >> 8 & 0xFFFFFF:06X}" for channel in channels]
            return colour_channels(names if len(names) == count else [""] * count, shown_as, self.name)
        if page.photometric in (0, 1) and page.samplesperpixel not in (3, 4):
            raise InputError(
                f"{self.name}: greyscale or fluorescence, with no red, green and blue; {USE_COLOUR}"
            )
        return range(4 if any(page.extrasamples[:1]) else 3)  # A fourth sample may be mere padding.
