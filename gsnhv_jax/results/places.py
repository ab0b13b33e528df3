"""The places that objects are counted in: regions, each class of regions pooled, and their margins."""

import logging
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely

from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.regions import Region
from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.results.analysed import AnalysedSlide
from gsnhv_jax.tiling.regions import DrawnRegions

_log = logging.getLogger(__name__)

_WIDEST_MARGIN_UM = 50_000
_NUDGE = (1e-6, 0.7e-6)  # Takes a point off any border, also a diagonal one.
_POINTS_PER_SQUARE = 200


class Place(NamedTuple):
    """An area in level-0 pixels, which may be empty.

    Attributes:
        id: The region's, followed by any zone. None where it pools a class.
        name: What to call it.
        class_name, zone: None where there is none. A zone is "core", "inner margin" or "outer margin".
    """

    id: str | None
    name: str
    class_name: str | None
    zone: str | None
    shape: shapely.Geometry


def regions_on(slide: AnalysedSlide, roi: Any) -> Sequence[Region]:
    """The regions of a file or of shapes, cut to the slide. For None, those that it was analysed in."""
    if roi is None:
        return slide.regions
    drawn = DrawnRegions(roi, slide.name, slide.size, (int(slide.offset[0]), int(slide.offset[1])))
    for note in drawn.notes:
        _log.warning(f"{slide.name}: {note}")
    return drawn.regions


def check_margin(margin: float | None) -> None:
    """Refuse what can't be a margin's width in µm."""
    if margin is not None and not 0 < margin <= _WIDEST_MARGIN_UM:
        raise InputError(f"`margin={margin:g}` is no width; give µm above 0, such as 500")


def places_of(slide: AnalysedSlide, roi: Any, margin: float | None, *, pooled: bool) -> list[Place]:
    """Each region and then, if `pooled`, each class of them. With a `margin` in µm, its zones follow each."""
    check_margin(margin)
    regions = regions_on(slide, roi)
    if margin and not regions:
        raise InputError(f"{slide.name}: a margin needs an outline; give the tumour's with `roi=`")
    places = [Place(one.id, one.label, one.class_name or None, None, one.shape) for one in regions]
    for name in dict.fromkeys(one.class_name for one in regions if pooled and one.class_name):
        shapes = [one.shape for one in regions if one.class_name == name]
        places.append(Place(None, f"all {name}", name, None, shapely.union_all(shapes)))
    return [part for place in places for part in (place, *(_zones(slide, place, margin) if margin else ()))]


def members_of(shape: shapely.Geometry, points: np.ndarray) -> np.ndarray:
    """The indices of the (N, 2) points that `shape` holds. One on the border of two shapes is in just one."""
    if shape.is_empty:
        return np.empty(0, int)
    shapely.prepare(shape)
    x, y = points[:, 0] + _NUDGE[0], points[:, 1] + _NUDGE[1]
    left, top, right, bottom = shape.bounds
    near = np.flatnonzero((x >= left) & (x <= right) & (y >= top) & (y <= bottom))
    x, y = x[near], y[near]

    # Most points lie in a square that the outline does not cross, and share its answer.
    across = math.isqrt(len(near) // _POINTS_PER_SQUARE) + 1
    width, height = (right - left) / across, (bottom - top) / across
    column, row = ((x - left) / width).astype(int), ((y - top) / height).astype(int)
    square = row * (across + 1) + column
    tops, lefts = np.divmod(np.arange((across + 1) ** 2), across + 1)
    tops, lefts = top + height * tops, left + width * lefts
    squares = shapely.box(lefts - 1, tops - 1, lefts + width + 1, tops + height + 1)
    inside = shapely.contains_properly(shape, squares)[square]
    unsure = np.flatnonzero(shapely.intersects(shape, squares)[square] & ~inside)
    inside[unsure] = shapely.contains_xy(shape, x[unsure], y[unsure])
    return near[inside]


def box_around(shape: shapely.Geometry) -> Box:
    """Whole pixels that hold all of `shape`, with one to spare."""
    return Box(0, 0, 0, 0) if shape.is_empty else Box(*map(int, shape.bounds)).grown(2)


def _zones(slide: AnalysedSlide, place: Place, margin: float) -> Iterator[Place]:
    """The picture's edge cuts a tumour but is not its border, so no margin runs along it."""
    whole = shapely.box(*slide.bounds)

    def grown(shape: shapely.Geometry) -> shapely.Geometry:
        in_um = shapely.transform(shape, lambda xy: xy * slide.mpp_xy).buffer(margin)
        return shapely.make_valid(shapely.transform(in_um, lambda xy: xy / slide.mpp_xy), method="structure")

    core = place.shape - grown(whole - place.shape)
    zones = {
        "core": core,
        "inner margin": place.shape - core,
        "outer margin": (grown(place.shape) & whole) - place.shape,
    }
    for zone, shape in zones.items():
        parts = shapely.get_parts(shape)
        area = shapely.MultiPolygon(list(parts[shapely.area(parts) > 0]))
        yield Place(place.id and f"{place.id}: {zone}", f"{place.name}: {zone}", place.class_name, zone, area)
