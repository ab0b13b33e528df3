"""Regions that a user drew, placed on their slide."""

import os
import threading
from typing import Any

import cv2
import numpy as np
import shapely

from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.regions import Region, regions_from


class DrawnRegions:
    """The regions of `roi`, which is whatever `regions_from` takes, cut to a slide that need not be open.

    Args:
        roi: A file or shapes.
        name: What messages call the slide.
        size: Its width and height.
        offset: Where QuPath counts from on it.

    Attributes:
        regions: In level-0 pixels.
        union: All together, overlaps counted once.
        notes: A line for each region of which most was cut off.
    """

    def __init__(self, roi: Any, name: str, size: tuple[int, int], offset: tuple[int, int] = (0, 0)) -> None:
        given, outline = regions_from(roi, size, offset), shapely.box(0, 0, *size)
        origin = f" of {roi}" if isinstance(roi, str | os.PathLike) else ""
        remedy = f"outside its {size[0]} × {size[1]} pixels; give `roi=` regions drawn on this very image"
        self.regions: list[Region] = []
        self.notes: list[str] = []
        for region in given:
            parts = shapely.get_parts(region.shape & outline)  # Cutting can leave lines and points too.
            on_slide = shapely.multipolygons(parts[shapely.area(parts) > 0])
            if on_slide is None or not on_slide.area:
                raise InputError(f"{name}: region {region.label!r}{origin} lies {remedy}")
            if (share := on_slide.area / region.shape.area) < 0.5:
                self.notes.append(f"only {share:.0%} of region {region.label!r} lies on the slide")
            self.regions.append(region._replace(shape=on_slide))
        self.union = shapely.union_all([region.shape for region in self.regions])
        # One region may overhang, but most of what was drawn does so only for another slide or scale.
        if (
            self.notes
            and (share := self.union.area / shapely.union_all([one.shape for one in given]).area) < 0.5
        ):
            raise InputError(f"{name}: {1 - share:.0%} of the regions{origin} lies {remedy}")
        shapely.prepare(self.union)
        self._lock = threading.Lock()  # GEOS builds a prepared shape's index on first use.

    def contains(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Whether each point is in or on any region."""
        with self._lock:
            return shapely.intersects_xy(self.union, x, y)

    def rasterise(self, shape: tuple[int, ...], cell: float) -> np.ndarray:
        """The cells, of `cell` pixels a side, that a region touches, however small it is."""
        mask = np.zeros(shape, np.uint8)
        for polygon in shapely.get_parts(self.union):
            rings = [shapely.get_coordinates(ring) / cell for ring in shapely.get_rings(polygon)]
            cv2.fillPoly(mask, [ring.astype(np.int32) for ring in rings], (1,))
        return mask > 0
