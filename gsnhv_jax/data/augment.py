"""Random changes of geometry, stain and focus that stand for other labs and scanners."""

from dataclasses import dataclass

import cv2
import numpy as np

from gsnhv_jax.errors import InputError
from gsnhv_jax.slides.stains import (
    DENSITY_OF_LEVEL,
    STAIN_VECTORS,
    UNMIXING,
    from_optical_density,
    optical_density,
)

_RELIT = 0.4  # The share of patches that are lit brighter, so that their lightest part is nearer to white.
_OVERSTAINED = 0.15  # And that are first stained as deeply as a thick section.
_DEEP_DENSITY = (1.5, 2.6)  # Of the darkest nuclei there, which are nearly black.
_DARKEST = 1.6  # A patch's mean density. Past it, too little shows to learn from.


@dataclass(frozen=True)
class AugmentConfig:
    """The range of augmentation. Flips and rotations by any angle are always on.

    Attributes:
        zoom: Scale varies by up to e to this power, either way.
        stretch: The same for the ratio of two perpendicular axes, which also shears.
        stain: Strength of the changes of stain, contrast and saturation; 0 for none.
        degrade: Probability of each of blur, halved resolution, sharpening, noise and compression.
        blank: Probability that glass, ink or a black border hides part of a patch.
    """

    zoom: float = 0.3
    stretch: float = 0.15
    stain: float = 1.0
    degrade: float = 0.15
    blank: float = 0.06

    def __post_init__(self) -> None:
        if max(self.degrade, self.blank) > 1:
            raise InputError("augment.degrade and augment.blank are probabilities, from 0 to 1")


def _vary(rng: np.random.Generator, reach: float, size: int | None = None) -> np.ndarray:
    """Factors between e^-reach and e^reach, most of them near 1."""
    return np.exp(reach * np.asarray(rng.triangular(-1, 0, 1, size)))


def random_linear_map(rng: np.random.Generator, config: AugmentConfig) -> np.ndarray:
    """A (2, 2) matrix from a patch's x, y to the source's: a flip, a stretch, a rotation and a zoom."""

    def rotation() -> np.ndarray:
        angle = rng.uniform(0, 2 * np.pi)
        return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])

    stretch = _vary(rng, config.stretch)
    axes = np.diag([stretch * rng.choice([-1, 1]), 1 / stretch])
    return _vary(rng, config.zoom) * rotation() @ axes @ rotation()


def warp(
    image: np.ndarray, linear: np.ndarray, centre: np.ndarray, side: int, *, outside: float, smooth: bool
) -> np.ndarray:
    """The `side`² patch of `image` around `centre` (x, y as pixel indices) under the map `linear`.

    Args:
        outside: The value beyond the image.
        smooth: Interpolate, for pixels; otherwise take the nearest, for labels.
    """
    shift = centre - linear @ np.full(2, (side - 1) / 2)
    return cv2.warpAffine(
        image,
        np.column_stack([linear, shift]),
        (side, side),
        flags=(cv2.INTER_CUBIC if smooth else cv2.INTER_NEAREST) | cv2.WARP_INVERSE_MAP,
        borderValue=(outside,) * 3,
    )


def palette(rgb: np.ndarray) -> np.ndarray:
    """(2, 3): the optical density of the lightest fiftieth of (H, W, 3) uint8 pixels, and of the darkest."""
    density = optical_density(np.ascontiguousarray(rgb[::4, ::4])).reshape(-1, 3)
    ends = np.array_split(density[np.argsort(density.sum(axis=1))], min(50, len(density)))
    return np.stack([ends[0].mean(axis=0), ends[-1].mean(axis=0)])


def in_palette(rgb: np.ndarray, own: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Part of an image whose `palette` is `own`, with the glass and the nuclei of another's."""
    own_range, other_range = (np.maximum(darkest - lightest, 0.1) for lightest, darkest in (own, other))
    density = (DENSITY_OF_LEVEL[None, :, None] - own[0]) * (other_range / own_range).clip(0.5, 2) + other[0]
    return cv2.LUT(rgb, from_optical_density(density))


def overstain(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(H, W, 3) uint8 with more hematoxylin, and a little more eosin, unless it is that dark already."""
    density = optical_density(rgb)
    darkest = cv2.blur(density, (5, 5)).sum(axis=2).max() / 3
    factor = np.clip(rng.uniform(*_DEEP_DENSITY) / max(darkest, 0.1), 1, 3)
    amounts = np.diag([factor, factor ** rng.uniform(0, 0.7), 1])
    return from_optical_density(cv2.transform(density, (UNMIXING @ amounts @ STAIN_VECTORS).T).clip(0))


def restain(rgb: np.ndarray, rng: np.random.Generator, strength: float) -> np.ndarray:
    """Change the light, each stain's amount and colour, the contrast and saturation of (H, W, 3) uint8."""
    amounts = np.diag(_vary(rng, 0.7 * strength, 3))
    vectors = STAIN_VECTORS + rng.normal(0, 0.07 * strength, (3, 3))
    saturation = _vary(rng, 0.5 * strength)
    toward_grey = saturation * np.eye(3) + (1 - saturation) / 3
    density = optical_density(rgb)
    darkest = max(_DARKEST, density.mean())
    if rng.random() < _OVERSTAINED * strength:
        density = optical_density(overstain(rgb, rng))
    if rng.random() < _RELIT * strength:
        # A camera's glass is grey or tinted. A network would otherwise know each set by that.
        lightest = cv2.resize(density, (16, 16), interpolation=cv2.INTER_AREA).min(axis=(0, 1))
        density -= np.float32(rng.uniform(0.3, 0.9)) * np.minimum(lightest, 1.5 * lightest.min())
    density = cv2.transform(density, (UNMIXING @ amounts @ vectors @ toward_grey).T)
    # The power turns about a typical density of tissue, so that it changes contrast and not darkness.
    typical = 0.6
    density = np.maximum(density / typical, 1e-4) ** np.float32(
        _vary(rng, 0.45 * strength) * (1 + 0.05 * strength)
    )
    gain = np.float32(min(typical * _vary(rng, strength), darkest / density.mean()))
    return from_optical_density(gain * density + rng.normal(0, 0.03 * strength, 3).astype(np.float32))


def degrade(rgb: np.ndarray, rng: np.random.Generator, probability: float) -> np.ndarray:
    """Apply each of blur, halved resolution, sharpening, noise and compression with `probability`."""
    blur, halve, sharpen, noise, compress = rng.random(5) < probability
    size = rgb.shape[1::-1]
    if blur:
        rgb = cv2.GaussianBlur(rgb, (0, 0), rng.uniform(0.5, 2.0))
    if halve:
        factor = 1 / rng.uniform(1.5, 2.8)
        rgb = cv2.resize(cv2.resize(rgb, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA), size)
    if sharpen:
        amount = rng.uniform(0.3, 1.5)
        rgb = cv2.addWeighted(rgb, 1 + amount, cv2.GaussianBlur(rgb, (0, 0), 1.5), -amount, 0)
    if noise:
        grain = rng.standard_normal(rgb.shape, np.float32) * np.float32(rng.uniform(1, 7))
        rgb = np.clip(rgb + grain + 0.5, 0, 255).astype(np.uint8)
    if compress:
        rgb = through_codec(rgb, int(rng.integers(30, 90)), webp=rng.random() < 0.3)
    return rgb


def through_codec(rgb: np.ndarray, quality: int, *, webp: bool = False) -> np.ndarray:
    """(H, W, 3) uint8 as it comes back from a JPEG or WebP file."""
    suffix, option = (".webp", cv2.IMWRITE_WEBP_QUALITY) if webp else (".jpg", cv2.IMWRITE_JPEG_QUALITY)
    encoded = cv2.imencode(suffix, rgb[..., ::-1], [option, quality])[1]
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB))


def random_blank(rng: np.random.Generator, side: int) -> tuple[np.ndarray, np.ndarray]:
    """A (side, side) bool region, a half-plane or a wide disc, and a colour of glass, black or ink for it."""
    y, x = np.ogrid[:side, :side]
    centre = rng.uniform(-0.2, 1.2, 2) * side
    if rng.random() < 0.6:
        angle = rng.uniform(0, 2 * np.pi)
        region = (x - centre[0]) * np.cos(angle) + (y - centre[1]) * np.sin(angle) > 0
    else:
        region = np.hypot(x - centre[0], y - centre[1]) < rng.uniform(70, 250)
    colours = [
        np.full(3, rng.integers(215, 256)),
        np.full(3, rng.integers(0, 2) * 25),
        rng.integers(0, 200, 3),
    ]
    return region, colours[rng.integers(3)].astype(np.uint8)
