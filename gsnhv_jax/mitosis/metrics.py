"""Detection scores, and the paper's patch measures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial import KDTree

from gsnhv_jax.data.mitosis_sets import FrameKind

MATCH_RADIUS_UM = 8.0


@dataclass(frozen=True)
class ScoredFrame:
    """A frame's true mitoses and every candidate in it, before any threshold. Positions are x, y in µm."""

    case: str
    mitoses: np.ndarray  # (M, 2)
    candidates: np.ndarray  # (N, 2)
    probabilities: np.ndarray  # (N,)
    kind: FrameKind = "frame"
    domain: str = ""


def near(points: np.ndarray, others: np.ndarray, radius: float) -> np.ndarray:
    """(N,) bool: which of `points` have one of `others` within `radius`."""
    return KDTree(others).query(points)[0] <= radius


def count_matches(true: np.ndarray, detected: np.ndarray, radius: float = MATCH_RADIUS_UM) -> np.ndarray:
    """True and false positives, and false negatives, of the largest one-to-one pairing."""
    pairs = KDTree(true).sparse_distance_matrix(KDTree(detected), radius, output_type="ndarray")
    links = csr_array((np.ones(len(pairs)), (pairs["i"], pairs["j"])), shape=(len(true), len(detected)))
    hits = int((maximum_bipartite_matching(links) >= 0).sum())
    return np.array([hits, len(detected) - hits, len(true) - hits])


def best_threshold(
    frames: Sequence[ScoredFrame], radius: float = MATCH_RADIUS_UM, worth: float = 1.0, beta: float = 1.0
) -> float:
    """The probability threshold, in hundredths, of highest pooled Fβ, if each mitosis counts `worth` times.

    The curve is averaged over ±0.05 first, since with a few hundred mitoses its raw maximum is mostly luck.
    """
    thresholds = np.arange(1, 100) / 100
    counts = np.zeros((len(thresholds), 3))
    for frame in frames:
        order = np.argsort(-frame.probabilities)
        kept = (frame.probabilities >= thresholds[:, None]).sum(axis=1)
        for count in np.unique(kept):
            counts[kept == count] += count_matches(frame.mitoses, frame.candidates[order[:count]], radius)
    # Fβ is the F1 of counts weighted so.
    weighted = counts * [worth * (1 + beta**2) / 2, 1, worth * beta**2]
    smoothed = np.convolve(np.pad(_f1(weighted), 5, mode="edge"), np.ones(11), mode="valid")
    best = thresholds[np.isclose(smoothed, smoothed.max())]
    return float(best[len(best) // 2])


def detection_scores(counts: np.ndarray, *, resamples: int = 2000) -> dict:
    """Pool (frames, 3) rows of `count_matches`, with a 95% interval of F1 from resampling the frames."""
    hits, false, missed = counts.sum(axis=0).tolist()
    draws = np.random.default_rng(0).multinomial(
        len(counts), np.full(len(counts), 1 / len(counts)), resamples
    )
    return {
        "f1": _ratio(2 * hits, 2 * hits + false + missed),
        "f1_interval": np.percentile(_f1(draws @ counts), [2.5, 97.5]).tolist(),
        "precision": _ratio(hits, hits + false),
        "recall": _ratio(hits, hits + missed),
        "true_positives": hits,
        "false_positives": false,
        "false_negatives": missed,
    }


def patch_measures(labels: np.ndarray, predicted: np.ndarray) -> dict[str, float | None]:
    """The paper's measures of a two-class patch classifier, from two (N,) bool arrays. Undefined is None."""
    tp, fp = int((labels & predicted).sum()), int((~labels & predicted).sum())
    fn, tn = int((labels & ~predicted).sum()), int((~labels & ~predicted).sum())
    return {
        "accuracy": _ratio(tp + tn, len(labels)),
        # The accuracy on patches of which half are mitoses, as the paper's are.
        "balanced_accuracy": _ratio(tp * (tn + fp) + tn * (tp + fn), 2 * (tp + fn) * (tn + fp)),
        "sensitivity": _ratio(tp, tp + fn),
        "specificity": _ratio(tn, tn + fp),
        "f_measure": _ratio(2 * tp, 2 * tp + fp + fn),
        "false_positive_rate": _ratio(fp, fp + tn),
        "false_negative_rate": _ratio(fn, fn + tp),
        "fowlkes_mallows": _ratio(tp, ((tp + fp) * (tp + fn)) ** 0.5),
        "markedness": _ratio(tp * tn - fp * fn, (tp + fp) * (tn + fn)),
    }


def score_frames(
    frames: Sequence[ScoredFrame], thresholds: Sequence[float], radius: float = MATCH_RADIUS_UM
) -> dict:
    """Scores at each frame's threshold: pooled, and under "cases" and "domains".

    Whole frames give detection scores and the candidates' patch measures. Crops give a recall, under "crops".
    """
    scores: dict = {}
    for kind in ("frame", "crop"):
        pairs = [(f, f.probabilities >= t) for f, t in zip(frames, thresholds, strict=True) if f.kind == kind]
        if pairs:
            of_kind = _score_kind(pairs, radius, detection_scores if kind == "frame" else _crop_scores)
            scores |= of_kind if kind == "frame" else {"crops": of_kind}
    return scores


def _score_kind(
    pairs: Sequence[tuple[ScoredFrame, np.ndarray]], radius: float, pooled: Callable[[np.ndarray], dict]
) -> dict:
    frames, kept = zip(*pairs, strict=True)
    counts = np.array([count_matches(frame.mitoses, frame.candidates[its], radius) for frame, its in pairs])
    reachable = sum(count_matches(frame.mitoses, frame.candidates, radius)[0] for frame in frames)
    labels = np.concatenate([near(frame.candidates, frame.mitoses, radius) for frame in frames])

    def by(names: list[str]) -> dict[str, dict]:
        return {name: pooled(counts[np.equal(names, name)]) for name in sorted(set(names) - {""})}

    return {
        **pooled(counts),
        "frames": len(frames),
        "candidates": len(labels),
        "candidate_recall": _ratio(int(reachable), sum(len(frame.mitoses) for frame in frames)),
        "patches": patch_measures(labels, np.concatenate(kept)),
        "cases": by([frame.case for frame in frames]),
        "domains": by([frame.domain for frame in frames]),
    }


def _crop_scores(counts: np.ndarray) -> dict:
    """No precision or F1: a crop holds so little besides its mitosis that they would flatter."""
    hits, false, missed = counts.sum(axis=0).tolist()
    counted = {"true_positives": hits, "false_positives": false, "false_negatives": missed}
    return {"recall": _ratio(hits, hits + missed), **counted}


def _f1(counts: np.ndarray) -> np.ndarray:
    return 2 * counts[:, 0] / np.maximum(counts @ [2, 1, 1], 1)


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None
