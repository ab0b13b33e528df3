"""Masks in which touching nuclei are merged: which of their pieces may be several nuclei."""

from dataclasses import replace

import cv2
import numpy as np
from scipy.ndimage import find_objects

from gsnhv_jax.data.samples import LabelledImage

# Where two nuclei meet, the outline has a notch. One deeper than this is more than a wobble of the pen.
_NOTCH_UM = 0.55


def mark_clumps(image: LabelledImage) -> LabelledImage:
    """The image with each piece that has a notch or a hole marked as `unsplit`."""
    clumps = np.zeros(len(image.types), bool)
    for index, box in enumerate(find_objects(image.labels)):
        if box is None:
            continue
        piece = (image.labels[box] == index + 1).view(np.uint8)
        rings, _ = cv2.findContours(piece, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        hull = cv2.convexHull(rings[0])
        depth = max(cv2.pointPolygonTest(hull, point, True) for point in rings[0][:, 0].tolist())
        clumps[index] = len(rings) > 1 or depth * image.mpp > _NOTCH_UM
    return replace(image, unsplit=clumps)


def without_clumps(image: LabelledImage) -> LabelledImage:
    """The image for scoring: its `unsplit` pieces are not `valid`, since nobody knows their nuclei."""
    if image.unsplit is None:
        return image
    known = ~np.append(False, image.unsplit)[image.labels]
    return replace(image, valid=known if image.valid is None else known & image.valid)
