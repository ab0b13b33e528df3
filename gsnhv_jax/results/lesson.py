"""What a file of annotations teaches: which nuclei get which class, and what was of no use."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from gsnhv_jax.formats.annotations import close_outlines, origin_of, read_annotations
from gsnhv_jax.results.finder import MISS_UM, NucleusFinder


class Examples(NamedTuple):
    """(N,) rows of some nuclei, their classes' names, and how many labels were left out, by cause."""

    rows: np.ndarray
    classes: np.ndarray
    left_out: Counter[str]


class Lesson:
    """The classed points, classed regions and reclassified detections of one file.

    A point or a detection wins over a region, and a region over a larger one.

    Args:
        path: QuPath GeoJSON or Aperio XML.
        offset: The slide's.

    Attributes:
        places: Points and polygons, in level-0 pixels, that say where the nuclei have to be found.
    """

    def __init__(self, path: Path, offset: tuple[int, int]) -> None:
        drawn = read_annotations(path)
        shapes = shapely.transform(close_outlines(drawn.shapes), lambda xy: xy + origin_of(path, offset))
        is_classed = (drawn.classes != "") & ~shapely.is_empty(shapes)
        is_detection = np.isin(drawn.kinds, ("detection", "cell"))
        dimensions = shapely.get_dimensions(shapes)
        predicted = np.array(drawn.predicted, object)
        is_unchanged = is_detection & (predicted != "") & (_folded(predicted) == _folded(drawn.classes))

        is_point = is_classed & ~is_unchanged & (dimensions == 0)
        is_outlined = is_classed & ~is_unchanged & is_detection & (dimensions == 2)
        marks = np.flatnonzero(is_point | is_outlined)
        centres = np.where(is_point[marks], shapes[marks], shapely.point_on_surface(shapes[marks]))
        self._xy, owners = shapely.get_coordinates(centres, return_index=True)
        marks = marks[owners]
        self._classes = drawn.classes[marks]
        self._may_be_unchanged = is_detection[marks] & (predicted[marks] == "")

        regions = np.flatnonzero(is_classed & ~is_detection & (dimensions == 2))
        is_frame = self._frames(shapes[regions], is_detection[marks])
        regions = regions[~is_frame]
        regions = regions[np.argsort(-shapely.area(shapes[regions]), kind="stable")]
        self._regions, self._region_classes = shapes[regions], drawn.classes[regions]
        self._excluded = shapely.union_all(shapes[(drawn.kinds == "excluded") & (dimensions == 2)])
        self.places = np.concatenate([shapely.points(self._xy), self._regions])

        has_no_class = (drawn.classes == "") & ~np.isin(drawn.kinds, ("excluded", "region"))
        self._left_out = Counter(
            {
                "objects with no class": has_no_class.sum(),
                "lines": (is_classed & (dimensions == 1)).sum(),
                "regions drawn around other labels": is_frame.sum(),
            }
        )
        self._left_out.update(map(_unchanged, drawn.classes[is_unchanged]))

    def examples(self, nuclei: NucleusFinder, their_classes: np.ndarray) -> Examples:
        """The labelled ones among `nuclei`, from the top of the slide down.

        `their_classes` are (N,) names, which tell what was changed where a detection has no probabilities.
        """
        left_out = self._left_out.copy()
        rows, classes = nuclei.at(self._xy), self._classes
        left_out[f"points with no nucleus within {MISS_UM:g} µm"] += int((rows < 0).sum())
        is_unchanged = self._may_be_unchanged & (rows >= 0)
        is_unchanged[is_unchanged] = _folded(their_classes[rows[is_unchanged]]) == _folded(
            classes[is_unchanged]
        )
        left_out.update(map(_unchanged, classes[is_unchanged]))
        rows, classes = rows[(rows >= 0) & ~is_unchanged], classes[(rows >= 0) & ~is_unchanged]

        given = np.full(len(nuclei.centroids), "", object)
        left_out["regions with no nucleus"] += self._give_regions(nuclei, given)
        given[rows] = classes
        disputed = np.unique(rows[_folded(given[rows]) != _folded(classes)])
        given[disputed] = ""
        left_out["nuclei given two classes"] += len(disputed)
        left_out["repeated points on one nucleus"] += (~np.isin(rows, disputed)).sum() - len(
            np.setdiff1d(rows, disputed)
        )
        chosen = np.flatnonzero(given != "")
        chosen = chosen[np.argsort(nuclei.centroids[chosen, 1], kind="stable")]
        return Examples(chosen, given[chosen], Counter({why: int(n) for why, n in left_out.items() if n}))

    def _frames(self, regions: np.ndarray, is_detection: np.ndarray) -> np.ndarray:
        """Which regions only say where a user worked: they hold corrections, or points of several classes."""
        outer, inner = shapely.STRtree(shapely.points(self._xy)).query(regions, "contains")
        held = np.unique([outer, np.unique(_folded(self._classes), return_inverse=True)[1][inner]], axis=1)[0]
        several = np.bincount(held, minlength=len(regions)) > 1
        return several | np.isin(np.arange(len(regions)), outer[is_detection[inner]])

    def _give_regions(self, nuclei: NucleusFinder, given: np.ndarray) -> int:
        """Write each region's class into `given`, and say how many regions hold no nucleus."""
        if not len(self._regions):
            return 0
        region, row = shapely.STRtree(shapely.points(nuclei.centroids)).query(self._regions, "contains")
        # An outline drawn around part of one nucleus may miss its centre.
        empty = np.setdiff1d(np.arange(len(self._regions)), region)
        under = nuclei.at(shapely.get_coordinates(shapely.point_on_surface(self._regions[empty])))
        region, row = np.append(region, empty[under >= 0]), np.append(row, under[under >= 0])
        smallest = np.full(len(given), -1)
        np.maximum.at(smallest, row, region)
        inside = (smallest >= 0) & ~shapely.contains_xy(self._excluded, *nuclei.centroids.T)
        given[inside] = self._region_classes[smallest[inside]]
        return int((under < 0).sum())


def _folded(names: np.ndarray) -> np.ndarray:
    return np.array([name.casefold() for name in names], object)


def _unchanged(class_name: str) -> str:
    return f"detections left as {class_name}"
