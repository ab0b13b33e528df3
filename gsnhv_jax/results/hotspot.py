"""The circle of a given area that holds the most mitoses."""

import math
from typing import Any, NamedTuple

import numpy as np
import shapely
from scipy.spatial import KDTree

from gsnhv_jax.results.analysed import AnalysedSlide


class Hotspot(NamedTuple):
    """A circle on the glass, and so an ellipse in oblong pixels.

    Attributes:
        x, y: Its centre, in level-0 pixels.
        radius: In pixels of the slide's `mpp`.
        tissue_mm2: The analysed tissue in it, as it may overhang. None where no mask was stored.
        members: The indices of the mitoses in it.
        outline: A polygon in level-0 pixels.
    """

    x: float
    y: float
    radius: float
    tissue_mm2: float | None
    members: np.ndarray
    outline: shapely.Polygon


def find_hotspot(
    slide: AnalysedSlide, points: np.ndarray, mm2: float, region: shapely.Geometry | None = None
) -> Hotspot:
    """The densest circle of `mm2` among (N ≥ 1, 2) `points`, which are all in `region` if there is one."""
    squared = np.divide(slide.mpp_xy, slide.mpp)  # Makes oblong pixels square.
    radius = math.sqrt(mm2 / math.pi) * 1000 / slide.mpp
    centre, members = densest_circle(points * squared, radius)
    outline = shapely.transform(shapely.Point(centre).buffer(radius, 128), lambda xy: xy / squared)
    x, y = (centre / squared).tolist()
    return Hotspot(
        x, y, radius, slide.tissue_mm2(outline if region is None else outline & region), members, outline
    )


def hotspot_figures(spot: Hotspot | None, mm2: float, tissue_mm2: float | None) -> dict[str, Any]:
    """What a summary says of a hot spot among `tissue_mm2` of tissue, or of why there is none."""
    count, circle = None, None
    if spot:
        count = len(spot.members)
        values = {"x": spot.x, "y": spot.y, "radius": spot.radius, "tissue_mm2": spot.tissue_mm2}
        circle = {
            key: value and round(value, 3 if key == "tissue_mm2" else 2) for key, value in values.items()
        }
        filled = "" if spot.tissue_mm2 is None else f", in {spot.tissue_mm2:.2f} mm² of analysed tissue"
        note = f"The densest {mm2:g} mm² circle holds {count:,}{filled}."
    elif tissue_mm2 is None:
        note = "No hot spot: release 0.1.0 stored no tissue mask."
    elif tissue_mm2 < mm2:
        shown = math.floor(tissue_mm2 * 100) / 100
        note = f"No hot spot: it needs {mm2:g} mm² of tissue, and {shown:g} mm² was analysed."
    else:
        count, note = 0, "No hot spot: no mitoses were found."
    return {"hotspot_count": count, "hotspot_mm2": mm2, "hotspot": circle, "hotspot_note": note}


def densest_circle(points: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the centre (2,) of a circle that covers the most of `points` (N ≥ 1, 2), and their indices.

    The answer is exact. Some best circle has a point on its rim, so the circle is swung around each point in
    turn, starting with the most crowded and stopping at those with too few neighbours to do better.
    """
    tree = KDTree(points)
    reach = tree.query_ball_point(points, 2 * radius, return_length=True)
    best = np.empty(0, int)
    for pivot in np.argsort(-reach, kind="stable"):
        if reach[pivot] <= len(best):
            break
        neighbours = np.array(tree.query_ball_point(points[pivot], 2 * radius))
        covered = neighbours[_swing(points[neighbours] - points[pivot], radius)]
        if len(covered) > len(best):
            best = covered
    # Centred on its points, so that none of them sits needlessly on the rim.
    circle = shapely.minimum_bounding_circle(shapely.multipoints(points[best]))
    centre = points[best[0]] if circle.is_empty else shapely.get_coordinates(circle.centroid)[0]
    return centre, np.sort(best)


def _swing(offsets: np.ndarray, radius: float) -> np.ndarray:
    """Which of `offsets` (N, 2) the best circle through the origin covers."""
    distances = np.hypot(*offsets.T)
    # A point is covered while the centre's bearing is within this angle of its own. The origin always is.
    half_arcs = np.where(distances > 0, np.arccos(np.minimum(distances / (2 * radius), 1)), np.pi)
    starts = (np.arctan2(offsets[:, 1], offsets[:, 0]) - half_arcs) % (2 * np.pi)
    ends = starts + 2 * half_arcs
    bearings, sorted_ends = np.sort(starts), np.sort(ends)
    entered = np.arange(1, len(bearings) + 1) - np.searchsorted(sorted_ends, bearings)
    wrapped = len(ends) - np.searchsorted(sorted_ends, bearings + 2 * np.pi, side="right")
    bearing = bearings[np.argmax(entered + wrapped)]
    return ((starts <= bearing) & (bearing <= ends)) | (ends > bearing + 2 * np.pi)
