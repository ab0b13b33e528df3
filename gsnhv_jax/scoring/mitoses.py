"""Scores a mitosis detector on labelled frames and crops."""

import zlib
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Literal

import cv2
import numpy as np

from gsnhv_jax.atomic import write_json
from gsnhv_jax.data.demo import SAMPLE_MPP, sample_image
from gsnhv_jax.data.mitosis_crops import without_padding
from gsnhv_jax.data.mitosis_mixture import case_marks, listed_cases
from gsnhv_jax.data.mitosis_sets import MitosisFrame, load_mitosis_set
from gsnhv_jax.errors import InputError
from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.mitosis.detector import MitosisDetector, ScoredPoints, TiledDetection
from gsnhv_jax.mitosis.metrics import MATCH_RADIUS_UM, ScoredFrame, score_frames
from gsnhv_jax.mitosis.training.frames import open_frame
from gsnhv_jax.progress import Progress
from gsnhv_jax.scoring.output import check_replaceable, replacing
from gsnhv_jax.scoring.scores import METRICS_FILE
from gsnhv_jax.slides.base import ArraySlide, Slide
from gsnhv_jax.threads import ordered_map
from gsnhv_jax.tiling.tissue import AnalysedArea

_AROUND_CROP_UM = (16, 32)  # The least and the most other tissue on each side of a crop.


def evaluate_detector(
    model: str | Path,
    data: str | Path,
    out: Path,
    *,
    mpp: float | None = None,
    split: Literal["test", "train", "all"] | None = None,
    backbone: str | Path | None = None,
    progress: Progress | None = None,
) -> dict:
    """Score a saved detector on the folder `data`, and write the scores to `out` as `metrics.json`.

    By default that is on the test cases, or on all where there are none, less those that the detector learnt
    from or had its threshold set on. "notes" tells of such cases.
    """
    detector, labelled = MitosisDetector.load(model, backbone=backbone), load_mitosis_set(data, mpp=mpp)
    everything = labelled.train + labelled.test
    sides = {"test": labelled.test, "train": labelled.train, "all": everything}
    frames = sides[split] if split else labelled.test or everything
    record = detector.description.training
    seen = listed_cases(case_marks(frames), [*record.get("learnt", ()), *record.get("held_out", ())])
    notes = [f"Left out for want of labels: {len(labelled.unpaired):,} images"] if labelled.unpaired else []
    if seen:
        outcome = "so the scores read high" if split else "and they are left out"
        notes.append(f"The detector was trained or tuned on {len(seen)} of these cases, {outcome}")
        frames = frames if split else [frame for frame in frames if frame.case not in seen]
    if not frames:
        cause = f"no {split} cases" if split else "only cases that the detector was trained or tuned on"
        raise InputError(f"{data}: holds {cause}; give other cases, or use `split=all`")

    check_replaceable(out, [METRICS_FILE])
    about = {"name": detector.name, "fingerprint": detector.fingerprint}
    scores = {"model": about, "threshold": detector.description.threshold, "notes": notes}
    scores |= score_detector(detector, frames, progress=progress)
    with replacing(out, [METRICS_FILE]):
        write_json(out / METRICS_FILE, scores)
    return scores


def score_detector(
    detector: MitosisDetector,
    frames: Sequence[MitosisFrame],
    *,
    match_um: float = MATCH_RADIUS_UM,
    progress: Progress | None = None,
) -> dict:
    """Run `detector` on labelled frames just as `gsnhv mitoses` does, and score it at its own threshold."""
    scored = []
    for frame in ordered_map(lambda frame: search_frame(detector, frame), frames, threads=2):
        scored.append(frame)
        if progress:
            progress("scoring", len(scored), len(frames))
    return score_frames(scored, [detector.description.threshold] * len(scored), match_um)


def search_frame(detector: MitosisDetector, frame: MitosisFrame) -> ScoredFrame:
    """Every candidate in a frame. A crop is first set in other tissue, as its middle is too easy a target."""
    with open_frame(frame) as slide:
        searched, place, shift = slide, Box(0, 0, slide.width, slide.height), np.zeros(2)
        if frame.kind == "crop":
            searched, place, shift = set_in_tissue(
                slide, np.random.default_rng(zlib.crc32(frame.name.encode()))
            )
        area = AnalysedArea(searched, any_stain=True)
        found = ScoredPoints.join(list(TiledDetection(detector, searched, area).candidates()))
    inside = ((found.points >= place[:2]) & (found.points <= place[2:])).all(axis=1)
    true = (frame.mitoses + slide.offset) * slide.mpp_xy
    points = (found.points[inside] - shift) * slide.mpp_xy
    return ScoredFrame(frame.case, true, points, found.probabilities[inside], frame.kind, frame.domain)


def set_in_tissue(crop: Slide, rng: np.random.Generator) -> tuple[Slide, Box, np.ndarray]:
    """The crop at a random place in the bundled sample of tissue, its box there, and how far it has moved."""
    rgb = crop.read(0, 0, crop.width, crop.height)
    kept, tissue = without_padding(rgb), _sample_at(crop.mpp)
    left, top, right, bottom = np.rint(rng.uniform(*_AROUND_CROP_UM, 4) / crop.mpp).astype(int).tolist()
    place = Box(left, top, left + kept.width, top + kept.height)
    shift = np.column_stack([np.eye(2), -rng.integers(tissue.shape[1::-1])])
    size = (place.right + right, place.bottom + bottom)
    canvas = cv2.warpAffine(tissue, shift, size, flags=cv2.INTER_NEAREST, borderMode=cv2.BORDER_REFLECT)
    canvas[place.slices] = rgb[kept.slices]
    return ArraySlide(canvas, crop.mpp, crop.name), place, np.subtract(place[:2], kept[:2])


@lru_cache(maxsize=4)
def _sample_at(mpp: float) -> np.ndarray:
    zoom = SAMPLE_MPP / mpp
    return cv2.resize(sample_image(), None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC)
