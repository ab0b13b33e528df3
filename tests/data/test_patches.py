import numpy as np
import pytest

from gsnhv_jax.data.augment import AugmentConfig, in_palette, overstain, palette, restain
from gsnhv_jax.data.patches import MARGIN, PatchSampler
from gsnhv_jax.data.samples import LabelledImage, Sample
from gsnhv_jax.data.synthetic import generate_tissue

GEOMETRY_ONLY = AugmentConfig(stain=0, degrade=0, blank=0)


def sampler(image, config=GEOMETRY_ONLY):
    return PatchSampler([([Sample("a", "a", lambda: image)], 1.0)], side=64, mpp=0.25, config=config)


def squares(mpp, valid=None):
    """Black nuclei of 4 × 4 µm on white, one in every 8 × 8."""
    cell = np.pad(np.ones((round(4 / mpp),) * 2, np.int32), round(2 / mpp))
    labels = np.kron(np.arange(1, 65).reshape(8, 8), cell).astype(np.int32)
    rgb = np.where(labels > 0, 0, 255).astype(np.uint8)[..., None].repeat(3, -1)
    return LabelledImage(rgb, labels, np.arange(64) % 2, valid, mpp)


@pytest.mark.parametrize("mpp", [0.125, 0.25, 0.5])
def test_labels_stay_on_their_pixels_and_come_at_the_models_scale(mpp):
    patches = sampler(squares(mpp), AugmentConfig(zoom=0, stain=0, degrade=0, blank=0))
    for seed in range(10):
        patch = patches.draw(np.random.default_rng(seed))
        inner = patch.labels[MARGIN:-MARGIN, MARGIN:-MARGIN]
        assert ((patch.rgb[..., 0] < 128) == (inner > 0)).mean() > 0.98
        assert np.bincount(patch.labels.ravel())[1:].max() == pytest.approx(256, rel=0.1)


def test_unannotated_pixels_stay_masked():
    valid = np.zeros((256, 256), bool)
    valid[:, :32] = True
    patches = sampler(squares(0.25, valid))
    for seed in range(10):
        patch = patches.draw(np.random.default_rng(seed))
        assert 0 < patch.valid.mean() < 1
        assert (patch.labels[patch.labels > 0] % 8 == 1).all()


def test_a_tiny_image_without_nuclei_gives_empty_patches():
    image = LabelledImage(
        np.zeros((9, 5, 3), np.uint8), np.zeros((9, 5), np.int32), np.zeros(0, int), None, 0.25
    )
    patch = sampler(image, AugmentConfig()).draw(np.random.default_rng(0))
    assert patch.rgb.shape == (64, 64, 3)
    assert not patch.labels.any()


def test_a_patch_depends_on_its_seed_alone():
    patches = sampler(squares(0.25), AugmentConfig(degrade=1, blank=1))
    first, other, again = (patches.draw(np.random.default_rng(seed)).rgb for seed in (0, 1, 0))
    np.testing.assert_array_equal(first, again)
    assert (first != other).any()


def test_restaining_at_no_strength_changes_nothing():
    rgb = generate_tissue(64, 0)[0]
    np.testing.assert_allclose(restain(rgb, np.random.default_rng(0), 0), rgb, atol=1)


def two_tones(glass, nucleus):
    rgb = np.full((80, 80, 3), glass, np.uint8)
    rgb[20:60, 20:60] = nucleus
    return rgb


def test_an_image_takes_the_glass_and_the_nuclei_of_another():
    camera, scanner = two_tones((150, 140, 160), (60, 30, 80)), two_tones((245, 240, 245), (90, 50, 140))
    np.testing.assert_allclose(in_palette(camera, palette(camera), palette(scanner)), scanner, atol=1)


@pytest.mark.parametrize("seed", range(5))
def test_overstaining_blackens_pale_nuclei_but_not_glass_or_black_ones(seed):
    pale, black = two_tones(255, (130, 100, 170)), two_tones(255, (10, 5, 20))
    stained = overstain(pale, np.random.default_rng(seed))
    assert (stained[0] == 255).all() and stained[40, 40].mean() < 90
    np.testing.assert_allclose(overstain(black, np.random.default_rng(seed)), black, atol=1)


def test_a_dim_patch_is_never_restained_to_black():
    dim = two_tones((110, 60, 100), (50, 25, 60))
    assert min(restain(dim, np.random.default_rng(seed), 1).mean() for seed in range(200)) > 40


def test_a_changed_class_of_a_point_changes_the_fingerprint():
    def fingerprint(kind):
        rgb = np.zeros((64, 64, 3), np.uint8)
        image = LabelledImage.of_points(rgb, np.array([[9.0, 9]]), np.array([kind]), None, 0.25)
        sets = [([Sample("a", "a", lambda: image)], 1)]
        return PatchSampler(sets, side=48, mpp=0.25, config=AugmentConfig()).fingerprint

    assert fingerprint(0) == fingerprint(0) != fingerprint(1)
