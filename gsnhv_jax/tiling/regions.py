"""Regions that a user drew, placed on their slide."""

import threading
from pathlib import Path

import cv2
import numpy as np
import shapely

from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.annotations import origin_of, read_regions
from gsnhv_jax.slides.base import Slide


class DrawnRegions:
    """The areas of a QuPath GeoJSON or Aperio XML file, in level-0 pixels and cut to `slide`.

    Attributes:
        named: Each region's name and shape.
        area: Of all together, overlaps counted once, in pixels.
    """

    def __init__(self, path: Path, slide: Slide) -> None:
        offset = origin_of(path, slide.offset)
        outline = shapely.box(0, 0, slide.width, slide.height)
        self.named: list[tuple[str, shapely.Geometry]] = []
        for name, shape in read_regions(path):
            on_slide = shapely.transform(shape, lambda points: points + offset).intersection(outline)
            if not on_slide.area:
                raise InputError(
                    f"{slide.name}: region {name!r} of {path} lies outside its {slide.width} × "
                    f"{slide.height} pixels; give `roi=` the annotations of this slide"
                )
            parts = shapely.get_parts(on_slide)  # Cutting can leave lines and points too.
            self.named.append((name, shapely.multipolygons(parts[shapely.area(parts) > 0])))
        self._union = shapely.union_all([shape for _, shape in self.named])
        self.area = float(self._union.area)
        shapely.prepare(self._union)
        self._lock = threading.Lock()  # GEOS builds a prepared shape's index on first use.

    def contains(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Whether each point is in or on any region."""
        with self._lock:
            return shapely.intersects_xy(self._union, x, y)

    def rasterise(self, shape: tuple[int, ...], cell: float) -> np.ndarray:
        """The cells, of `cell` pixels a side, that a region touches, however small it is."""
        mask = np.zeros(shape, np.uint8)
        for polygon in shapely.get_parts(self._union):
            rings = [shapely.get_coordinates(ring) / cell for ring in shapely.get_rings(polygon)]
            cv2.fillPoly(mask, [ring.astype(np.int32) for ring in rings], (1,))
        return mask > 0
