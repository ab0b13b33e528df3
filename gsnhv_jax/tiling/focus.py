"""Which tissue is out of focus."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from gsnhv_jax.slides.base import ArraySlide, Slide
from gsnhv_jax.tiling.samples import read_samples, spread_samples

_MPP, _SAMPLE_UM = 0.5, 64.0
_COARSEST_MPP = 1.1  # Larger pixels blur as much as a lens that is out of focus.
_MOST_SAMPLES, _SAMPLED_SHARE = 2048, 1 / 16
_FEWEST_OF_IMAGE, _FEWEST_OF_SLIDE = (
    256,
    80,
)  # A slide's samples must be decoded, which is most of their cost.
_LEAST_CONTRAST = 0.003  # Of the brightness. With less there is nothing to be sharp.
_NOISE_IN_FINE_BAND = 0.25
# The least sharpness in focus, by µm per pixel. It is about that left by a Gaussian blur of 1 µm.
_LEAST_SHARPNESS = ((0.5, 1.0), (0.28, 0.23))


class Focus(NamedTuple):
    """Judged in one small sample of each square of a grid over the slide.

    Attributes:
        blurred: (rows, columns) float32: 1 out of focus, 0 in focus, NaN where nothing could be judged.
        cell: Level-0 pixels along a side of a square.
        share: Of the tissue that was judged, that which is out of focus. None if none was.
    """

    blurred: np.ndarray
    cell: float
    share: float | None


def measure_focus(slide: Slide, mask: np.ndarray, cell: float) -> Focus:
    """Over the tissue in `mask`, whose cells are `cell` level-0 pixels a side."""
    all_samples = np.count_nonzero(mask) * (cell * slide.mpp / _SAMPLE_UM) ** 2
    fewest = _FEWEST_OF_IMAGE if isinstance(slide, ArraySlide) else _FEWEST_OF_SLIDE
    count = int(np.clip(all_samples * _SAMPLED_SHARE, fewest, _MOST_SAMPLES))
    tissue, side, centres = spread_samples(mask, cell, _SAMPLE_UM / slide.mpp, count)
    blurred = np.full(tissue.shape, np.nan, np.float32)
    if max(slide.mpp_xy) <= _COARSEST_MPP:
        values = np.array([sharpness(rgb) for rgb in read_samples(slide, centres, _MPP, _SAMPLE_UM)])
        blurred[tissue > 0] = np.where(
            np.isnan(values), np.nan, values < np.interp(max(slide.mpp_xy), *_LEAST_SHARPNESS)
        )
    judged = ~np.isnan(blurred)
    share = float(np.average(blurred[judged], weights=tissue[judged])) if judged.any() else None
    return Focus(blurred, side, share)


def sharpness(rgb: np.ndarray) -> float:
    """Contrast at the size of a nucleus's rim over that at a nucleus's size, for RGB at 0.5 µm per pixel.

    As a ratio it does not depend on the strength of the stain or the light. NaN for a blank image.
    """
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(np.float32)
    smooth = [cv2.GaussianBlur(grey, (0, 0), sigma) for sigma in (0.8, 1.5, 2.5, 5)]
    grain, fine, coarse = (
        float(band.std()) for band in (grey - smooth[0], smooth[0] - smooth[1], smooth[2] - smooth[3])
    )
    # A camera's noise stays sharp when the tissue is not.
    signal = math.sqrt(max(fine**2 - (_NOISE_IN_FINE_BAND * grain) ** 2, 0))
    return signal / coarse if coarse > max(_LEAST_CONTRAST * grey.mean(), 0.3) else np.nan
