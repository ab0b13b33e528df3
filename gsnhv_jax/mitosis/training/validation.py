"""Calibration and a threshold from cases that the networks never saw, and the paper's comparisons."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gsnhv_jax.data.mitosis_mixture import Cases
from gsnhv_jax.mitosis.calibration import fit_weights, probabilities
from gsnhv_jax.mitosis.config import MitosisConfig
from gsnhv_jax.mitosis.metrics import ScoredFrame, best_threshold, score_frames
from gsnhv_jax.mitosis.preprocess import PreprocessConfig
from gsnhv_jax.mitosis.training.classifier import Classifier
from gsnhv_jax.mitosis.training.frames import PreparedFrame

_USUAL_PER_MM2 = 10  # Mitoses in the fields that are graded, where no whole frames tell.


class Calibration(NamedTuple):
    """The `weights` of the stages' scores in the final log-odds, and the least probability of a mitosis."""

    weights: np.ndarray
    threshold: float


class HeldOutEvidence:
    """The stages' scores for the candidates of each of `groups`, from networks that never saw that group."""

    def __init__(self, classifier: Classifier, groups: Sequence[Cases]) -> None:
        proposals, self._groups = classifier.proposals, groups
        self._config, self._frames, self._spots = proposals.config, proposals.frames, proposals.candidates
        roi_scores = self._spots.score * self._config.classifier.use_roi_score
        self._evidence = np.column_stack([np.zeros(len(roi_scores)), roi_scores])
        for held in groups:
            rows, odds = classifier.held_out_odds(held)
            self._evidence[rows, 0] = odds

    def calibrate(self, without: Cases = frozenset()) -> Calibration:
        """Fit to the cases of all groups, but for `without`."""
        cases = frozenset().union(*self._groups) - without
        rows = self._spots.rows(self._frames, cases)
        worth = mitosis_worth([frame for frame in self._frames if frame.listed.case in cases])
        weights = fit_weights(self._evidence[rows], self._spots.label[rows], worth)
        scored, config = self.scored(cases, weights), self._config
        return Calibration(weights, best_threshold(scored, config.match_um, worth, config.recall_weight))

    def cross_validate(self) -> dict:
        """The pooled scores of the groups, each with a calibration and a threshold fitted to the others."""
        frames: list[ScoredFrame] = []
        thresholds: list[float] = []
        for held in self._groups:
            weights, threshold = self.calibrate(without=held)
            frames += self.scored(held, weights)
            thresholds += [threshold] * (len(frames) - len(thresholds))
        folds = [sorted(held) for held in self._groups]
        return {**score_frames(frames, thresholds, self._config.match_um), "folds": folds}

    def scored(self, cases: Cases, weights: np.ndarray) -> list[ScoredFrame]:
        """The frames of `cases`, with their candidates' probabilities under `weights`."""
        spots = self._spots
        of_frame = np.split(
            np.arange(len(spots.frame)), np.searchsorted(spots.frame, range(1, len(self._frames)))
        )
        return [
            ScoredFrame(
                frame.listed.case,
                frame.mitoses * frame.mpp,
                spots.xy[rows] * frame.mpp,
                probabilities(self._evidence[rows], weights),
                frame.listed.kind,
                frame.listed.domain,
            )
            for frame, rows in zip(self._frames, of_frame, strict=True)
            if frame.listed.case in cases
        ]


def mitosis_worth(frames: Sequence[PreparedFrame]) -> float:
    """What each mitosis must count for them to be as common in all of `frames` as in the whole ones.

    Crops hold a thousand to the mm². Counted in full, they would set a threshold that floods a slide.
    """

    def density(some: Sequence[PreparedFrame]) -> float:
        return (
            sum(len(frame.mitoses) for frame in some) / sum(frame.area_mm2 for frame in some) if some else 0
        )

    wanted = density([frame for frame in frames if frame.whole]) or _USUAL_PER_MM2
    return wanted / (density(frames) or wanted)


def comparisons(config: MitosisConfig) -> dict[str, MitosisConfig]:
    """The detector itself, then each of the paper's variants that differs from it."""
    variants = {
        "without preprocessing": replace(config, preprocess=PreprocessConfig()),
        "without ROI network": replace(config, roi=replace(config.roi, enabled=False)),
        "without deep features": replace(config, deep=replace(config.deep, enabled=False)),
        "without selection": replace(config, selection=replace(config.selection, enabled=False)),
    }
    for kind in ("cnn", "mlp", "rnn", "gru", "bilstm"):
        variants[f"{kind} classifier"] = replace(config, classifier=replace(config.classifier, kind=kind))
    return {"as configured": config} | {
        name: variant for name, variant in variants.items() if variant != config
    }
