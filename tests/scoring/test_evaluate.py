from dataclasses import dataclass, replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from gsnhv_jax.classes import CONSEP_CLASSES
from gsnhv_jax.data.samples import LabelledImage, Sample
from gsnhv_jax.data.synthetic import generate_tissue
from gsnhv_jax.scoring.evaluate import Examiner

RGB, LABELS, TYPES = generate_tissue(128, seed=0)
IMAGE = LabelledImage(RGB, LABELS, TYPES, None, 0.25)
PAPER = ("normal", "inflammatory", "malignant")


@dataclass
class Found:
    labels: np.ndarray
    probabilities: np.ndarray

    def __len__(self):
        return len(self.probabilities)


class Oracle:
    """A segmenter that finds the true outlines, and gives every nucleus the same probabilities."""

    def __init__(self, class_names, probabilities):
        description = SimpleNamespace(class_names=class_names)
        self.network = SimpleNamespace(
            class_names=class_names, description=description, name="", fingerprint=""
        )
        self.probabilities, self.calls = np.tile(probabilities, (len(TYPES), 1)), []

    def __call__(self, rgb, mpp, tta, embeddings, any_stain):
        self.calls.append((rgb.shape[0], mpp, tta))
        return Found(
            cv2.resize(LABELS, rgb.shape[:2], interpolation=cv2.INTER_NEAREST_EXACT), self.probabilities
        )


def test_probabilities_are_summed_into_the_datas_classes_before_one_is_chosen():
    # Malignant is the likeliest of the seven, but the five that make up "normal" outweigh it.
    examiner = Examiner(Oracle(CONSEP_CLASSES, [0.1, 0.1, 0.1, 0.4, 0.1, 0.1, 0.1]), PAPER)
    truth, found = examiner.compare(Sample("a", "a", lambda: IMAGE))
    assert (examiner.class_names, set(found.types)) == (PAPER, {0})
    np.testing.assert_array_equal(truth.types, TYPES)


def test_finer_true_classes_merge_into_the_models():
    image = replace(IMAGE, types=np.full(len(TYPES), CONSEP_CLASSES.index("muscle")))
    scores = Examiner(Oracle(PAPER, [1, 0, 0]), CONSEP_CLASSES).score([Sample("a", "a", lambda: image)])
    assert scores.overall()["f_c"] == {"normal": 1, "inflammatory": None, "malignant": None}


def test_unrelated_classes_give_no_class_score_and_a_note():
    scores = Examiner(Oracle(PAPER, [1, 0, 0]), ("a", "b", "c")).score([Sample("a", "a", lambda: IMAGE)])
    assert (scores.overall()["pq"], scores.overall()["f_c"]) == (1, {})
    assert "no F_c" in scores.notes[0]


def test_at_20x_the_model_sees_half_the_pixels_and_is_scored_at_full_size():
    oracle = Oracle(PAPER, [1, 0, 0])
    overall = Examiner(oracle, PAPER, tta=True).score([Sample("a", "a", lambda: IMAGE)], "20x").overall()
    assert oracle.calls == [(64, 0.5, True)]
    assert (overall["dq"], overall["sq"]) == (1, pytest.approx(0.87, abs=0.06))
