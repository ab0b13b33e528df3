"""Scores against nuclei that were marked with points: detection, and classes among the paired."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gsnhv_jax.nuclei.metrics import (
    NO_PARTNER,
    PAIRING_RADIUS_UM,
    centroids_of,
    pair_nearby,
    scored_nuclei,
    type_pairs_of,
)


def pair_points(
    points: np.ndarray,
    predicted_labels: np.ndarray,
    true_types: np.ndarray,
    predicted_types: np.ndarray | None,
    *,
    mpp: float,
    valid: np.ndarray | None = None,
) -> np.ndarray:
    """Pair (N, 2) x, y `points` with predicted nuclei whose centroids lie within 3 µm, one to one.

    The other arguments are those of `score_image`. Returns (K, 2) types, as `ImageScore.type_pairs`.
    """
    labels, types = scored_nuclei(predicted_labels, predicted_types, valid)
    rows, columns = pair_nearby(points, centroids_of(labels) + 0.5, PAIRING_RADIUS_UM / mpp)
    return type_pairs_of(true_types, types, rows, columns)


def summarise_points(type_pairs: np.ndarray, class_names: Sequence[str] = ()) -> dict[str, Any]:
    """Pooled scores of (K, 2) rows of `pair_points`, as plain JSON values. Undefined figures are None.

    Returns `f_d`, `precision`, `recall`, `true_nuclei`, `predicted_nuclei`, and:
        f1: class name -> 2 × pairs that agree on it / (points that have it + predictions that have it).
            None for a class that no point has, whose nuclei may lie under a coarser label.
        mean_f1: the mean of those.
        accuracy: the share of the pairs that agree.
        balanced_accuracy: the mean of that share over the true classes.
    """
    present = type_pairs != NO_PARTNER
    paired, (true, predicted) = int(present.all(axis=1).sum()), present.sum(axis=0).tolist()
    judged = type_pairs[present.all(axis=1) & (type_pairs[:, 0] >= 0)]
    classed = type_pairs[type_pairs[:, 0] != -1] if len(judged) else type_pairs[:0]
    f1 = {
        name: _share(2 * (classed == index).all(axis=1).sum(), (classed == index).sum())
        if index in classed[:, 0]
        else None
        for index, name in enumerate(class_names)
    }
    right = judged[:, 0] == judged[:, 1]
    by_class = [right[judged[:, 0] == index].mean() for index in np.unique(judged[:, 0])]
    defined = [value for value in f1.values() if value is not None]
    return {
        "f_d": 2 * paired / (true + predicted) if true + predicted else 1.0,
        "precision": _share(paired, predicted),
        "recall": _share(paired, true),
        "true_nuclei": true,
        "predicted_nuclei": predicted,
        "f1": f1,
        "mean_f1": _share(sum(defined), len(defined)),
        "accuracy": _share(right.sum(), len(right)),
        "balanced_accuracy": _share(sum(by_class), len(by_class)),
    }


def _share(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None
