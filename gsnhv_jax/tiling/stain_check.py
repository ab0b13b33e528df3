"""Refusing what is not H&E. Every test asks for positive signs of something else, and passes in doubt."""

from collections.abc import Sequence

import cv2
import numpy as np

from gsnhv_jax.errors import InputError
from gsnhv_jax.slides.base import Slide
from gsnhv_jax.slides.stains import optical_density
from gsnhv_jax.tiling.finder import largest, smallest
from gsnhv_jax.tiling.samples import read_samples, spread_samples

_MPP, _SAMPLES, _SAMPLE_UM = 1.0, 16, 128.0
_FEWEST_SPOTS = 25
_MOST_PIXELS = 50_000
_BLACK = 12  # Fill, and pixels too dark to have a hue.
_SUM = np.ones((1, 3))


def check_stain(
    slide: Slide, thumbnail: np.ndarray, tissue: np.ndarray, cell: float, glass: np.ndarray | None
) -> None:
    """Raise `InputError` with the likely cause, unless the slide could be H&E.

    Args:
        slide: A few small samples are read of it.
        thumbnail: RGB of all of it.
        tissue: Where to sample, in cells of `cell` level-0 pixels a side.
        cell: See `tissue`.
        glass: Its (3,) colour, if any was found.
    """
    cause = _not_brightfield(_some(thumbnail.reshape(-1, 3)))
    if not cause and tissue.any():
        centres = spread_samples(tissue, cell, _SAMPLE_UM / slide.mpp, _SAMPLES).centres
        samples = list(read_samples(slide, centres, _MPP, _SAMPLE_UM))
        cause = _other_stain(samples, glass) or _swapped(samples)
    if cause:
        raise InputError(
            f"{slide.name}: does not look like H&E: {cause}; to analyse it anyway, pass `any_stain=`"
        )


def _not_brightfield(pixels: np.ndarray) -> str | None:
    red, green, blue = pixels.T.astype(np.float32)
    low, high = smallest(pixels), largest(pixels)
    mid_tones = green[(green > 20) & (green < 200)]
    if (high - low).max() <= 1 and mid_tones.size > 0.01 * green.size and mid_tones.std() > 10:
        return "it is greyscale, so the stains can't be told apart"
    # Light passes through glass in every colour and through H&E in red and blue. A dye glows in one or two.
    background = np.quantile(high, 0.1)
    lit = high > max(2 * background, 25)
    sides = np.minimum(red, blue)
    passed = (low > 0.6 * high) | ((green < 1.25 * sides) & (sides > 0.3 * high))
    if background < 40 and lit.mean() > 0.002 and passed[lit].mean() < 0.4:
        return "it has bright colours on black, as in fluorescence"
    return None


def _other_stain(samples: Sequence[np.ndarray], glass: np.ndarray | None) -> str | None:
    """Both of H&E's stains absorb green most. Where there is no glass, the light may be white or tinted."""
    pixels = _some(np.concatenate([rgb.reshape(-1, 3) for rgb in samples]))
    if not len(pixels := pixels[largest(pixels) > _BLACK]):
        return None
    brightest = np.quantile(pixels, 0.99, axis=0)
    whites = [brightest, np.full(3, brightest.max())] if glass is None else [glass]
    brown, blue, pink, purple, foreign = np.transpose([_hue_shares(pixels, white) for white in whites])
    # H&E can hold brown pigment, but beside eosin. A counterstain is hematoxylin alone.
    counterstained = (blue > 0.05) & (((brown > 0.01) & (purple < 0.06)) | ((brown > 0.08) & (pink < 0.02)))
    if (counterstained | ((brown > 0.35) & (pink < 0.1))).all():
        return "it is brown where H&E is pink, as with DAB in immunohistochemistry"
    if ((foreign > 0.4) & (purple < 0.1)).all():
        return "it has hardly any pink or purple, as with another stain or a photo of something else"
    return None


def _hue_shares(pixels: np.ndarray, white: np.ndarray) -> list[float]:
    """Of the stained pixels: those that are brown, blue, pink, of either of H&E's stains, and of neither."""
    density = np.log((white + 4) / (pixels + 4.0))
    red, green, blue = density[largest(density) > 0.25].T
    if len(red) < 200:
        return [0] * 5
    brown = (blue > 1.08 * green) & (green > 1.08 * red) & (red > 0.35 * blue) & (blue > 0.6)
    pink = (green > 1.3 * red) & (green > blue)
    purple = (green > 0.95 * red) & (green > blue)
    foreign = ((red > 2 * green) | (np.minimum(red, blue) > 1.1 * green)) & (red > 0.5)
    return [hue.mean() for hue in (brown, red > 1.3 * blue, pink, purple, foreign)]


def _swapped(samples: Sequence[np.ndarray]) -> str | None:
    """In H&E, round dark spots are nuclei, which are blue, and bluer than what lies around them."""
    spots, around, weights = (np.concatenate(parts) for parts in zip(*map(_spots, samples), strict=True))
    if len(spots) < _FEWEST_SPOTS:
        return None
    weights = np.minimum(weights, np.quantile(weights, 0.9))
    weights /= weights.sum()
    hues, greens = _blueness(spots), spots[:, 1] / _total(spots)
    hue, gain = weights @ hues, weights @ (hues - _blueness(around))
    # Spots with more hematoxylin and less eosin absorb more red, and less of green.
    (variance, together), (_, green_variance) = np.cov(hues, greens, aweights=weights, bias=True)
    trend = together / np.sqrt(variance * green_variance + 1e-12)
    # Each sign alone misleads in some real H&E. Their sum stayed under 0.35 in 1,400 images of eight sets.
    doubt = 2 * np.linalg.norm(weights)  # As 2 / √N, for N spots of equal weight.
    evidence = trend - 4 * hue - 8 * gain - doubt
    red, green, _ = weights @ spots / (weights @ spots).sum()
    red_around = weights @ around[:, 0] / (weights @ _total(around))
    # Blood, and nuclei that took only eosin, let red light pass. Melanin absorbs all colours.
    if evidence > 0.65 and red > 0.15 and red_around > 0.14 and green > 0.39:
        return "its nuclei are red on blue, as when red and blue are swapped (OpenCV reads BGR, not RGB)"
    return None


def _spots(rgb: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For round dark spots: (N, 3) density above their surroundings, (N, 3) of those, and (N,) weights."""
    density = optical_density(np.maximum(rgb, 8))
    near, far = (cv2.GaussianBlur(density, (0, 0), sigma) for sigma in (1.5, 5))
    total = cv2.GaussianBlur(cv2.transform(density, _SUM), (0, 0), 2)
    xx, yy, xy = (cv2.Sobel(total, -1, dx, dy) for dx, dy in ((2, 0), (0, 2), (1, 1)))
    roundness = -(xx + yy) / 2 - np.hypot((xx - yy) / 2, xy)  # The lesser curvature, which fibres lack.
    scanned = cv2.erode((largest(rgb) > _BLACK).view(np.uint8), np.ones((11, 11), np.uint8)) > 0
    peaks = (roundness == cv2.dilate(roundness, np.ones((5, 5), np.uint8))) & (roundness > 0) & scanned
    peaks &= cv2.transform(near - far, _SUM) > 0.06
    white = np.quantile(near[scanned], 0.01, axis=0) if scanned.any() else 0
    spots = near[peaks] - far[peaks]
    return spots, far[peaks] - white - 0.3 * spots, roundness[peaks] ** 2


def _blueness(density: np.ndarray) -> np.ndarray:
    return (density[:, 0] - density[:, 2]) / _total(density)


def _total(density: np.ndarray) -> np.ndarray:
    return np.maximum(np.abs(density).sum(axis=1), 0.03)


def _some(pixels: np.ndarray) -> np.ndarray:
    return pixels[:: 1 + len(pixels) // _MOST_PIXELS]
