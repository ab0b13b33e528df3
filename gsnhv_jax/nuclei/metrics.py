"""Dice, AJI, panoptic quality and the detection and class F-scores, by HoVer-Net's published protocol.

Dice, AJI, AJI+, DQ, SQ and PQ are computed per image and averaged. F_d and F_c are pooled over images.
An image in which neither side has a nucleus scores 1; one in which only one side has any scores 0.
`pq_pooled` counts every nucleus once, so empty images cannot lift it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from gsnhv_jax.classes import UNKNOWN_TYPE
from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.labels import compact_ids
from gsnhv_jax.geometry.matching import best_matching

__all__ = ["segmentation_scores"]

SEGMENTATION_METRICS = ("dice", "aji", "aji_plus", "dq", "sq", "pq")
PAIRING_RADIUS_UM = 3.0
NO_PARTNER = -2
# The published pairing needs every true-to-predicted distance. Past this many (5,000 nuclei a side) it
# would take minutes and gigabytes, so only centroids within the radius are candidates.
MAX_DENSE_DISTANCES = 25_000_000


@dataclass(frozen=True)
class ImageScore:
    """One image's result.

    Attributes:
        segmentation: a value for each of `SEGMENTATION_METRICS`. Empty where the truth is points.
        type_pairs: (K, 2) true and predicted type of each pair of nuclei and of each nucleus left unpaired,
            whose other side holds `NO_PARTNER`.
        typed: whether the truth of this image says anything about classes.
    """

    segmentation: dict[str, float]
    type_pairs: np.ndarray
    typed: bool


class _Overlaps(NamedTuple):
    """Areas of the nuclei, and one entry for each true and predicted nucleus that share pixels."""

    true_area: np.ndarray
    predicted_area: np.ndarray
    true: np.ndarray
    predicted: np.ndarray
    shared: np.ndarray
    iou: np.ndarray


def segmentation_scores(true: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """Dice, AJI, AJI+, DQ, SQ and PQ of two (H, W) label images, with 0 for background and any other ids.

    Example:
        >>> float(segmentation_scores(np.array([[1, 1, 1, 1]]), np.array([[7, 7, 7, 0]]))["pq"])
        0.75
    """
    _check_labels(true, predicted)
    return _segmentation_scores(_overlaps(compact_ids(true)[0], compact_ids(predicted)[0]))


def score_image(
    true_labels: np.ndarray,
    predicted_labels: np.ndarray,
    true_types: np.ndarray | None = None,
    predicted_types: np.ndarray | None = None,
    *,
    mpp: float,
    valid: np.ndarray | None = None,
) -> ImageScore:
    """Score one image.

    Args:
        true_labels, predicted_labels: (H, W), 0 for background and any other ids.
        true_types, predicted_types: a class index for each id in increasing order, -1 where unknown.
        mpp: µm per pixel.
        valid: (H, W) bool, the annotated pixels. Nuclei that lie mostly outside them are not scored,
            and the others are cut at their edge.
    """
    _check_labels(true_labels, predicted_labels)
    true, true_classes = scored_nuclei(true_labels, true_types, valid)
    predicted, predicted_classes = scored_nuclei(predicted_labels, predicted_types, valid)
    rows, columns = _pair_centroids(centroids_of(true), centroids_of(predicted), PAIRING_RADIUS_UM / mpp)
    type_pairs = type_pairs_of(true_classes, predicted_classes, rows, columns)
    unclassified = len(true_classes) > 0 and bool((true_classes == UNKNOWN_TYPE).all())
    typed = true_types is not None and predicted_types is not None and not unclassified
    return ImageScore(_segmentation_scores(_overlaps(true, predicted)), type_pairs, typed)


def type_pairs_of(
    true: np.ndarray, predicted: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """`ImageScore.type_pairs` from each side's types, and the indices on each side of the pairs."""
    partners = np.full(len(true), NO_PARTNER)
    partners[rows] = predicted[columns]
    extra = np.delete(predicted, columns)
    return np.stack([np.r_[true, np.full(len(extra), NO_PARTNER)], np.r_[partners, extra]], 1)


def summarise(scores: Sequence[ImageScore], class_names: Sequence[str] = ()) -> dict[str, Any]:
    """Overall scores of one or more images, as plain JSON values.

    Returns `SEGMENTATION_METRICS`, `f_d`, `precision`, `recall`, `true_nuclei`, `predicted_nuclei`, and:
        pq_pooled: the PQ of all the images taken as one.
        empty_images: how many have no true nucleus.
        f_c: class name -> F_c, or None for a class that neither side has. Empty without classes.
        confusion: counts, rows true and columns predicted. The last column holds true nuclei that were
            missed or given none of these classes, and the last row predictions with no true partner.
    """
    if not scores:
        raise InputError("There are no images to score.")
    summary: dict[str, Any] = {
        name: float(np.mean([score.segmentation[name] for score in scores])) for name in SEGMENTATION_METRICS
    }
    present = np.concatenate([score.type_pairs for score in scores]) != NO_PARTNER
    paired, (true, predicted) = int(present.all(axis=1).sum()), present.sum(axis=0).tolist()
    # An image's PQ is its matches' summed IoU over half its nuclei, so weighting by nuclei pools it.
    nuclei = np.array([(score.type_pairs != NO_PARTNER).sum(axis=0) for score in scores])
    weighted_pq = nuclei.sum(axis=1) @ [score.segmentation["pq"] for score in scores]
    summary |= {
        "pq_pooled": float(weighted_pq / (true + predicted)) if true + predicted else 1.0,
        "empty_images": int((nuclei[:, 0] == 0).sum()),
        "f_d": 2 * paired / (true + predicted) if true + predicted else 1.0,
        "precision": paired / predicted if predicted else float(not true),
        "recall": paired / true if true else float(not predicted),
        "true_nuclei": true,
        "predicted_nuclei": predicted,
        "f_c": {},
        "confusion": [],
    }
    typed = [score.type_pairs for score in scores if score.typed]
    if class_names and typed:
        pairs = np.concatenate(typed)
        pairs = pairs[pairs[:, 0] != UNKNOWN_TYPE]
        summary["f_c"] = {name: _class_f_score(pairs, index) for index, name in enumerate(class_names)}
        confusion = np.zeros((len(class_names) + 1,) * 2, int)
        np.add.at(confusion, tuple(np.where(pairs < 0, len(class_names), pairs).T), 1)
        summary["confusion"] = confusion.tolist()
    return summary


def _class_f_score(type_pairs: np.ndarray, index: int) -> float | None:
    """Eq. 15: a wrong class costs twice what a missed or extra nucleus does."""
    sides = (type_pairs == index).sum(axis=1)
    paired = (type_pairs != NO_PARTNER).all(axis=1)
    agreed = np.sum(sides == 2)
    total = 2 * agreed + 2 * np.sum((sides == 1) & paired) + np.sum((sides == 1) & ~paired)
    return float(2 * agreed / total) if total else None


def _check_labels(true: np.ndarray, predicted: np.ndarray) -> None:
    if true.ndim != 2 or true.shape != predicted.shape:
        raise InputError(f"Labels must be (H, W) and of one size, not {true.shape} and {predicted.shape}.")
    if min(true.min(initial=0), predicted.min(initial=0)) < 0:
        raise InputError("Labels must be 0 for background and positive for nuclei, but some are negative.")


def scored_nuclei(
    labels: np.ndarray, types: np.ndarray | None, valid: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Labels 1..N and (N,) types of the nuclei that lie mostly on valid pixels."""
    labels, former = compact_ids(labels)
    types = np.full(len(former), UNKNOWN_TYPE) if types is None else np.asarray(types, int)
    if types.shape != former.shape:
        raise InputError(f"The labels hold {len(former)} nuclei but the types have shape {types.shape}.")
    if valid is None:
        return labels, types
    inside = 2 * np.bincount(labels[valid], minlength=len(types) + 1) >= np.bincount(labels.ravel())
    labels, kept = compact_ids(np.where(valid & inside[labels], labels, 0))
    return labels, types[kept - 1]


def _overlaps(true: np.ndarray, predicted: np.ndarray) -> _Overlaps:
    true_area, predicted_area = np.bincount(true.ravel())[1:], np.bincount(predicted.ravel())[1:]
    both = (true > 0) & (predicted > 0)
    width = max(len(predicted_area), 1)
    keys, shared = np.unique((true[both] - 1) * np.int64(width) + predicted[both] - 1, return_counts=True)
    rows, columns = np.divmod(keys, width)
    iou = shared / (true_area[rows] + predicted_area[columns] - shared)
    return _Overlaps(true_area, predicted_area, rows, columns, shared, iou)


def _segmentation_scores(table: _Overlaps) -> dict[str, float]:
    counts = len(table.true_area), len(table.predicted_area)
    if not len(table.iou):
        return dict.fromkeys(SEGMENTATION_METRICS, float(counts == (0, 0)))
    matched = table.iou[table.iou > 0.5]  # Above one half, no nucleus can match twice.
    dq = 2 * len(matched) / sum(counts)
    sq = float(matched.mean()) if len(matched) else 0.0
    by_truth_then_iou = np.lexsort((-table.iou, table.true))
    best = by_truth_then_iou[np.unique(table.true[by_truth_then_iou], return_index=True)[1]]
    return {
        "dice": float(2 * table.shared.sum() / (table.true_area.sum() + table.predicted_area.sum())),
        "aji": _aggregated_jaccard(table, best),
        "aji_plus": _aggregated_jaccard(table, best_matching(table.true, table.predicted, table.iou)),
        "dq": dq,
        "sq": sq,
        "pq": dq * sq,
    }


def _aggregated_jaccard(table: _Overlaps, chosen: np.ndarray) -> float:
    """AJI of the chosen entries. A prediction adds its area once for each use, and once if unused."""
    uses = np.bincount(table.predicted[chosen], minlength=len(table.predicted_area))
    shared = table.shared[chosen].sum()
    return float(shared / (table.true_area.sum() + table.predicted_area @ np.maximum(uses, 1) - shared))


def centroids_of(labels: np.ndarray) -> np.ndarray:
    """(N, 2) mean column and row of the nuclei 1..N."""
    rows, columns = np.nonzero(labels)
    ids = labels[rows, columns] - 1
    return np.stack([np.bincount(ids, columns), np.bincount(ids, rows)], 1) / np.bincount(ids)[:, None]


def _pair_centroids(true: np.ndarray, predicted: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """Indices of paired centroids: the Hungarian method on distance, then pairs beyond `radius` dropped."""
    if len(true) * len(predicted) <= MAX_DENSE_DISTANCES:
        distances = cdist(true, predicted)
        rows, columns = linear_sum_assignment(distances)
        near = distances[rows, columns] <= radius
        return rows[near], columns[near]
    return pair_nearby(true, predicted, radius)


def pair_nearby(true: np.ndarray, predicted: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """Indices of the best pairs of (N, 2) and (M, 2) points, among those at most `radius` apart."""
    near = KDTree(true).sparse_distance_matrix(KDTree(predicted), radius, output_type="ndarray")
    chosen = near[best_matching(near["i"], near["j"], 2 - near["v"] / radius)]
    return chosen["i"], chosen["j"]
