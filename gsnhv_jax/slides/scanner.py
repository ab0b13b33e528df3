"""Scanners' own formats (SVS, NDPI, MRXS, DICOM and others), through OpenSlide."""

import threading
from collections.abc import Callable
from itertools import combinations, count, takewhile
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import openslide

from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.slides.images import DamagedError, decoding, on_white
from gsnhv_jax.slides.tiled import TiledSlide

_USUAL_TILE = 256  # For formats whose tiles overlap, of which OpenSlide gives no size.


def is_from_scanner(path: Path) -> bool:
    """Whether OpenSlide knows the vendor. Other TIFFs are left to tifffile, which reads more kinds."""
    return openslide.OpenSlide.detect_format(path) not in (None, "generic-tiff")


def scene_boxes(path: Path) -> list[Box]:
    """Where the scenes of a CZI or SCN file lie on OpenSlide's one canvas, if it has several.

    Scenes whose boxes overlap stay one, as a box would hold tissue of both and count it twice.
    """
    if openslide.OpenSlide.detect_format(path) not in ("leica", "zeiss"):
        return []
    with openslide.OpenSlide(path) as slide:
        stated = dict(slide.properties)
    regions = takewhile(lambda key: f"{key}.x" in stated, (f"openslide.region[{n}]" for n in count()))
    places = ([int(stated[f"{key}.{part}"]) for part in ("x", "y", "width", "height")] for key in regions)
    boxes = [Box(x, y, x + width, y + height) for x, y, width, height in places]
    are_apart = all(one.clipped(other).empty for one, other in combinations(boxes, 2))
    return boxes if len(boxes) > 1 and are_apart else []


class ScannerSlide(TiledSlide):
    """A slide that OpenSlide reads, or the box of one `scene`, from whose corner its positions then count.

    One corrupt tile spoils a handle for good, in every thread. So `handle` must give a new one each time, and
    a read that fails is repeated tile by tile on a spare, which only one thread uses at a time.
    """

    def __init__(
        self, handle: Callable[[], Any], name: str, mpp: float | None, scene: Box | None = None
    ) -> None:
        self._handle, self._shared, self._spare = handle, handle(), None
        self._lock = threading.Lock()
        self._downsamples = self._shared.level_downsamples
        stated, sizes = self._shared.properties, self._shared.level_dimensions
        across, down = (float(stated.get(f"openslide.mpp-{axis}", 0)) for axis in "xy")
        left, top = (int(stated.get(f"openslide.bounds-{axis}", 0)) for axis in "xy")
        self._corner = scene[:2] if scene else (0, 0)
        if scene:
            sizes = [
                (max(round(scene.width / factor), 1), max(round(scene.height / factor), 1))
                for factor in self._downsamples
            ]
            left = top = 0
        widths, heights = (
            [
                int(stated.get(f"openslide.level[{level}].tile-{side}", _USUAL_TILE))
                for level in range(len(sizes))
            ]
            for side in ("width", "height")
        )
        super().__init__(name, sizes, [*zip(widths, heights, strict=True)], mpp, (across, down), (left, top))

    def read(self, x: int, y: int, width: int, height: int, level: int = 0) -> np.ndarray:
        try:
            return self._read(self._shared, level, Box(x, y, x + width, y + height))
        except DamagedError:
            with decoding(self.name):
                self._shared = self._handle()
        return super().read(x, y, width, height, level)

    def close(self) -> None:
        super().close()
        self._shared = self._spare = None  # A handle closes with its last user, who may be our caller.

    def _decode(self, level: int, tile: Box) -> np.ndarray:
        with self._lock:
            with decoding(self.name):
                spare, self._spare = self._spare or self._handle(), None
            rgb = self._read(spare, level, tile)
            self._spare = spare
        return rgb

    def _read(self, handle: Any, level: int, box: Box) -> np.ndarray:
        # OpenSlide takes a level-0 corner and divides it by its own estimate of the downsample.
        factor = self._downsamples[level]
        corner = (self._corner[0] + round(box.left * factor), self._corner[1] + round(box.top * factor))
        with decoding(self.name):
            rgba = np.asarray(handle.read_region(corner, level, (box.width, box.height)))
        return on_white(cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), cv2.extractChannel(rgba, 3))
