import numpy as np
import pytest
from skimage.feature import local_binary_pattern
from skimage.filters import gabor

from gsnhv_jax.mitosis.features import texture

GREY = np.random.default_rng(0).integers(0, 200, (3, 24, 24), dtype=np.uint8)


@pytest.mark.parametrize("radius", texture.LBP_RADII)
def test_binary_patterns_match_scikit_image(radius):
    expected = np.array([local_binary_pattern(crop, 8, radius, "uniform") for crop in GREY])
    inner = expected[:, radius:-radius, radius:-radius]
    np.testing.assert_array_equal(texture.local_binary_patterns(GREY, radius), inner)


def test_binary_patterns_ignore_brightness_and_contrast():
    np.testing.assert_array_equal(texture.lbp_features(GREY * 2.0 + 30), texture.lbp_features(GREY))


@pytest.mark.parametrize("frequency", texture.GABOR_FREQUENCIES)
def test_gabor_bank_matches_scikit_image(frequency):
    expected = [np.hypot(*gabor(GREY[1].astype(float), frequency, angle)) for angle in texture.GABOR_ANGLES]
    np.testing.assert_allclose(texture.gabor_magnitudes(GREY, frequency)[1], expected, atol=1e-3)


@pytest.mark.parametrize("features", [texture.lbp_features, texture.gabor_features])
def test_texture_is_unchanged_by_quarter_turns_and_flips(features):
    for moved in (np.rot90(GREY, axes=(1, 2)), GREY[:, ::-1]):
        np.testing.assert_allclose(features(moved), features(GREY), rtol=1e-4)


def test_hsi_matches_the_textbook_formula():
    rgb = np.random.default_rng(0).integers(1, 256, (200, 3), dtype=np.uint8)
    r, g, b = rgb.T / 255
    theta = np.arccos((2 * r - g - b) / 2 / np.sqrt((r - g) ** 2 + (r - b) * (g - b)))
    saturation = 1 - 3 * np.min([r, g, b], axis=0) / (r + g + b)
    expected = np.stack([np.where(b > g, 2 * np.pi - theta, theta), saturation, (r + g + b) / 3], axis=1)
    np.testing.assert_allclose(texture.rgb_to_hsi(rgb), expected, atol=1e-4)


def test_hsi_features_keep_object_and_surround_apart():
    objects = np.zeros((1, 8, 8), bool)
    objects[:, 2:5, 2:5] = True
    rgb = np.where(objects[..., None], [255, 0, 0], [0, 0, 0]).astype(np.uint8)
    inside, inside_spread, around, _ = texture.hsi_features(rgb, objects).reshape(4, 4)
    np.testing.assert_allclose(
        [inside, inside_spread, around], [[1, 0, 1, 1 / 3], [0] * 4, [1, 0, 0, 0]], atol=1e-6
    )
