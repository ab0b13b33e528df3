"""The circle of a given area that holds the most mitoses."""

from typing import Any

import numpy as np
import shapely
from scipy.spatial import KDTree

from gsnhv_jax.results.analysed import AnalysedSlide

HOTSPOT_MM2 = 2.0


def find_hotspot(slide: AnalysedSlide, points: np.ndarray) -> dict[str, Any]:
    """What a summary says of the densest circle among (N, 2) `points`, or of why there is none."""
    tissue = slide.mask & slide.tissue.mask  # A drawn region may take in glass.
    squared = np.divide(slide.mpp_xy, slide.mpp)  # Makes oblong pixels square.
    cell = slide.tissue.cell * squared
    cell_mm2 = slide.area_mm2 / max(int(np.count_nonzero(slide.mask)), 1)
    tissue_mm2 = np.count_nonzero(tissue) * cell_mm2
    if tissue_mm2 < HOTSPOT_MM2:
        shown = np.floor(tissue_mm2 * 100) / 100
        note = f"No hot spot: it needs {HOTSPOT_MM2:g} mm² of tissue, and {shown:g} mm² was analysed."
        return {"hotspot_count": None, "hotspot": None, "hotspot_note": note}
    if not len(points):
        return {"hotspot_count": 0, "hotspot": None, "hotspot_note": "No hot spot: no mitoses were found."}

    radius = np.sqrt(HOTSPOT_MM2 / np.pi) * 1000 / slide.mpp
    centre, inside = densest_circle(points * squared, radius)
    across = (np.arange(tissue.shape[1]) + 0.5) * cell[0] - centre[0]
    down = (np.arange(tissue.shape[0]) + 0.5) * cell[1] - centre[1]
    columns, rows = np.abs(across) <= radius, np.abs(down) <= radius
    covered = tissue[np.ix_(rows, columns)] & (np.hypot(across[columns], down[rows, None]) <= radius)
    filled = min(float(covered.sum() * cell_mm2), HOTSPOT_MM2)
    x, y = centre / squared
    circle = {"x": x, "y": y, "radius": radius, "tissue_mm2": filled}
    return {
        "hotspot_count": len(inside),
        "hotspot": {key: round(float(value), 2) for key, value in circle.items()},
        "hotspot_note": f"The densest {HOTSPOT_MM2:g} mm² circle holds {len(inside):,}, "
        f"in {filled:.2f} mm² of analysed tissue.",
    }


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
