"""Scanners' own formats (SVS, NDPI, MRXS, DICOM and others), through OpenSlide."""

from pathlib import Path

import cv2
import numpy as np
import openslide

from gsnhv_jax.slides.base import Slide, square_mpp
from gsnhv_jax.slides.images import decoding, on_white


def is_from_scanner(path: Path) -> bool:
    """Whether OpenSlide knows the vendor. Other TIFFs are left to tifffile, which reads more kinds."""
    return openslide.OpenSlide.detect_format(path) not in (None, "generic-tiff")


class ScannerSlide(Slide):
    """A slide that OpenSlide reads."""

    def __init__(self, path: Path, mpp: float | None) -> None:
        self._slide = openslide.OpenSlide(path)
        stated = self._slide.properties
        across, down = (float(stated.get(f"openslide.mpp-{axis}", 0)) for axis in "xy")
        left, top = (int(stated.get(f"openslide.bounds-{axis}", 0)) for axis in "xy")
        stated_mpp = square_mpp(across, down, str(path))
        super().__init__(str(path), self._slide.level_dimensions, mpp, stated_mpp, (left, top))

    def read(self, x: int, y: int, width: int, height: int, level: int = 0) -> np.ndarray:
        # OpenSlide takes a level-0 corner and divides it by its own estimate of the downsample.
        factor = self._slide.level_downsamples[level]
        with decoding(self.name):
            region = self._slide.read_region((round(x * factor), round(y * factor)), level, (width, height))
        rgba = np.asarray(region)
        return on_white(cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), cv2.extractChannel(rgba, 3))

    def close(self) -> None:
        self._slide.close()
