import cv2
import numpy as np
import pytest

from gsnhv_jax import sample_image
from gsnhv_jax.slides.base import ArraySlide
from gsnhv_jax.tiling.samples import spread_samples
from gsnhv_jax.tiling.tissue import AnalysedArea


@pytest.mark.parametrize("contrast", [1, 0.4])
@pytest.mark.parametrize("blur_um", [1.5, 4])
def test_the_blurred_third_of_the_tissue_is_mapped_whatever_the_stain_s_strength(blur_um, contrast):
    tissue = 245 - (245 - sample_image()[:256, :384].astype(np.float32)) * contrast
    blurred = cv2.GaussianBlur(tissue, (0, 0), blur_um / 0.5)
    rgb = np.hstack([tissue, tissue, blurred, np.full_like(tissue, 245)])
    rgb += np.random.default_rng(0).normal(0, 2, rgb.shape)
    focus = AnalysedArea(ArraySlide(rgb.clip(0, 255).astype(np.uint8), 0.5)).focus
    np.testing.assert_array_equal(focus.blurred, [[0] * 6 + [1] * 3 + [np.nan] * 3] * 2)
    assert (focus.cell, focus.share) == (128, pytest.approx(1 / 3, abs=0.02))


def test_pixels_too_coarse_to_show_focus_are_not_judged():
    assert AnalysedArea(ArraySlide(sample_image(), 2)).focus.share is None


def test_a_large_slide_gets_few_samples_and_all_lie_on_tissue():
    mask = np.zeros((2000, 3000), np.uint8)
    cv2.circle(mask, (900, 1000), 800, 1, -1)
    mask[80:88, 2800:2808] = 1
    tissue, _, centres = spread_samples(mask > 0, cell=32, side=256, count=300)
    assert 150 < len(centres) <= 600
    assert tissue.sum() == mask.sum()
    assert [2804 * 32, 84 * 32] in centres.tolist()
    assert mask[tuple((centres.T[::-1] // 32).astype(int))].mean() > 0.97
