"""The mitoses of one image or slide, among all the candidates that the detector weighed."""

from typing import Any

import numpy as np
import pyarrow as pa

from gsnhv_jax.errors import InputError
from gsnhv_jax.results.analysed import AnalysedSlide, points_within
from gsnhv_jax.results.detections import Detections

MITOSIS_CLASS = "Mitosis"
VERDICT_REACH_UM = 8.0  # As far as a detection may lie from a mitosis and still count in the benchmarks.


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

    Example:
        >>> from gsnhv_jax import MitosisDetector, sample_image
        >>> found = MitosisDetector.load()(sample_image(), mpp=0.5)
        >>> found.points.shape == (len(found), 2), len(found.above(0)) == len(found.candidates)
        (True, True)
    """

    def __init__(
        self, candidates: pa.Table, threshold: float, slide: AnalysedSlide, *, complete: bool = True
    ) -> None:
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

    def above(self, threshold: float) -> "Mitoses":
        """The same result at another threshold."""
        candidates = self.candidates if threshold < self.threshold else self._candidates
        return Mitoses(candidates, threshold, self.slide, complete=self.complete)

    def subjects(self, points: np.ndarray) -> np.ndarray:
        """The candidate that a verdict at each of (M, 2) points is about: the nearest within 8 µm.

        Points near no candidate get numbers past the last one, the same for those that lie together.
        """
        from scipy.spatial import KDTree

        scale = self.slide.mpp
        places, wanted = self._places * scale, points * scale
        distances, subjects = KDTree(places).query(wanted, distance_upper_bound=VERDICT_REACH_UM)
        free = np.flatnonzero(np.isinf(distances))
        firsts: dict[int, int] = {}
        for index, near in enumerate(KDTree(wanted[free]).query_ball_point(wanted[free], VERDICT_REACH_UM)):
            firsts[index] = min((other for other in near if firsts.get(other) == other), default=index)
        subjects[free] = len(places) + free[list(firsts.values())]
        return subjects

    def judged(self, points: np.ndarray, is_mitosis: np.ndarray) -> "Mitoses":
        """The result after verdicts at (M, 2) points. Of several on one candidate, the last holds."""
        count = len(self._candidates)
        verdicts, added = self._candidates["verdict"].to_pylist(), []
        for subject, index in {subject: index for index, subject in enumerate(self.subjects(points))}.items():
            if subject < count:
                verdicts[subject] = "accepted" if is_mitosis[index] else "rejected"
            elif is_mitosis[index]:
                added.append(index)
        xy = points[added]
        if len(xy) and self.complete and self.slide.regions:  # It may have been run again on less.
            inside = [points_within(shape, *xy.T) for *_, shape in self.slide.regions]
            xy = xy[np.unique(np.concatenate(inside))]
        parts = [
            candidate_table(xy, np.ones(len(xy)), self.slide.size[0]).append_column(
                "verdict", pa.repeat("added", len(xy))
            ),
            self._candidates.drop_columns("verdict").append_column(
                "verdict", pa.array(verdicts, pa.string())
            ),
        ]
        return Mitoses(pa.concat_tables(parts), self.threshold, self.slide, complete=self.complete)

    @property
    def _places(self) -> np.ndarray:
        return np.column_stack([self._candidates[axis].to_numpy() for axis in "xy"])

    def summary(self) -> dict[str, Any]:
        """Counts and densities, of the whole and of each of `slide.regions`, and the hot spot."""
        from gsnhv_jax.results.hotspot import find_hotspot

        summary = super().summary()
        settings = summary.get("settings", {}) | {"threshold": self.threshold}
        try:
            hotspot = find_hotspot(self.slide, self.points)
        except InputError as error:  # The counts need no tissue mask.
            hotspot = {"hotspot_count": None, "hotspot": None, "hotspot_note": f"No hot spot: {error}."}
        verdicts = self._candidates["verdict"].to_pylist()
        tally = {word: verdicts.count(word) for word in ("accepted", "rejected", "added")}
        return summary | {"settings": settings, "verdicts": tally} | hotspot
