"""Sorts drawn shapes into nuclei and the regions that were annotated, and turns them into label images."""

from dataclasses import dataclass

import numpy as np
import shapely

from gsnhv_jax.formats.annotations import Annotations, close_outlines
from gsnhv_jax.formats.labels import Labels, compact_ids
from gsnhv_jax.geometry.ranges import joined_ranges

LARGEST_NUCLEUS_UM2 = 1500.0  # A disc 44 µm across.
LARGE_NUCLEUS_UM2 = 400.0
SMALLEST_NUCLEUS_UM2 = 4.0
# A nucleus that keeps less than this share of its pixels was drawn twice: what is left of it is a rim.
LEAST_VISIBLE_SHARE = 1 / 3


@dataclass(frozen=True)
class Drawing:
    """The nuclei that were drawn on one image, in its pixels.

    Attributes:
        nuclei: a spatial index of the outlines.
        classes: a string for each, empty where it has none.
        annotated: the regions in which all nuclei were drawn, or None if none was marked.
        excluded: the areas marked to be ignored, possibly empty.
        notes: what was left out.
    """

    nuclei: shapely.STRtree
    classes: np.ndarray
    annotated: shapely.Geometry | None
    excluded: shapely.Geometry
    notes: tuple[str, ...]

    def bounds(self) -> tuple[float, ...] | None:
        """Left, top, right and bottom of the regions and the nuclei, or None if there are neither."""
        shapes = np.array([self.annotated, *self.nuclei.geometries])
        return tuple(shapely.total_bounds(shapes)) if self.annotated or len(self.classes) else None

    def labels(self, x: int, y: int, width: int, height: int) -> Labels:
        """Rasterise a window. A pixel belongs to the smallest outline that holds its centre."""
        inside = np.sort(self.nuclei.query(shapely.box(x, y, x + width, y + height)))
        outlines = self.nuclei.geometries[inside]
        owners, pixels = _covered_pixels(outlines, x, y, width, height)
        largest_first = np.argsort(-shapely.area(outlines), kind="stable")
        top = np.zeros(height * width, np.int32)
        np.maximum.at(top, pixels, np.argsort(largest_first).astype(np.int32)[owners] + 1)
        ids = np.r_[0, largest_first + 1].astype(np.int32)[top]
        drawn = np.bincount(owners, minlength=len(outlines))
        visible = np.bincount(ids, minlength=len(outlines) + 1)[1:]
        hidden = visible < LEAST_VISIBLE_SHARE * drawn
        ids = np.where(np.r_[False, hidden][ids], 0, ids).reshape(height, width)
        valid = None
        if self.annotated is not None or not self.excluded.is_empty:
            window = shapely.box(x, y, x + width, y + height)
            area = (window if self.annotated is None else self.annotated).difference(self.excluded)
            valid = np.zeros((height, width), bool)
            valid.flat[_covered_pixels(np.array([area]), x, y, width, height)[1]] = True
        ids, kept = compact_ids(ids)
        notes = _counted(
            (
                "outlines that overlap a smaller one, which keeps the shared pixels",
                ~hidden & (visible < drawn),
            ),
            ("outlines mostly under others, left out", hidden),
        )
        return Labels(ids, self.classes[inside][kept - 1], valid, notes)


def sort_shapes(drawn: Annotations, mpp: float, offset: tuple[float, float] = (0, 0)) -> Drawing:
    """Tell nuclei from regions, and keep the nuclei that touch a region, if there is one.

    QuPath calls both annotations. A region is far larger than any nucleus, or contains nuclei.
    """
    shapes = close_outlines(drawn.shapes)
    was_open = shapely.get_dimensions(shapes) > shapely.get_dimensions(drawn.shapes)
    shapes = shapely.transform(shapes, lambda xy: xy + offset) if any(offset) else shapes
    area = shapely.area(shapes) * mpp**2
    is_excluded = (drawn.kinds == "excluded") & (area > 0)
    is_region = (drawn.kinds == "region") & (area > 0)
    is_region |= (drawn.kinds == "annotation") & ((area > LARGEST_NUCLEUS_UM2) | _holds_nuclei(shapes, area))
    is_nucleus = (area > 0) & ~is_region & ~is_excluded
    is_frame = _frames_regions(shapes, is_region, is_nucleus)
    annotated = shapely.union_all(shapes[is_region & ~is_frame]) if is_region.any() else None
    is_outside = np.zeros(len(shapes), bool)
    if annotated is not None:
        shapely.prepare(annotated)
        is_outside = is_nucleus & ~shapely.intersects(annotated, shapes)
        shapely.destroy_prepared(annotated)  # A prepared geometry is not safe to share between threads.
    is_mark = ~shapely.is_empty(shapes) & (shapely.get_dimensions(shapes) < 2)
    kept = is_nucleus & ~is_outside
    notes = _counted(
        ("polygons that enclose no area, left out", (area == 0) & ~is_mark),
        ("outlines left open, closed with a straight line", was_open),
        ("points and lines, left out", is_mark),
        ("regions whose nuclei all lie in smaller regions, left out", is_frame),
        ("nuclei outside the drawn regions, left out", is_outside),
        ("cells with no nucleus outline, whose own outline stands in", kept & (drawn.kinds == "cell")),
    )
    excluded = shapely.union_all(shapes[is_excluded])
    return Drawing(shapely.STRtree(shapes[kept]), drawn.classes[kept], annotated, excluded, notes)


def _holds_nuclei(shapes: np.ndarray, area_um2: np.ndarray) -> np.ndarray:
    """Which shapes are regions by their content.

    One outline within another of a nucleus's size and shape is a slip of the pen. Taking the outer one for
    a region would mask out the whole rest of the image.
    """
    outer, inner = shapely.STRtree(shapes).query(shapes)
    plausible = (area_um2[inner] >= SMALLEST_NUCLEUS_UM2) & (area_um2[inner] <= area_um2[outer] / 2)
    outer, inner = outer[plausible], inner[plausible]
    held = np.bincount(outer[shapely.covers(shapes[outer], shapes[inner])], minlength=len(shapes))
    is_rectangle = np.isclose(shapely.area(shapes), shapely.area(shapely.envelope(shapes)))
    return (held >= 3) | ((held >= 1) & (is_rectangle | (area_um2 > LARGE_NUCLEUS_UM2)))


def _frames_regions(shapes: np.ndarray, is_region: np.ndarray, is_nucleus: np.ndarray) -> np.ndarray:
    """Which regions only surround others, as a tumour's outline does the boxes in which nuclei were drawn."""
    frames = np.zeros(len(shapes), bool)
    regions = np.flatnonzero(is_region)
    if len(regions) < 2:
        return frames
    outlines, nuclei = shapely.STRtree(shapes[regions]), shapely.STRtree(shapes[is_nucleus])
    for index, region in zip(regions, shapes[regions], strict=True):
        others = outlines.geometries[outlines.query(region, "intersects")]
        smaller = others[shapely.area(others) < region.area / 2]
        held = nuclei.query(region, "intersects")
        frames[index] = len(held) > 0 and np.isin(held, nuclei.query(smaller, "intersects")[1]).all()
    return frames


def _counted(*cases: tuple[str, np.ndarray]) -> tuple[str, ...]:
    return tuple(f"{text}: {chosen.sum()}" for text, chosen in cases if chosen.any())


def _covered_pixels(
    polygons: np.ndarray, x: int, y: int, width: int, height: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each pixel centre of a window and each polygon that holds it: the polygon's index, the flat pixel.

    Scan lines for all polygons at once. Along a row, a polygon's edges pair up into the runs that it covers.
    """
    parts, part_owners = shapely.get_parts(polygons, return_index=True)
    rings, ring_parts = shapely.get_rings(parts, return_index=True)
    points, point_rings = shapely.get_coordinates(rings, return_index=True)
    points -= (x + 0.5, y + 0.5)
    is_edge = point_rings[:-1] == point_rings[1:]
    start, end = points[:-1][is_edge], points[1:][is_edge]
    # Every edge runs downwards, so that two polygons that share it cut each row at the very same place.
    upwards = start[:, 1:] > end[:, 1:]
    start, end = np.where(upwards, end, start), np.where(upwards, start, end)
    tops, bottoms = _next_pixel(start[:, 1], height), _next_pixel(end[:, 1], height)
    edges, rows = np.arange(len(tops)).repeat(bottoms - tops), joined_ranges(tops, bottoms - tops)
    start, step = start[edges], (end - start)[edges]
    columns = _next_pixel(start[:, 0] + (rows - start[:, 1]) * step[:, 0] / step[:, 1], width)
    owners = part_owners[ring_parts[point_rings[:-1][is_edge][edges]]]
    order = np.lexsort((columns, rows, owners))
    crossings = (rows * width + columns)[order]
    lengths = crossings[1::2] - crossings[::2]
    return owners[order[::2]].repeat(lengths), joined_ranges(crossings[::2], lengths)


def _next_pixel(position: np.ndarray, size: int) -> np.ndarray:
    return np.ceil(position).clip(0, size).astype(np.int64)
