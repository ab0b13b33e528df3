"""Outlines drawn on tissue, and pictures as files."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from gsnhv_jax.atomic import atomic_path
from gsnhv_jax.classes import UNCLASSIFIED, class_colours


def draw_outlines(
    rgb: np.ndarray, labels: np.ndarray, types: np.ndarray | None = None, class_names: Sequence[str] = ()
) -> np.ndarray:
    """A copy of (H, W, 3) `rgb` with the outer two pixels of each nucleus in its class's colour.

    A line of one pixel is lost on pink.

    Args:
        rgb: The tissue.
        labels: (H, W) ids 1..N.
        types: (N,) indices into `class_names`, or -1 where the class is unknown.
        class_names: All the classes.
    """
    if rgb.shape[:2] != labels.shape:
        raise ValueError(f"the image is {rgb.shape[:2]} but its labels are {labels.shape}")
    border = np.zeros(labels.shape, bool)
    for inner, outer in ((np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1])):
        differs = labels[inner] != labels[outer]
        border[inner] |= differs
        border[outer] |= differs
    border = cv2.dilate(border.view(np.uint8), cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))).view(bool)
    drawn = np.flatnonzero(border & (labels > 0))
    colours = np.vstack([class_colours(class_names), UNCLASSIFIED])
    overlay = np.array(rgb, order="C")
    overlay.reshape(-1, 3)[drawn] = colours[-1 if types is None else types[labels.take(drawn) - 1]]
    return overlay


def grey_outside(rgb: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """A copy of (H, W, 3) `rgb` that keeps its colour only where (H, W) `inside` is true."""
    grey = cv2.cvtColor(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY) // 2 + 100, cv2.COLOR_GRAY2RGB)
    return cv2.copyTo(rgb, inside.astype(np.uint8), grey)


def encode_image(rgb: np.ndarray, suffix: str) -> bytes:
    """(H, W, 3) uint8 as the content of a `.png` or `.jpg` file."""
    options = [cv2.IMWRITE_JPEG_QUALITY, 88] if suffix == ".jpg" else []
    return cv2.imencode(suffix, cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), options)[1].tobytes()


def write_png(path: Path, rgb: np.ndarray) -> None:
    """Write (H, W, 3) uint8 atomically."""
    with atomic_path(path) as partial:
        partial.write_bytes(encode_image(rgb, ".png"))
