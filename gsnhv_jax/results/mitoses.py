"""The mitoses of one image or slide, among all the candidates that the detector weighed."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
import pyarrow as pa

from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.names import HOTSPOT_MM2
from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.results.analysed import AnalysedSlide
from gsnhv_jax.results.detections import Detections

if TYPE_CHECKING:
    import shapely

    from gsnhv_jax.results.hotspot import Hotspot
    from gsnhv_jax.results.places import Place

MITOSIS_CLASS = "Mitosis"
RING_UM, RING_COLOUR, HOTSPOT_COLOUR = 13, (255, 215, 0), (0, 110, 255)  # Neither is the tissue's green.
VERDICT_REACH_UM = 8.0  # As far as a detection may lie from a mitosis and still count in the benchmarks.


def check_counting(threshold: float | None, hotspot_mm2: float | None) -> None:
    """Refuse a threshold that is no probability, and a hot spot that has no area."""
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError(f"`threshold={threshold:g}` is no probability; give a number from 0 to 1")
    if hotspot_mm2 is not None and not 0 < hotspot_mm2 < math.inf:
        raise InputError(f"`hotspot_mm2={hotspot_mm2:g}` is no area; give mm² above 0, such as 2")


def candidate_table(points: np.ndarray, probabilities: np.ndarray, width: int) -> pa.Table:
    """`id`, `x`, `y` and `probability` of (N, 2) points on a slide `width` wide, the most certain first.

    An id is the number of the candidate's pixel, in reading order. So it stays the same whatever the
    threshold, the regions or the tiles.
    """
    order = np.argsort(-probabilities, kind="stable")
    x, y = points[order].T.astype(np.float64)
    ids = y.astype(np.int64) * width + x.astype(np.int64)
    return pa.table({"id": ids, "x": x, "y": y, "probability": probabilities[order].astype(np.float64)})


class Mitoses(Detections):
    """What `MitosisDetector` found, or `load_mitoses` read: the most certain first.

    Args:
        candidates: As `candidate_table` gives them.
        threshold: The probability from which a candidate is a mitosis.
        slide: The record of the input.
        complete: False where the candidates under the threshold were not stored.
        hotspot_mm2: The area of the hot spot in its summary and counts.

    Example:
        >>> from gsnhv_jax import MitosisDetector, sample_image
        >>> found = MitosisDetector.load()(sample_image(), mpp=0.5)
        >>> found.points.shape == (len(found), 2), len(found.above(0)) == len(found.candidates)
        (True, True)
    """

    def __init__(
        self,
        candidates: pa.Table,
        threshold: float,
        slide: AnalysedSlide,
        *,
        complete: bool = True,
        hotspot_mm2: float = HOTSPOT_MM2,
    ) -> None:
        check_counting(threshold, hotspot_mm2)
        self.hotspot_mm2 = float(hotspot_mm2)
        if "verdict" not in candidates.column_names:
            candidates = candidates.append_column("verdict", pa.repeat("", len(candidates)))
        verdicts, is_probable = (
            candidates["verdict"].to_numpy(),
            candidates["probability"].to_numpy() >= threshold,
        )
        rows = candidates.filter(pa.array(np.where(verdicts == "", is_probable, verdicts != "rejected")))
        super().__init__(
            rows.append_column("class", pa.repeat(MITOSIS_CLASS, len(rows))), [MITOSIS_CLASS], slide
        )
        self.threshold, self._candidates, self.complete = threshold, candidates, complete

    def __repr__(self) -> str:
        return f"<{len(self)} mitoses of probability {self.threshold:g} or more>"

    @property
    def points(self) -> np.ndarray:
        """(N, 2) x, y in the input's pixels."""
        return self.centroids

    @property
    def probabilities(self) -> np.ndarray:
        """(N,) that each is a mitosis."""
        return self.column("probability")

    @property
    def candidates(self) -> pa.Table:
        """`id`, `x`, `y`, `probability` and `verdict` of all that were proposed, the most certain first.

        A verdict is "accepted", "rejected", "added" (with a probability of 1), or empty.
        """
        if not self.complete:
            raise InputError(
                f"{self.slide.name}: the candidates under {self.threshold:g} were not stored; "
                "run it again with `overwrite=`"
            )
        return self._candidates

    @property
    def stored_candidates(self) -> pa.Table:
        """`candidates` as far as they were stored."""
        return self._candidates

    @cached_property
    def digest(self) -> str:
        """Changes with anything that its figures or files would show."""
        said = [self.threshold, self.hotspot_mm2, self._candidates["verdict"].to_pylist()]
        return hashlib.sha256(repr(said).encode() + self.points.tobytes()).hexdigest()[:16]

    def above(self, threshold: float | None = None, *, hotspot_mm2: float | None = None) -> Mitoses:
        """The same result at another threshold, or with a hot spot of another area. Verdicts still hold."""
        check_counting(threshold, hotspot_mm2)
        threshold = self.threshold if threshold is None else float(threshold)
        candidates = self.candidates if threshold < self.threshold else self._candidates
        mm2 = hotspot_mm2 or self.hotspot_mm2
        return Mitoses(candidates, threshold, self.slide, complete=self.complete, hotspot_mm2=mm2)

    def hotspot(self, mm2: float | None = None) -> Hotspot | None:
        """The circle of this area that holds the most. None without mitoses, or with less tissue."""
        return self._whole_hotspot if mm2 is None else self.above(hotspot_mm2=mm2).hotspot()

    def to_arrow(self, columns: Sequence[str] | None = None) -> pa.Table:
        """A row for each mitosis, with all its columns, of which the last is `in_hotspot`, or those named."""
        if columns is not None and "in_hotspot" not in columns:
            return super().to_arrow(columns)
        inside = np.isin(np.arange(len(self)), spot.members if (spot := self.hotspot()) else [])
        rows = super().to_arrow().append_column("in_hotspot", pa.array(inside))
        return rows if columns is None else rows.select(columns)

    def overlay(self, box: Box | tuple[int, int, int, int] | None = None) -> np.ndarray:
        """(H, W, 3) uint8: the image, or `box` of it, with a ring round each mitosis and the hot spot."""
        shown = self._shown(box)
        axes = np.rint(np.divide(RING_UM, self.slide.mpp_xy)).astype(int).tolist()
        centres = self.points[self.within(shown.grown(max(axes) + 4))].astype(int) - shown[:2]
        lines = [(cv2.ellipse2Poly(centre, axes, 0, 0, 360, 6), RING_COLOUR) for centre in centres.tolist()]
        if spot := self.hotspot():
            lines.append((np.rint(spot.outline.exterior.coords) - shown[:2], HOTSPOT_COLOUR))
        margin = 2 * max(axes) + 8  # OpenCV draws a line that the edge cuts a little differently.
        rgb = np.pad(self.slide.read(shown), [(margin,), (margin,), (0,)]).copy(order="C")
        for points, colour in lines:
            for ink, width in (((0, 0, 0), 4), (colour, 2)):
                cv2.polylines(rgb, [np.asarray(points, np.int32) + margin], True, ink, width)
        return rgb[margin:-margin, margin:-margin].copy()

    def subjects(self, points: np.ndarray) -> np.ndarray:
        """The candidate that a verdict at each of (M, 2) points is about: the nearest within 8 µm.

        Points near no candidate get numbers past the last one, the same for those that lie together.
        """
        from scipy.spatial import KDTree

        places = np.column_stack([self._candidates[axis].to_numpy() for axis in "xy"]) * self.slide.mpp_xy
        wanted = points * self.slide.mpp_xy
        distances, subjects = KDTree(places).query(wanted, distance_upper_bound=VERDICT_REACH_UM)
        free = np.flatnonzero(np.isinf(distances))
        firsts: dict[int, int] = {}
        for index, near in enumerate(KDTree(wanted[free]).query_ball_point(wanted[free], VERDICT_REACH_UM)):
            firsts[index] = min((other for other in near if firsts.get(other) == other), default=index)
        subjects[free] = len(places) + free[list(firsts.values())]
        return subjects

    def judged(self, points: np.ndarray, is_mitosis: np.ndarray) -> Mitoses:
        """The result after verdicts at (M, 2) points. Of several on one candidate, the last holds."""
        from gsnhv_jax.results.places import members_of

        count = len(self._candidates)
        verdicts, added = self._candidates["verdict"].to_pylist(), []
        for subject, index in {subject: index for index, subject in enumerate(self.subjects(points))}.items():
            if subject < count:
                verdicts[subject] = "accepted" if is_mitosis[index] else "rejected"
            elif is_mitosis[index]:
                added.append(index)
        xy = points[added]
        if len(xy) and self.complete and self.slide.drawn is not None:  # It may have been run again on less.
            xy = xy[members_of(self.slide.drawn, xy)]
        parts = [
            candidate_table(xy, np.ones(len(xy)), self.slide.size[0]).append_column(
                "verdict", pa.repeat("added", len(xy))
            ),
            self._candidates.drop_columns("verdict").append_column(
                "verdict", pa.array(verdicts, pa.string())
            ),
        ]
        judged = pa.concat_tables(parts)
        return Mitoses(
            judged, self.threshold, self.slide, complete=self.complete, hotspot_mm2=self.hotspot_mm2
        )

    def summary_in(self, places: Sequence[Place]) -> dict[str, Any]:
        summary, verdicts = super().summary_in(places), self._candidates["verdict"].to_pylist()
        return summary | {
            "settings": summary.get("settings", {}) | {"threshold": self.threshold},
            "verdicts": {word: verdicts.count(word) for word in ("accepted", "rejected", "added")},
            "mitoses_digest": self.digest,
        }

    def _figures(
        self, members: np.ndarray, area_mm2: float, tissue_mm2: float | None, shape: shapely.Geometry | None
    ) -> dict[str, Any]:
        from gsnhv_jax.results.hotspot import hotspot_figures

        spot = self.hotspot() if shape is None else self._hotspot_of(self.points[members], tissue_mm2, shape)
        figures = super()._figures(members, area_mm2, tissue_mm2, shape)
        return figures | hotspot_figures(spot, self.hotspot_mm2, tissue_mm2)

    @cached_property
    def _whole_hotspot(self) -> Hotspot | None:
        return self._hotspot_of(self.points, self.slide.tissue_mm2(), None)

    def _hotspot_of(
        self, points: np.ndarray, tissue_mm2: float | None, shape: shapely.Geometry | None
    ) -> Hotspot | None:
        from gsnhv_jax.results.hotspot import find_hotspot

        has_one = len(points) and (tissue_mm2 or 0) >= self.hotspot_mm2
        return find_hotspot(self.slide, points, self.hotspot_mm2, shape) if has_one else None
