"""The ways in which another lab's images are worse, for measuring how much accuracy survives them."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from gsnhv_jax.data.augment import through_codec

MPP_AT_20X = 0.5


def at_20x(rgb: np.ndarray, mpp: float) -> tuple[np.ndarray, float]:
    """The image as a 20x scanner sees it. One that is no finer than that stays as it is."""
    scale = min(mpp / MPP_AT_20X, 1)
    size = [max(round(side * scale), 1) for side in rgb.shape[1::-1]]
    return cv2.resize(rgb, size, interpolation=cv2.INTER_AREA), mpp / scale


def scale_density(rgb: np.ndarray, mpp: float, *, factor: float) -> tuple[np.ndarray, float]:
    """Multiply optical density, -log(transmittance), as a thicker or paler section does."""
    return cv2.LUT(rgb, np.rint(255 * np.linspace(0, 1, 256) ** factor).astype(np.uint8)), mpp


def blur(rgb: np.ndarray, mpp: float, *, sigma: float) -> tuple[np.ndarray, float]:
    """A Gaussian blur of `sigma` pixels."""
    return cv2.GaussianBlur(rgb, (0, 0), sigma), mpp


def jpeg(rgb: np.ndarray, mpp: float, *, quality: int) -> tuple[np.ndarray, float]:
    """A round trip through JPEG."""
    return through_codec(rgb, quality), mpp


# Each takes (H, W, 3) uint8 RGB with its µm/px, and returns the same.
DEGRADATIONS: dict[str, Callable[[np.ndarray, float], tuple[np.ndarray, float]]] = {
    "20x": at_20x,
    "density doubled": partial(scale_density, factor=2),
    "density halved": partial(scale_density, factor=0.5),
    "blur 1.5 px": partial(blur, sigma=1.5),
    "JPEG quality 50": partial(jpeg, quality=50),
}
