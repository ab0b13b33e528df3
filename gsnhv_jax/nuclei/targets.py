"""What the network learns to predict from a label image."""

import cv2
import numpy as np

from gsnhv_jax.data.patches import MARGIN, Patch

_CORE_DEPTH = 6.0  # Pixels from the outline at which the core's ramp reaches 1, in all but small nuclei.
_CONTACT_REACH = 7  # Side in pixels of the window in which two nuclei count as touching.
_RIM = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (9, 9))
_USUAL_AREA = 350  # Pixels.


def hv_maps(labels: np.ndarray) -> np.ndarray:
    """(H, W) labels to (H, W, 2) float32: horizontal, then vertical offset from each nucleus's centroid.

    The negative and the positive side of a nucleus are each scaled to reach -1 and 1. Background is 0.
    """
    pixels = np.flatnonzero(labels > 0)
    ids = labels.ravel()[pixels].astype(np.intp)
    area = np.maximum(np.bincount(ids), 1)
    maps = np.zeros((labels.size, 2), np.float32)
    for channel, position in enumerate(np.divmod(pixels, labels.shape[1])[::-1]):
        offset = position - (np.bincount(ids, position) / area)[ids]
        side = 2 * ids + (offset > 0)
        reach = np.full(2 * len(area), 1e-6)
        np.maximum.at(reach, side, np.abs(offset))
        maps[pixels, channel] = offset / reach[side]
    return maps.reshape(*labels.shape, 2)


def core_map(labels: np.ndarray) -> np.ndarray:
    """(H, W) labels to float32 that rises from 0 at each nucleus's outline to 1 a few pixels inside."""
    ids = labels.astype(np.float32)
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    inside = (cv2.morphologyEx(ids, cv2.MORPH_GRADIENT, cross) == 0) & (labels > 0)
    pixels = np.flatnonzero(labels > 0)
    owner = labels.ravel()[pixels].astype(np.intp)
    depth = cv2.distanceTransform(inside.view(np.uint8), cv2.DIST_L2, 5).ravel()[pixels] + 0.5
    deepest = np.zeros(labels.max(initial=0) + 1, np.float32)
    np.maximum.at(deepest, owner, depth)
    core = np.zeros(labels.size, np.float32)
    core[pixels] = np.minimum(depth / np.minimum(0.8 * deepest, _CORE_DEPTH)[owner], 1)
    return core.reshape(labels.shape)


def contact_map(labels: np.ndarray) -> np.ndarray:
    """(H, W) labels to bool: the pixels that are close to two nuclei at once."""
    ids = labels.astype(np.float32)
    window = np.ones((_CONTACT_REACH, _CONTACT_REACH), np.uint8)
    return cv2.dilate(ids, window) > cv2.erode(np.where(labels > 0, ids, np.float32(np.inf)), window)


def evening_weights(labels: np.ndarray) -> np.ndarray:
    """For each id of `labels`, the float32 weight of its pixels with which all nuclei count about alike."""
    return np.clip(_USUAL_AREA / np.maximum(np.bincount(labels.ravel()), 1), 0.3, 3).astype(np.float32)


def training_example(patch: Patch) -> dict[str, np.ndarray]:
    """A patch's pixels and targets, as `joint_loss` takes them. Shapes are measured before the crop."""
    crop = (slice(MARGIN, -MARGIN),) * 2
    labels = patch.labels[crop]
    return {
        "rgb": patch.rgb,
        "valid": patch.valid,
        "shaped": patch.valid if patch.unsplit is None else patch.valid & ~patch.unsplit[labels],
        "nucleus": labels > 0,
        "hv": hv_maps(patch.labels)[crop],
        "core": core_map(patch.labels)[crop],
        "contact": contact_map(labels),
        "near": cv2.dilate((patch.labels > 0).view(np.uint8), _RIM)[crop] > 0,
        "evening": evening_weights(patch.labels)[labels],
        "types": patch.types.astype(np.int16)[labels],
    }
