"""Optical density, in which stains add up, and the colours of hematoxylin and eosin."""

import cv2
import numpy as np

_VECTORS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11]])
_VECTORS = np.vstack([_VECTORS, np.cross(*_VECTORS)])

STAIN_VECTORS = (_VECTORS / np.linalg.norm(_VECTORS, axis=1, keepdims=True)).astype(np.float32)
"""(3, 3): unit RGB densities of hematoxylin, eosin (Ruifrok and Johnston, 2001) and the rest, one a row."""

UNMIXING = np.linalg.inv(STAIN_VECTORS)
"""(3, 3): RGB densities times this are the amounts of those three."""

DENSITY_OF_LEVEL = -np.log(np.maximum(np.arange(256), 1) / 255).astype(np.float32)
"""(256,): the optical density, in natural-log units, of each 8-bit level."""


def optical_density(rgb: np.ndarray) -> np.ndarray:
    """(H, W, 3) uint8 to float32 natural-log optical density, 0 for white."""
    return cv2.LUT(rgb, DENSITY_OF_LEVEL)


def from_optical_density(density: np.ndarray) -> np.ndarray:
    """(H, W, 3) optical density back to uint8 RGB; negative densities are white."""
    return cv2.convertScaleAbs(np.exp(-density), alpha=255)
