"""The area of tissue, on a whole slide or within any shape."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gsnhv_jax.geometry.boxes import Box

if TYPE_CHECKING:
    import shapely


@dataclass(frozen=True)
class Tissue:
    """Where a slide has tissue. It is plain data, so that a result can store it.

    Attributes:
        mask: (rows, columns) bool, over the whole slide. The last row and column may hang over its edge.
        cell: Level-0 pixels along a side of each of its cells.
        size: The slide's width and height, in level-0 pixels.
        mpp: µm per level-0 pixel.
        lost: Corrupt tiles, which do not count.
    """

    mask: np.ndarray
    cell: float
    size: tuple[int, int]
    mpp: float
    lost: Sequence[Box] = ()

    def area_mm2(self, shape: shapely.Geometry | None = None) -> float:
        """Of all the tissue, or of that within `shape`, which is in level-0 pixels."""
        whole = Box(0, 0, *self.size)
        if shape is None:
            pixels = self._in_box(whole) - sum(self._in_box(Box(*tile)) for tile in self.lost)
        else:
            import shapely

            parts = shapely.get_parts(without_lost(shape.intersection(shapely.box(*whole)), self.lost))
            pixels = sum(map(self._in_polygon, shapely.orient_polygons(parts[shapely.area(parts) > 0])))
        return max(float(pixels), 0) * self.mpp**2 / 1e6

    def _in_box(self, box: Box) -> float:
        rows, columns = box.reduced(self.cell).clipped(Box(0, 0, *self.mask.shape[::-1])).slices
        heights = np.diff(np.clip(self.cell * np.arange(rows.start, rows.stop + 1), box.top, box.bottom))
        widths = np.diff(np.clip(self.cell * np.arange(columns.start, columns.stop + 1), box.left, box.right))
        return np.einsum("yx,y,x->", self.mask[rows, columns], heights, widths)

    def _in_polygon(self, polygon: shapely.Polygon) -> float:
        """Green's theorem: the tissue to the left of each step of the outline, times the step's rise."""
        import shapely

        cells = Box(*polygon.bounds).reduced(self.cell).clipped(Box(0, 0, *self.mask.shape[::-1]))
        mask = self.mask[cells.slices]
        before = np.cumsum(mask, axis=1, dtype=np.int32) - mask
        total = 0.0
        for ring in shapely.get_rings(polygon):
            points = shapely.get_coordinates(ring) / self.cell - cells[:2]
            steps = np.arange(len(points), dtype=float)
            places = np.sort(np.concatenate([steps, *map(_crossings, points.T)]))
            x, y = (np.interp(places, steps, axis) for axis in points.T)
            middle_x, middle_y = (x[1:] + x[:-1]) / 2, (y[1:] + y[:-1]) / 2
            row, column = (
                middle_y.astype(int).clip(0, cells.height - 1),
                middle_x.astype(int).clip(0, cells.width - 1),
            )
            total += ((before[row, column] + mask[row, column] * (middle_x - column)) * np.diff(y)).sum()
        return total * self.cell**2


def without_lost(shape: shapely.Geometry, lost: Sequence[Box]) -> shapely.Geometry:
    """`shape` with these tiles cut out."""
    import shapely

    return shape.difference(shapely.union_all([shapely.box(*tile) for tile in lost])) if len(lost) else shape


def _crossings(values: np.ndarray) -> np.ndarray:
    """Where a line through `values` passes whole numbers, as fractional indices."""
    low, high = np.minimum(values[:-1], values[1:]), np.maximum(values[:-1], values[1:])
    counts = np.maximum(np.ceil(high) - np.floor(low) - 1, 0).astype(int)
    step = np.repeat(np.arange(len(counts)), counts)
    passed = np.floor(low)[step] + 1 + np.arange(len(step)) - (np.cumsum(counts) - counts)[step]
    return step + (passed - values[step]) / np.diff(values)[step]
