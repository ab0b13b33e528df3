"""Scores a mitosis detector on labelled frames."""

from collections.abc import Sequence

from gsnhv_jax.data.mitosis_sets import MitosisFrame
from gsnhv_jax.mitosis.detector import MitosisDetector, ScoredPoints, TiledDetection
from gsnhv_jax.mitosis.metrics import MATCH_RADIUS_UM, ScoredFrame, score_frames
from gsnhv_jax.mitosis.training.frames import open_frame
from gsnhv_jax.progress import Progress
from gsnhv_jax.threads import ordered_map
from gsnhv_jax.tiling.tissue import AnalysedArea


def score_detector(
    detector: MitosisDetector,
    frames: Sequence[MitosisFrame],
    *,
    match_um: float = MATCH_RADIUS_UM,
    progress: Progress | None = None,
) -> dict:
    """Run `detector` on labelled frames just as `gsnhv mitoses` does, and score it at its own threshold."""

    def search(frame: MitosisFrame) -> ScoredFrame:
        with open_frame(frame) as slide:
            found = ScoredPoints.join(list(TiledDetection(detector, slide, AnalysedArea(slide)).candidates()))
        true = (frame.mitoses + slide.offset) * slide.mpp
        return ScoredFrame(frame.case, true, found.points * slide.mpp, found.probabilities)

    scored = []
    for frame in ordered_map(search, frames, threads=2):
        scored.append(frame)
        if progress:
            progress("scoring", len(scored), len(frames))
    return score_frames(scored, [detector.description.threshold] * len(scored), match_um)
