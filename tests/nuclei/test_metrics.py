import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from gsnhv_jax import InputError
from gsnhv_jax.nuclei import metrics
from gsnhv_jax.nuclei.metrics import score_image, segmentation_scores, summarise


def row(text):
    return np.array([[0 if character == "." else int(character) for character in text]])


def test_one_prediction_over_two_nuclei_worked_by_hand():
    true = row("1111112222..33..")
    predicted = row("1111111111.....2")
    assert segmentation_scores(true, predicted) == pytest.approx(
        {
            "dice": 2 * 10 / (12 + 11),
            "aji": (6 + 4) / (10 + 10 + 2 + 1),  # Both nuclei take prediction 1.
            "aji_plus": 6 / (10 + 4 + 2 + 1),
            "dq": 1 / (1 + 2 / 2 + 1 / 2),
            "sq": 0.6,
            "pq": 0.24,
        }
    )


def test_an_iou_of_exactly_one_half_is_no_match():
    assert segmentation_scores(row("1111"), row("11.."))["pq"] == 0


def plain_scores(true, predicted):
    truths, guesses = ([side == id_ for id_ in np.unique(side[side > 0])] for side in (true, predicted))
    iou = np.array([[(t & g).sum() / (t | g).sum() for g in guesses] for t in truths])

    def jaccard(pairs):
        pairs = [(t, g) for t, g in pairs if iou[t, g] > 0]
        union = sum((truths[t] | guesses[g]).sum() for t, g in pairs)
        for side, masks in enumerate((truths, guesses)):
            union += sum(
                mask.sum() for i, mask in enumerate(masks) if i not in [pair[side] for pair in pairs]
            )
        return sum((truths[t] & guesses[g]).sum() for t, g in pairs) / union

    return {
        "aji": jaccard(enumerate(iou.argmax(axis=1))),
        "aji_plus": jaccard(zip(*linear_sum_assignment(-iou), strict=True)),
        "pq": 2 * iou[iou > 0.5].sum() / sum(iou.shape),
    }


@pytest.mark.parametrize("seed", range(10))
def test_scores_equal_the_plain_definitions_whatever_the_ids(seed):
    rng = np.random.default_rng(seed)
    true, predicted = np.zeros((2, 60, 60), np.int64)
    for id_ in rng.integers(1, 2**40, 25):
        box = np.r_[rng.integers(3, 45, 2), rng.integers(7, 16, 2)]
        for labels, (y, x, height, width) in ((true, box), (predicted, box + rng.integers(-3, 4, 4))):
            labels[y : y + height, x : x + width] = id_ if rng.random() < 0.9 else 0
    expected, scores = plain_scores(true, predicted), segmentation_scores(true, predicted)
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("true", "predicted", "expected"), [("..", "..", 1), ("1.", "..", 0), ("..", ".1", 0)]
)
def test_empty_images(true, predicted, expected):
    summary = summarise([score_image(row(true), row(predicted), mpp=0.25)])
    assert {summary[name] for name in (*metrics.SEGMENTATION_METRICS, "f_d")} == {expected}


def dots(*columns):
    labels = np.zeros((1, 200), int)
    labels[0, list(columns)] = np.arange(1, len(columns) + 1)
    return labels


@pytest.mark.parametrize("dense_limit", [metrics.MAX_DENSE_DISTANCES, 0])
def test_detection_and_class_scores_are_pooled_as_worked_by_hand(monkeypatch, dense_limit):
    monkeypatch.setattr(metrics, "MAX_DENSE_DISTANCES", dense_limit)
    # 12 px apart pairs, and 13 px does not. The nucleus at 150 has no true class.
    first = score_image(dots(0, 50, 100, 150), dots(12, 50, 113, 150), [0, 0, 1, -1], [0, 1, 1, 0], mpp=0.25)
    second = score_image(dots(0), dots(0), [1], [1], mpp=0.25)
    unclassified = score_image(dots(0), dots(0, 90), [-1], [0, 0], mpp=0.25)
    summary = summarise([first, second, unclassified], ("a", "b", "c"))
    assert summary["f_d"] == pytest.approx(2 * 5 / (6 + 7))
    assert summary["f_c"] == {"a": 2 / (2 + 2), "b": 2 / (2 + 2 + 2), "c": None}
    assert summary["confusion"] == [[1, 1, 0, 0], [0, 1, 0, 1], [0, 0, 0, 0], [0, 1, 0, 0]]
    assert summary["pq"] == pytest.approx((2 / 4 + 1 + 2 / 3) / 3)


def test_the_pairing_radius_is_in_micrometres():
    assert summarise([score_image(dots(0), dots(7), mpp=0.5)])["f_d"] == 0


def test_nuclei_mostly_outside_the_annotated_pixels_are_not_scored():
    score = score_image(row("111...."), row("111.222"), [0], [0, 1], mpp=0.25, valid=row("11111..") > 0)
    assert score.segmentation["pq"] == 1
    assert score.type_pairs.tolist() == [[0, 0]]


def test_labels_of_two_sizes_are_refused():
    with pytest.raises(InputError, match=r"\(1, 2\) and \(1, 3\)"):
        segmentation_scores(row("1."), row("1.."))
