from dataclasses import replace

import cv2
import numpy as np
import pytest

from gsnhv_jax.data.augment import AugmentConfig
from gsnhv_jax.mitosis.config import ClassifierConfig, RoiConfig
from gsnhv_jax.mitosis.preprocess import Preprocessor
from gsnhv_jax.mitosis.training.tasks import PixelTask, PreparedFrame, RoiTask, Sampler, Spots
from gsnhv_jax.models.crop_classifiers import CropResNet

MITOSIS = np.array([[100.5, 80.5]])


def frame(case="a"):
    rgb = cv2.circle(np.full((200, 200, 3), 220, np.uint8), (100, 80), 8, (20, 20, 20), -1)
    return PreparedFrame(case, rgb, 0.5, Preprocessor(), MITOSIS, np.empty((0, 2)))


def test_the_target_disc_follows_the_mitosis_through_augmentation():
    config = RoiConfig(augment=AugmentConfig(stain=0, degrade=0, blank=0))
    task = RoiTask(
        config, [frame()], Spots(np.array([0]), MITOSIS, np.array([True]), np.zeros(1)), np.array([0])
    )
    for seed in range(20):
        example = task.example(np.random.default_rng(seed))
        dark = np.argwhere(example["pixels"][..., 0] < -1.5).mean(axis=0) + 0.5
        np.testing.assert_allclose((np.argwhere(example["discs"]).mean(axis=0) + 0.5) * 4, dark, atol=1.2)


@pytest.mark.parametrize(("transplant", "share"), [(0, 0), (1, 2 * 0.4 * 0.6)])
def test_a_transplanted_candidate_keeps_its_label_among_other_surroundings(transplant, share):
    """Mitoses lie in a black frame and are drawn four times in ten; the rest lie in a white one."""
    frames = [replace(frame(), rgb=np.full((200, 200, 3), level, np.uint8)) for level in (0, 255)]
    spots = Spots(np.arange(2), np.repeat(MITOSIS, 2, axis=0), np.array([True, False]), np.zeros(2))
    config = ClassifierConfig(augment=AugmentConfig(stain=0, degrade=0, blank=0), transplant=transplant)
    task = PixelTask(CropResNet(), config, frames, spots, np.arange(2))
    examples = [task.example(np.random.default_rng(seed)) for seed in range(300)]
    dark = np.array([example["pixels"][..., 0] < 0 for example in examples])
    labels = np.array([example["label"] for example in examples])
    assert (dark[:, 12:28, 12:28] == labels[:, None, None]).all()
    assert (dark[:, 0, 0] != labels).mean() == pytest.approx(share, abs=0.08)


def test_the_sampler_keeps_to_its_rows_and_favours_mitoses_hard_negatives_and_small_cases():
    owner = np.repeat([0, 1, 0, 2], [16, 4, 100, 50])
    label = np.arange(170) < 20
    spots = Spots(owner, np.zeros((170, 2)), label, -np.arange(170.0))
    sampler = Sampler([frame("big"), frame("small"), frame("held out")], spots, np.arange(120))
    rng = np.random.default_rng(0)
    drawn = np.bincount([sampler(rng) for _ in range(6000)], minlength=170) / 6000
    assert drawn[120:].sum() == 0
    assert (drawn[:16].sum(), drawn[16:20].sum()) == pytest.approx((0.4 * 2 / 3, 0.4 / 3), abs=0.02)
    assert drawn[20:40].sum() > 2 * drawn[100:120].sum()
