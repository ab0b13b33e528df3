"""The mitoses of one image or slide, among all the candidates that the detector weighed."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gsnhv_jax.errors import InputError
from gsnhv_jax.results.analysed import AnalysedSlide
from gsnhv_jax.results.detections import Detections

MITOSIS_CLASS = "Mitosis"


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
        rows = candidates.filter(pc.greater_equal(candidates["probability"], threshold))
        super().__init__(
            rows.append_column("class", pa.repeat(MITOSIS_CLASS, len(rows))), [MITOSIS_CLASS], slide
        )
        self.threshold, self._candidates, self._complete = threshold, candidates, complete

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
        """`id`, `x`, `y` and `probability` of all that the first stage proposed, the most certain first."""
        if not self._complete:
            raise InputError(
                f"{self.slide.name}: the candidates under {self.threshold:g} were not stored; "
                "run it again with `overwrite=`"
            )
        return self._candidates

    def above(self, threshold: float) -> "Mitoses":
        """The same result at another threshold."""
        candidates = self.candidates if threshold < self.threshold else self._candidates
        return Mitoses(candidates, threshold, self.slide, complete=self._complete)

    def summary(self) -> dict[str, Any]:
        """Counts and densities, of the whole and of each of `slide.regions`, and the hot spot."""
        from gsnhv_jax.results.hotspot import find_hotspot

        summary = super().summary()
        settings = summary.get("settings", {}) | {"threshold": self.threshold}
        try:
            hotspot = find_hotspot(self.slide, self.points)
        except InputError as error:  # The counts need no tissue mask.
            hotspot = {"hotspot_count": None, "hotspot": None, "hotspot_note": f"No hot spot: {error}."}
        return summary | {"settings": settings} | hotspot
