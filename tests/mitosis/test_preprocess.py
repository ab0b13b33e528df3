import cv2
import numpy as np
import pytest
from scipy import ndimage

from gsnhv_jax.mitosis.preprocess import PreprocessConfig, fit_preprocessor, macenko_stains, stained
from gsnhv_jax.slides.stains import STAIN_VECTORS, from_optical_density, optical_density

EVERYTHING = PreprocessConfig(macenko=True, median=True, equalise=True, standardise=True)
OTHER_LAB = np.array([[0.55, 0.76, 0.35], [0.2, 0.88, 0.43]])
OTHER_LAB /= np.linalg.norm(OTHER_LAB, axis=1, keepdims=True)


def tissue(stains=STAIN_VECTORS[:2], strength=(1.0, 1.0)):
    """Patches of each stain alone and of both."""
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(150, 150, 2)), (3, 3, 0))
    amounts = np.clip(0.4 + 0.5 * noise / noise.std(), 0, None) * strength
    return from_optical_density((amounts @ stains).astype(np.float32))


def processed(rgb, config):
    return fit_preprocessor([rgb], config).recolour(rgb)


def test_macenko_recovers_the_stains_that_made_the_image():
    rgb = tissue(OTHER_LAB)
    np.testing.assert_allclose(macenko_stains(optical_density(rgb)[stained(rgb)]), OTHER_LAB, atol=0.02)


def test_macenko_brings_two_labs_together():
    first, second = tissue(), tissue(OTHER_LAB, (1.5, 0.7))
    after = cv2.absdiff(*(processed(rgb, PreprocessConfig(macenko=True)) for rgb in (first, second)))
    assert after.mean() < 2 < 10 < cv2.absdiff(first, second).mean()


def test_the_median_matches_scipy():
    expected = ndimage.median_filter(tissue(), (3, 3, 1), mode="nearest")
    np.testing.assert_array_equal(processed(tissue(), PreprocessConfig(median=True)), expected)


def test_equalising_flattens_the_brightness_of_tissue_and_leaves_glass():
    rgb = tissue(strength=(0.5, 0.5))
    rgb[:10] = 250
    after = processed(rgb, PreprocessConfig(equalise=True))
    quartiles = np.percentile(cv2.cvtColor(after, cv2.COLOR_RGB2GRAY)[stained(rgb)], [25, 50, 75, 99.5])
    np.testing.assert_allclose(quartiles / quartiles[-1], [0.25, 0.5, 0.75, 1], atol=0.04)
    assert (after[:10] == 250).all()


def test_standardised_tissue_has_zero_mean_and_unit_variance():
    fitted = fit_preprocessor([tissue()], EVERYTHING)
    values = fitted.standardise(fitted.recolour(tissue()))[stained(tissue())]
    np.testing.assert_allclose([values.mean(axis=0), values.std(axis=0)], [[0] * 3, [1] * 3], atol=0.05)


@pytest.mark.parametrize("glass", [0, 205, 243, 255])
def test_the_fit_does_not_depend_on_the_glass_around_the_tissue(glass):
    beside = np.pad(tissue(), ((0, 300), (0, 300), (0, 0)), constant_values=glass)
    alone, surrounded = (fit_preprocessor([rgb], EVERYTHING) for rgb in (tissue(), beside))
    outputs = [fitted.standardise(fitted.recolour(tissue())) for fitted in (alone, surrounded)]
    np.testing.assert_allclose(*outputs, atol=1e-5)


@pytest.mark.parametrize("colour", [(242, 241, 244), (220, 140, 190), (2, 2, 2)])
def test_glass_and_one_colour_pass_through(colour):
    rgb = (colour + np.random.default_rng(0).integers(-2, 3, (99, 99, 3))).astype(np.uint8)
    fitted = fit_preprocessor([rgb], EVERYTHING)
    np.testing.assert_array_equal(fitted.recolour(rgb), rgb)
    assert fitted.standardise(rgb).std(axis=(0, 1)).max() < 0.1


def test_a_single_stain_is_not_split_in_two():
    eosin = tissue(strength=(0, 1))
    np.testing.assert_array_equal(processed(eosin, PreprocessConfig(macenko=True)), eosin)
