import numpy as np
import pytest

from gsnhv_jax.nuclei.point_metrics import pair_points, summarise_points


def test_scores_of_points_by_hand():
    labels = np.zeros((10, 500), np.int32)
    for number, x in enumerate((10, 60, 110, 160, 400), 1):
        labels[4:6, x - 1 : x + 1] = number
    # The fourth point is 12.5 px, over 3 µm, from its nucleus. The last has none near it.
    points = np.array([[10, 5], [71.5, 5], [110, 5], [172.5, 5], [300, 5]])
    pairs = pair_points(points, labels, np.array([0, 0, 1, 1, -1]), np.array([0, 1, 1, 1, 0]), mpp=0.25)
    scores = summarise_points(pairs, ("a", "b"))
    assert (scores["recall"], scores["precision"]) == (0.6, 0.6)
    assert scores["f1"] == {"a": 2 / (2 + 2), "b": 2 / (2 + 3)}
    assert (scores["accuracy"], scores["balanced_accuracy"]) == (pytest.approx(2 / 3), 0.75)


def test_points_without_classes_or_partners_have_no_class_scores():
    pairs = pair_points(np.array([[3.0, 3]]), np.zeros((9, 9), np.int32), np.array([-1]), None, mpp=0.25)
    scores = summarise_points(pairs, ("a",))
    assert (scores["f_d"], scores["f1"], scores["accuracy"]) == (0, {"a": None}, None)


def test_a_class_that_no_point_has_does_not_lower_the_mean():
    scores = summarise_points(np.array([[0, 0], [-1, 1], [-2, 1]]), ("a", "b"))
    assert (scores["f1"], scores["mean_f1"]) == ({"a": 1, "b": None}, 1)
