"""Cross-validation of a mitosis detector by case, and the comparisons that the paper makes."""

from dataclasses import dataclass, replace

import numpy as np

from gsnhv_jax.mitosis.calibration import fit_weights, probabilities
from gsnhv_jax.mitosis.config import MitosisConfig
from gsnhv_jax.mitosis.metrics import ScoredFrame, best_threshold, score_frames
from gsnhv_jax.mitosis.preprocess import PreprocessConfig
from gsnhv_jax.mitosis.training.stages import Cases, Stages


@dataclass(frozen=True)
class CrossValidation:
    """The pooled scores of the folds, and the final `weights` and `threshold`, fitted to all of them."""

    scores: dict
    weights: np.ndarray
    threshold: float


def cross_validate(stages: Stages, folds: int) -> CrossValidation:
    """Score each fold with a classifier, a calibration and a threshold that were all fitted to the others."""
    config, spots, groups = stages.config, stages.candidates, stages.split(folds)
    evidence = np.column_stack([np.zeros(len(spots.score)), spots.score * config.classifier.use_roi_score])
    for held in groups:
        rows, odds = stages.held_out_odds(held)
        evidence[rows, 0] = odds
    of_frame = np.split(np.arange(len(evidence)), np.searchsorted(spots.frame, range(1, len(stages.frames))))

    def scored(cases: Cases, weights: np.ndarray) -> list[ScoredFrame]:
        return [
            ScoredFrame(
                frame.case,
                frame.mitoses * frame.mpp,
                spots.xy[rows] * frame.mpp,
                probabilities(evidence[rows], weights),
            )
            for frame, rows in zip(stages.frames, of_frame, strict=True)
            if frame.case in cases
        ]

    def calibrate(cases: Cases) -> tuple[np.ndarray, float]:
        rows = stages.rows(spots, cases)
        weights = fit_weights(evidence[rows], spots.label[rows])
        return weights, best_threshold(scored(cases, weights), config.match_um)

    frames: list[ScoredFrame] = []
    thresholds: list[float] = []
    for held in groups:
        weights, threshold = calibrate(stages.cases - held)
        frames += scored(held, weights)
        thresholds += [threshold] * (len(frames) - len(thresholds))
    scores = {**score_frames(frames, thresholds, config.match_um), "folds": [sorted(held) for held in groups]}
    return CrossValidation(scores, *calibrate(stages.cases))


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
