"""All the features of a batch of candidates."""

import cv2
import numpy as np

from gsnhv_jax.mitosis.candidates import hematoxylin
from gsnhv_jax.mitosis.features.backbone import Backbone
from gsnhv_jax.mitosis.features.shape import dense_objects, shape_features
from gsnhv_jax.mitosis.features.texture import gabor_features, hsi_features, lbp_features

_SHAPE_SIDE = 48  # Pixels: room for the largest figure.
_TEXTURE_SIDE = 24  # Mostly chromatin.


def handmade_features(crops: np.ndarray) -> np.ndarray:
    """(N, S, S, 3) uint8, S ≥ 48 → (N, 115) float32: LBP, Gabor, HSI and shape."""
    cell, centre = _middle(crops, _SHAPE_SIDE), _middle(crops, _TEXTURE_SIDE)
    grey = cv2.cvtColor(centre.reshape(-1, _TEXTURE_SIDE, 3), cv2.COLOR_RGB2GRAY).reshape(centre.shape[:3])
    objects = dense_objects(hematoxylin(cell))
    parts = [lbp_features(grey), gabor_features(grey), hsi_features(cell, objects), shape_features(objects)]
    return np.hstack(parts, dtype=np.float32)


def describe_crops(crops: np.ndarray, standardised: np.ndarray, backbone: Backbone | None) -> dict:
    """What no training changes, and so can be cached: "handmade" features and the "backbone"'s outputs."""
    deep = {"backbone": backbone(standardised)._asdict()} if backbone else {}
    return {"handmade": handmade_features(crops), **deep}


def _middle(crops: np.ndarray, side: int) -> np.ndarray:
    margin = (crops.shape[1] - side) // 2
    return crops[:, margin : margin + side, margin : margin + side]
