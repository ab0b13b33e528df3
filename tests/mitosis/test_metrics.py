import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from gsnhv_jax.mitosis.metrics import (
    ScoredFrame,
    best_threshold,
    count_matches,
    detection_scores,
    patch_measures,
    score_frames,
)


def on_a_line(*xs):
    return np.array([[x, 0.0] for x in xs]).reshape(-1, 2)


@pytest.mark.parametrize(
    ("true", "detected", "counts"),
    [
        ([0], [8], [1, 0, 0]),
        ([0], [8.01], [0, 1, 1]),
        ([0], [0, 1], [1, 1, 0]),
        ([0, 7], [1, -7], [2, 0, 0]),  # Pairing the nearest first would find only one.
        ([], [3], [0, 1, 0]),
        ([3], [], [0, 0, 1]),
        ([], [], [0, 0, 0]),
    ],
)
def test_counts_worked_by_hand(true, detected, counts):
    assert count_matches(on_a_line(*true), on_a_line(*detected)).tolist() == counts


@pytest.mark.parametrize("seed", range(10))
def test_pairs_as_many_as_the_hungarian_method(seed):
    true, detected = np.split(np.random.default_rng(seed).uniform(0, 50, (35, 2)), [15])
    close = cdist(true, detected) <= 8
    assert count_matches(true, detected)[0] == close[linear_sum_assignment(close, maximize=True)].sum()


def test_patch_measures_worked_by_hand():
    labels = np.repeat([True, True, False, False], [6, 2, 4, 8])
    predicted = np.repeat([True, False, True, False], [6, 2, 4, 8])
    assert patch_measures(labels, predicted) == pytest.approx(
        {
            "accuracy": 14 / 20,
            "balanced_accuracy": (6 / 8 + 8 / 12) / 2,
            "sensitivity": 6 / 8,
            "specificity": 8 / 12,
            "f_measure": 2 / 3,
            "false_positive_rate": 4 / 12,
            "false_negative_rate": 2 / 8,
            "fowlkes_mallows": (0.6 * 0.75) ** 0.5,
            "markedness": 0.6 + 0.8 - 1,
        }
    )


def test_the_interval_resamples_frames_not_mitoses():
    even = detection_scores(np.array([[5, 5, 5], [5, 5, 5]]))
    uneven = detection_scores(np.array([[10, 0, 0], [0, 10, 10]]))
    assert even["f1"] == uneven["f1"] == 0.5
    assert (even["f1_interval"], uneven["f1_interval"]) == ([0.5, 0.5], [0, 1])


def test_the_threshold_falls_between_the_classes():
    frame = ScoredFrame("a", on_a_line(0, 50), on_a_line(0, 50, 100), np.array([0.9, 0.6, 0.3]))
    assert best_threshold([frame]) == pytest.approx(0.45, abs=0.02)


def test_scores_pool_frames_and_count_mitoses_that_were_never_candidates():
    frames = [
        ScoredFrame("a", on_a_line(0, 50, 200), on_a_line(1, 51, 100), np.array([0.9, 0.2, 0.8])),
        ScoredFrame("b", on_a_line(), on_a_line(5), np.array([0.1])),
    ]
    scores = score_frames(frames, [0.5, 0.5])
    assert (scores["precision"], scores["recall"], scores["f1"]) == pytest.approx((1 / 2, 1 / 3, 2 / 5))
    assert scores["candidate_recall"] == pytest.approx(2 / 3)
    assert scores["patches"]["sensitivity"] == 0.5
    assert scores["cases"]["b"]["f1"] is None


def test_a_weight_on_recall_lowers_the_threshold():
    """The second costs three false marks: F1 falls from 2/3 to 4/7, and F2 rises from 5/9 to 10/13."""
    frame = ScoredFrame("a", on_a_line(0, 100), on_a_line(0, 100, 200, 300, 400), np.array([0.9, *[0.4] * 4]))
    assert best_threshold([frame], beta=2) < 0.4 < best_threshold([frame])
