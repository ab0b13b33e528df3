"""From maps to nuclei: markers, a watershed, and class probabilities (section 3.2). Imports no JAX.

Every step has fixed thresholds and a short reach, so a nucleus does not depend on the rest of its tile.
"""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from gsnhv_jax.nuclei.watershed import flood

TYPE_STRIDE = 4
"""Pixels a side that one entry of the type map covers."""

_ENERGY_LEVELS = 4
_SMOOTHING_UM = 0.2


class TileMaps(NamedTuple):
    """A tile's predictions on the host, as float32.

    Attributes:
        nucleus: (H, W) probability of being in a nucleus.
        horizontal: (H, W) offset from the centroid along x, from -1 to 1.
        vertical: The same along y.
        core: (H, W) depth inside a nucleus, from 0 to 1; a network without it gives `nucleus` again.
        types: (H / 4, W / 4, classes) probabilities, sizes rounded up.
    """

    nucleus: np.ndarray
    horizontal: np.ndarray
    vertical: np.ndarray
    core: np.ndarray
    types: np.ndarray

    def crop(self, rows: slice, columns: slice) -> "TileMaps":
        """The maps of a window. Types are exact where it starts at a multiple of 4."""
        nucleus, horizontal, vertical, core = (plane[rows, columns] for plane in self[:4])
        top, left = (rows.start or 0) // TYPE_STRIDE, (columns.start or 0) // TYPE_STRIDE
        height, width = nucleus[::TYPE_STRIDE, ::TYPE_STRIDE].shape
        return TileMaps(
            nucleus, horizontal, vertical, core, self.types[top : top + height, left : left + width]
        )


@dataclass(frozen=True)
class WatershedConfig:
    """Thresholds of the post-processing. Training tunes them on its validation images.

    Attributes:
        nucleus_threshold: The paper's h: pixels with a higher probability are in a nucleus.
        marker_threshold: Markers are where `core - edge_weight * edge` is higher.
        peak_threshold: A marker counts only if it rises above this somewhere.
        edge_weight: How much an edge in the HV maps counts against a marker, in µm.
        opening_um: Markers are opened with a disc of this diameter, which parts those joined by a thread.
        min_marker_um2: Smaller markers are dropped, and with them any nucleus that has no other.
        min_area_um2: Smaller nuclei are dropped.
        paper_k: If set, use Eq. 9 to 11 as written, with this k per µm: markers are the nucleus pixels
            whose edge is at most k, and the energy is binary.
    """

    nucleus_threshold: float = 0.5
    marker_threshold: float = 0.4
    peak_threshold: float = 0.55
    edge_weight: float = 1.0
    opening_um: float = 0.0
    min_marker_um2: float = 0.5
    min_area_um2: float = 2.0
    paper_k: float | None = None


def edge_strength(maps: TileMaps, mpp: float) -> np.ndarray:
    """Eq. 9, per µm: how steeply H falls along x or V along y. Inside a nucleus both rise, and it is 0."""
    per_um = -1 / (8 * mpp)  # Sobel's kernel gives 8 times the slope.
    along_x = cv2.Sobel(maps.horizontal, -1, 1, 0, scale=per_um, borderType=cv2.BORDER_REPLICATE)
    along_y = cv2.Sobel(maps.vertical, -1, 0, 1, scale=per_um, borderType=cv2.BORDER_REPLICATE)
    return np.maximum(np.maximum(along_x, along_y, out=along_x), 0, out=along_x)


def label_nuclei(maps: TileMaps, config: WatershedConfig, mpp: float) -> np.ndarray:
    """(H, W) int32 labels with ids 1..N, for maps at `mpp` µm per pixel. Each nucleus is 4-connected."""
    inside = maps.nucleus > config.nucleus_threshold
    height: np.ndarray
    if config.paper_k is not None:
        height, threshold = (edge_strength(maps, mpp) <= config.paper_k).astype(np.float32), 0.5  # Eq. 11
    else:
        height = cv2.scaleAdd(edge_strength(maps, mpp), -config.edge_weight, maps.core)
        height, threshold = cv2.GaussianBlur(height, (0, 0), _SMOOTHING_UM / mpp), config.marker_threshold

    seeds: np.ndarray = (inside & (height > threshold)).view(np.uint8)  # Eq. 10
    if radius := int(config.opening_um / mpp / 2):
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)
        seeds = cv2.morphologyEx(seeds, cv2.MORPH_OPEN, disc)
    markers = cv2.connectedComponents(seeds, connectivity=4, ltype=cv2.CV_32S)[1]

    # From here on only the pixels inside nuclei are visited, a fifth or so of the tile.
    pixels = np.flatnonzero(inside)
    owner, heights = markers.ravel()[pixels], height.ravel()[pixels]
    areas = np.bincount(owner, minlength=1)
    peaked = np.bincount(owner[heights > config.peak_threshold], minlength=len(areas)) > 0
    markers.ravel()[pixels] = owner = _renumbered(owner, peaked & (areas >= config.min_marker_um2 / mpp**2))
    pending = owner == 0
    depth = np.clip((threshold - heights[pending]) * (_ENERGY_LEVELS / threshold), 0, _ENERGY_LEVELS - 1)
    labels = flood(markers, pixels[pending], depth.astype(np.uint8))
    owner = labels.ravel()[pixels]
    large = np.bincount(owner, minlength=1) >= max(config.min_area_um2 / mpp**2, 1)
    labels.ravel()[pixels] = _renumbered(owner, large)
    _fill_holes(labels)
    return labels


def _renumbered(ids: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """`ids` counted from 1 again, with 0 where `kept[id]` is false."""
    return np.append(np.int32(0), np.cumsum(kept[1:], dtype=np.int32) * kept[1:]).take(ids)


def _fill_holes(labels: np.ndarray) -> None:
    """Give each nucleus the background that it alone encloses, such as a pale centre."""
    contours, tree = cv2.findContours((labels > 0).view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
    for index in np.flatnonzero(tree[0, :, 3] >= 0).tolist() if contours else ():
        columns, rows = contours[index][:, 0].T
        rim = labels[rows, columns]
        if (rim == rim[0]).all():
            x, y, width, height = cv2.boundingRect(contours[index])
            hole = cv2.fillPoly(np.zeros((height, width), np.uint8), [contours[index]], 1, offset=(-x, -y))  # type: ignore[call-overload]
            window = labels[y : y + height, x : x + width]
            window[(hole > 0) & (window == 0)] = rim[0]


def class_probabilities(maps: TileMaps, labels: np.ndarray, *, by_logits: bool = False) -> np.ndarray:
    """(N, classes) float32: the mean of the type map over each nucleus of `labels`, whose ids are 1..N.

    `by_logits` averages before the softmax, which gives what a linear head makes of the nucleus's embedding.
    """
    flat = labels.ravel()
    pixels = np.flatnonzero(flat > 0)
    ids = flat[pixels].astype(np.intp) - 1
    rows = pixels // labels.shape[1]
    cells = rows // TYPE_STRIDE * maps.types.shape[1] + (pixels - rows * labels.shape[1]) // TYPE_STRIDE
    types = np.log(np.maximum(maps.types, np.finfo(np.float32).tiny)) if by_logits else maps.types
    sums = np.column_stack([np.bincount(ids, plane.take(cells)) for plane in np.moveaxis(types, -1, 0)])
    if by_logits:
        sums = np.exp((sums - sums.max(axis=1, keepdims=True)) / np.bincount(ids)[:, None])
    return (sums / np.maximum(sums.sum(1, keepdims=True), 1e-9)).astype(np.float32)
