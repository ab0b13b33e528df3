from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

from gsnhv_jax.data.augment import AugmentConfig
from gsnhv_jax.data.mitosis_sets import MitosisFrame
from gsnhv_jax.mitosis.config import ClassifierConfig, RoiConfig
from gsnhv_jax.mitosis.preprocess import Preprocessor
from gsnhv_jax.mitosis.training.frames import PreparedFrame
from gsnhv_jax.mitosis.training.spots import Sampler, Spots
from gsnhv_jax.mitosis.training.tasks import PixelTask, RoiTask
from gsnhv_jax.mitosis.training.validation import mitosis_worth
from gsnhv_jax.training.config import LoopConfig

MITOSIS = np.array([[100.5, 80.5]])


def frame(case="a", **listed):
    rgb = cv2.circle(np.full((200, 200, 3), 220, np.uint8), (100, 80), 8, (20, 20, 20), -1)
    points = {"mitoses": MITOSIS, "lookalikes": np.empty((0, 2))}
    labelled = MitosisFrame(path=Path("a.png"), name="a", case=case, mpp=0.5, **points, **listed)
    return PreparedFrame(labelled, rgb, 0.5, Preprocessor(), **points)


@pytest.mark.parametrize(("transplant", "kind"), [(0, "frame"), (1, "crop")])
def test_the_target_disc_follows_the_mitosis_through_augmentation(transplant, kind):
    config = RoiConfig(
        augment=AugmentConfig(stain=0, degrade=0, blank=0), transplant=transplant, patch=64, mosaic=1
    )
    frames, spots = (
        [frame(kind=kind)],
        Spots(np.array([0]), MITOSIS, np.array([True]), np.zeros(1)),
    )
    task = RoiTask(config, frames, spots, Sampler(frames, spots, np.array([0])))
    for seed in range(20):
        example = task.example(np.random.default_rng(seed))
        dark = np.argwhere(example["pixels"][..., 0] < -1.5).mean(axis=0) + 0.5
        np.testing.assert_allclose((np.argwhere(example["discs"]).mean(axis=0) + 0.5) * 4, dark, atol=1.2)


def test_a_mosaics_discs_lie_on_its_mitoses():
    frames, spots = [frame()], Spots(np.array([0]), MITOSIS, np.array([True]), np.zeros(1))
    config = RoiConfig(augment=AugmentConfig(zoom=0, stretch=0, stain=0, degrade=0, blank=0), disc_um=4)
    task = RoiTask(config, frames, spots, Sampler(frames, spots, np.array([0])))
    for seed in range(5):
        example = task.example(np.random.default_rng(seed))
        dark = (example["pixels"][..., 0] < -1.5).reshape(36, 4, 36, 4).mean(axis=(1, 3))
        assert example["discs"].sum() == pytest.approx(9 * np.pi * 2**2, rel=0.15)
        assert dark[example["discs"] == 1].sum() > 0.8 * dark.sum()


def test_a_long_round_ends_on_whole_crops_and_a_short_one_sees_no_others():
    def trims(steps):
        task = PixelTask(ClassifierConfig(loop=LoopConfig(steps=steps)), [], None, None)
        return [task.phase(step) for step in (0, steps // 2, steps - 100, steps - 1)]

    assert (trims(4000), trims(400)) == ([4, 4, 0, 0], [0, 0, 0, 0])


@pytest.mark.parametrize(("transplant", "share"), [(0, 0), (1, 2 * 0.4 * 0.6)])
def test_a_transplanted_candidate_keeps_its_label_among_other_surroundings(transplant, share):
    """Mitoses lie in a black frame and are drawn four times in ten; the rest lie in a white one."""
    frames = [replace(frame(), rgb=np.full((200, 200, 3), level, np.uint8)) for level in (0, 255)]
    spots = Spots(np.arange(2), np.repeat(MITOSIS, 2, axis=0), np.array([True, False]), np.zeros(2))
    config = ClassifierConfig(augment=AugmentConfig(stain=0, degrade=0, blank=0), transplant=transplant)
    task = PixelTask(config, frames, spots, Sampler(frames, spots, np.arange(2)))
    examples = [task.example(np.random.default_rng(seed)) for seed in range(300)]
    dark = np.array([example["pixels"][..., 0] < 0 for example in examples])
    labels = np.array([example["label"] for example in examples])
    assert (dark[:, 16:24, 16:24] == labels[:, None, None]).all()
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


def test_a_sets_weight_holds_for_both_classes_and_likely_mitoses_in_unlabelled_tissue_are_spared():
    frames = [
        frame(source="frames", weight=1),
        frame(source="crops", weight=3, kind="crop"),
        replace(frame(source="tissue", weight=2, kind="unlabelled"), mpp=5),  # 1 mm²
    ]
    owner, label = np.repeat([0, 1, 0, 1, 2], [2, 50, 50, 2, 10]), np.arange(114) < 52
    sampler = Sampler(frames, Spots(owner, np.zeros((114, 2)), label, np.arange(114.0)), np.arange(114))
    rng = np.random.default_rng(0)
    drawn = np.bincount([sampler(rng) for _ in range(6000)], minlength=114) / 6000
    assert np.add.reduceat(drawn, [0, 2, 52, 102, 104]) == pytest.approx([0.1, 0.3, 0.1, 0.3, 0.2], abs=0.02)
    assert drawn[-3:].sum() == 0 < drawn[-4]

    sampler = Sampler(
        frames, Spots(owner, np.zeros((114, 2)), label, np.zeros(114)), np.arange(114), frame_negatives=5
    )
    drawn = np.bincount([sampler(rng) for _ in range(6000)], minlength=114) / 6000
    assert np.add.reduceat(drawn, [0, 2, 52, 102, 104]) == pytest.approx(
        [0.1, 0.3, 0.3, 0.18, 0.12], abs=0.02
    )


def test_a_crop_is_mirrored_with_its_mitoses_and_a_frame_ends_in_glass():
    crop = frame(kind="crop")
    wide = crop.around(np.array([100, 100]), 600)
    np.testing.assert_array_equal(wide, np.pad(crop.rgb, [(200,), (200,), (0,)], "symmetric"))
    x, y = (crop.visible_mitoses + 200).astype(int).T
    assert len(x) == 9 and (wide[y, x] == 20).all()
    assert (frame().around(np.array([0, 0]), 20)[:10] == 255).all()


def test_crops_do_not_make_mitoses_seem_common():
    """One mitosis in 0.01 mm² of frames; four in 0.02 mm² with the crop."""
    crop = replace(frame(kind="crop"), mitoses=np.zeros((3, 2)))
    assert (mitosis_worth([frame()]), mitosis_worth([frame(), crop])) == (1, 0.5)
