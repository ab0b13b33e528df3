"""Macenko's stain normalisation, a median filter, histogram equalisation and standardised channels."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, field, replace

import cv2
import numpy as np

from gsnhv_jax.slides.stains import STAIN_VECTORS, from_optical_density, optical_density

_BETA = 0.15  # Optical density under which a pixel is glass.
_LEAST_TINT = 0.04  # Both stains absorb more green than red or blue. Dim glass, dust and black fill do not.
_TARGET_AMOUNTS = np.array([1.9, 1.0])  # The 99th percentiles of hematoxylin and eosin after normalising.
_FEWEST_PIXELS = 200
_LEAST_SPREAD = 5.0  # Grey levels. Below it the input is one colour, and stretching it would only show noise.
_LEAST_ANGLE = np.radians(5)  # Between the two stains. Below it there is only one.


@dataclass(frozen=True)
class PreprocessConfig:
    """The steps, in their order.

    Attributes:
        macenko: Map the image's own stain colours and amounts to fixed ones.
        median: A 3×3 median filter.
        equalise: Flatten the tissue's histogram of brightness.
        standardise: Give each channel zero mean and unit variance over the tissue.
    """

    macenko: bool = False
    median: bool = False
    equalise: bool = False
    standardise: bool = False

    @property
    def enabled(self) -> bool:
        return any(astuple(self))


@dataclass(frozen=True)
class Preprocessor:
    """The steps as fitted to one frame or slide. With the defaults it only brings values near zero."""

    restaining: np.ndarray | None = None  # (3, 3), on optical density
    median: bool = False
    brightness: np.ndarray | None = None  # (256,) uint8
    mean: np.ndarray = field(default_factory=lambda: np.array([190, 120, 170], np.float32))
    deviation: np.ndarray = field(default_factory=lambda: np.full(3, 50, np.float32))

    def recolour(self, rgb: np.ndarray) -> np.ndarray:
        """The steps that keep (H, W, 3) uint8."""
        if self.restaining is not None:
            rgb = from_optical_density(cv2.transform(optical_density(rgb), self.restaining.T))
        if self.median:
            rgb = cv2.medianBlur(rgb, 3)
        if self.brightness is not None:
            grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
            shift = cv2.subtract(cv2.LUT(grey, self.brightness), grey, dtype=cv2.CV_16S)
            rgb = cv2.add(rgb, cv2.merge([shift] * 3), dtype=cv2.CV_8U)
        return rgb

    def standardise(self, rgb: np.ndarray) -> np.ndarray:
        """Recoloured (..., W, 3) uint8 to the float32 that networks take."""
        table = ((np.arange(256)[:, None] - self.mean) / self.deviation).astype(np.float32)
        return cv2.LUT(rgb.reshape(-1, *rgb.shape[-2:]), table[None]).reshape(rgb.shape)


def stained(rgb: np.ndarray) -> np.ndarray:
    """(H, W, 3) uint8 → (H, W) bool: the pixels that hold stain."""
    red, green, blue = cv2.split(optical_density(rgb))
    return (green > _BETA) & (green - np.minimum(red, blue) > _LEAST_TINT)


def fit_preprocessor(samples: Sequence[np.ndarray], config: PreprocessConfig) -> Preprocessor:
    """Fit to the stained pixels of some (H, W, 3) parts of one frame or slide, so that glass changes nothing.

    Glass alone, and input of nearly one colour, get a preprocessor that leaves them as they are.
    """
    fitted = Preprocessor()
    if not config.enabled or not samples:
        return fitted
    masks = [stained(sample)[::3, ::3] for sample in samples]

    def tissue(preprocessor: Preprocessor) -> np.ndarray:
        parts = [
            preprocessor.recolour(sample)[::3, ::3][mask] for sample, mask in zip(samples, masks, strict=True)
        ]
        return np.concatenate(parts)

    pixels = tissue(fitted)
    if len(pixels) < _FEWEST_PIXELS or pixels.std(axis=0).max() < _LEAST_SPREAD:
        return fitted
    restaining = _restaining(optical_density(pixels[None])[0]) if config.macenko else None
    fitted = Preprocessor(restaining, config.median)
    if config.equalise:
        fitted = replace(
            fitted, brightness=_equalising(cv2.cvtColor(tissue(fitted)[None], cv2.COLOR_RGB2GRAY)[0])
        )
    if config.standardise:
        pixels = tissue(fitted)
        deviation = np.maximum(pixels.std(axis=0), _LEAST_SPREAD)
        fitted = replace(
            fitted, mean=pixels.mean(axis=0).astype(np.float32), deviation=deviation.astype(np.float32)
        )
    return fitted


def macenko_stains(density: np.ndarray) -> np.ndarray | None:
    """(N, 3) densities of tissue → (2, 3) unit vectors of hematoxylin and eosin, or None for one stain."""
    plane = np.linalg.eigh(density.T.astype(float) @ density)[1][:, [2, 1]].T  # The top two singular vectors.
    plane[0] *= np.sign(plane[0].sum())
    low, high = np.percentile(np.arctan2(density @ plane[1], density @ plane[0]), [1, 99])
    if high - low < _LEAST_ANGLE:
        return None
    stains = np.array([[np.cos(low), np.sin(low)], [np.cos(high), np.sin(high)]]) @ plane
    return stains[np.argsort(-stains[:, 0])]  # Hematoxylin absorbs more red.


def _restaining(density: np.ndarray) -> np.ndarray | None:
    stains = macenko_stains(density)
    if stains is None:
        return None
    unmix = np.linalg.pinv(stains)
    gains = _TARGET_AMOUNTS / np.maximum(np.percentile(density @ unmix, 99, axis=0), _BETA)
    return unmix * gains @ STAIN_VECTORS[:2]


def _equalising(grey: np.ndarray) -> np.ndarray:
    """The table that spreads `grey` evenly from black to its lightest level, and leaves lighter glass."""
    lightest = np.percentile(grey, 99.5)
    spread = np.cumsum(np.bincount(grey, minlength=256)) / len(grey) * lightest
    return np.rint(np.where(np.arange(256) > lightest, np.arange(256), spread)).astype(np.uint8)
