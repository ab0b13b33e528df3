"""Evening out the light of a photo, which a microscope's lamp and lens make darker or tinted to one side."""

import cv2
import numpy as np

from gsnhv_jax.tiling.finder import is_stained, largest, smallest

_MOST_SIDE = 256  # Of the picture that the light is fitted to.
_FLAT = np.ones((3, 3), np.uint8)
_MOST_STEP = 4  # Grey levels across even pixels.
_LEAST_SHARE = 0.02  # Of the picture, that must be one piece of glass.
_CLOSE, _LEAST_SHADING = 0.02, 0.03  # In the logarithm of brightness.
_ROUNDS = 3


def evenly_lit(rgb: np.ndarray) -> np.ndarray:
    """A thumbnail as if all its glass were as bright as the brightest. Itself, if the glass shows no shading.

    The light is a smooth surface through the largest even piece, and then through all that lies on it.
    """
    step = -(-max(rgb.shape[:2]) // _MOST_SIDE)
    small = np.ascontiguousarray(rgb[::step, ::step])
    even = (largest(cv2.morphologyEx(small, cv2.MORPH_GRADIENT, _FLAT)) <= _MOST_STEP) & (
        smallest(small) > 30
    )
    even &= smallest(small) < 255  # Fill, or overexposed.
    pieces = np.asarray(cv2.connectedComponents(even.view(np.uint8), connectivity=4)[1], np.int32)
    sizes = np.bincount(pieces[even], minlength=1)
    glass = (pieces == sizes.argmax()).ravel()
    if sizes.max() < _LEAST_SHARE * even.size or is_stained(np.median(small.reshape(-1, 3)[glass], axis=0)):
        return rgb

    y, x = np.indices(even.shape).reshape(2, -1) / max(even.shape) - 0.5
    terms = np.column_stack([x**i * y**j for i in range(5) for j in range(5 - i)])
    brightness = np.log(np.maximum(small.reshape(-1, 3), 1), dtype=float)
    for _ in range(_ROUNDS):
        light = terms @ np.linalg.lstsq(terms[glass], brightness[glass], rcond=1e-3)[0]
        fitted, glass = glass, glass | (even.ravel() & (largest(np.abs(brightness - light)) < _CLOSE))
    low, high = light[fitted].min(axis=0), light[fitted].max(axis=0)
    if np.ptp(np.quantile(light[fitted], (0.05, 0.95), axis=0), axis=0).max() < _LEAST_SHADING:
        return rgb
    # Far from any glass the surface is a guess, so it goes no further than it was seen to.
    gain = np.exp(high - light.clip(low, high)).astype(np.float32).reshape(small.shape)
    return cv2.multiply(rgb, cv2.resize(gain, rgb.shape[1::-1]), dtype=cv2.CV_8U)
