"""From maps to nuclei: markers, a watershed, and class probabilities (section 3.2). Imports no JAX.

Every step has fixed thresholds and a short reach, so a nucleus does not depend on the rest of its tile.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np

from gsnhv_jax.nuclei.watershed import flood

TYPE_STRIDE = 4
"""Pixels a side that one entry of the type map covers."""

Array = Any  # Of NumPy or JAX.

_ENERGY_LEVELS = 4
_MARKER, _PEAK = _ENERGY_LEVELS + 1, _ENERGY_LEVELS + 2
_SMOOTHING_UM = 0.2


class TileMaps(NamedTuple):
    """A tile's predictions, as float32.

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


class Thresholds(NamedTuple):
    """A `WatershedConfig`'s part in the pixel-wise steps, as arrays: others then need no new compilation."""

    nucleus: Array
    marker: Array
    peak: Array
    edge_weight: Array
    paper_k: Array | None
    mpp: Array
    smoothing: Array  # The taps of a Gaussian.

    @classmethod
    def of(cls, config: WatershedConfig, mpp: float) -> "Thresholds":
        """For maps at `mpp` µm per pixel."""
        sigma, is_paper = _SMOOTHING_UM / mpp, config.paper_k is not None
        return cls(
            np.float32(config.nucleus_threshold),
            np.float32(0.5 if is_paper else config.marker_threshold),
            np.float32(config.peak_threshold),
            np.float32(config.edge_weight),
            np.float32(config.paper_k) if is_paper else None,
            np.float32(mpp),
            cv2.getGaussianKernel(2 * math.ceil(3 * sigma) + 1, sigma, cv2.CV_32F).ravel(),
        )


class TileLevels(NamedTuple):
    """All that the host needs of a tile, in about two bytes a pixel.

    Attributes:
        levels: (H, W) uint8. 0 is background; 1 to 4 are nucleus, and flooded from 4 down; 5 is a marker,
            and 6 its peak.
        types: As in `TileMaps`.
    """

    levels: np.ndarray
    types: np.ndarray


def tile_maps(nucleus: Array, hv: Array, core: Array | None, types: Array | None) -> TileMaps:
    """From one tile's `NucleiMaps`, as NumPy or JAX arrays whose sides are multiples of 4."""
    xp = nucleus.__array_namespace__()
    middle = slice(TYPE_STRIDE // 2, None, TYPE_STRIDE)
    logits = xp.zeros_like(nucleus[middle, middle, None]) if types is None else types[middle, middle]
    odds = xp.exp(logits - xp.max(logits, axis=-1, keepdims=True))
    inside, depth = (xp.tanh(plane / 2) / 2 + 0.5 for plane in (nucleus, nucleus if core is None else core))
    return TileMaps(inside, hv[..., 0], hv[..., 1], depth, odds / xp.sum(odds, axis=-1, keepdims=True))


def edge_strength(maps: TileMaps, mpp: Array) -> Array:
    """Eq. 9, per µm: how steeply H falls along x or V along y. Inside a nucleus both rise, and it is 0."""
    xp = maps.nucleus.__array_namespace__()
    fall, mean = np.array([0.5, 0, -0.5], np.float32) / mpp, np.array([0.25, 0.5, 0.25], np.float32)  # Sobel.
    steepest = xp.maximum(_filtered(maps.horizontal, mean, fall), _filtered(maps.vertical, fall, mean))
    return xp.maximum(steepest, 0)


def tile_levels(maps: TileMaps, thresholds: Thresholds) -> TileLevels:
    """The pixel-wise steps, on NumPy or JAX arrays: inside a compiled program they run on the device."""
    xp = maps.nucleus.__array_namespace__()
    edge = edge_strength(maps, thresholds.mpp)
    if thresholds.paper_k is not None:
        height = xp.astype(edge <= thresholds.paper_k, xp.float32)  # Eq. 11
    else:
        height = maps.core - thresholds.edge_weight * edge
        height = _filtered(height, thresholds.smoothing, thresholds.smoothing)
    steps = [thresholds.marker * step / _ENERGY_LEVELS for step in range(1, _ENERGY_LEVELS + 1)]  # Eq. 10
    levels = xp.astype(height > xp.maximum(thresholds.peak, thresholds.marker), xp.uint8) + 1
    for step in steps:
        levels = levels + (height > step)
    return TileLevels(levels * (maps.nucleus > thresholds.nucleus), maps.types)


def _filtered(plane: Array, down: Array, across: Array) -> Array:
    """(H, W) correlated with an odd number of taps along each axis. Beyond its edges it repeats."""
    if isinstance(plane, np.ndarray):
        return cv2.sepFilter2D(plane, -1, across, down, borderType=cv2.BORDER_REPLICATE)
    height, width = plane.shape
    padded: Array = plane.__array_namespace__().pad(
        plane, [(len(down) // 2,) * 2, (len(across) // 2,) * 2], "edge"
    )
    padded = sum(down[row] * padded[row : row + height] for row in range(len(down)))
    return sum(across[column] * padded[:, column : column + width] for column in range(len(across)))


def label_nuclei(maps: TileMaps, config: WatershedConfig, mpp: float) -> np.ndarray:
    """(H, W) int32 labels with ids 1..N, for maps at `mpp` µm per pixel. Each nucleus is 4-connected."""
    return label_levels(tile_levels(maps, Thresholds.of(config, mpp)).levels, config, mpp)


def label_levels(levels: np.ndarray, config: WatershedConfig, mpp: float) -> np.ndarray:
    """The steps of `label_nuclei` that follow `tile_levels`."""
    seeds: np.ndarray = (levels >= _MARKER).view(np.uint8)
    if radius := int(config.opening_um / mpp / 2):
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)
        seeds = cv2.morphologyEx(seeds, cv2.MORPH_OPEN, disc)
    markers = cv2.connectedComponents(seeds, connectivity=4, ltype=cv2.CV_32S)[1]

    # From here on only the pixels inside nuclei are visited, a fifth or so of the tile.
    inside = levels > 0
    pixels = np.flatnonzero(inside)
    owner, heights = markers.take(pixels).astype(np.intp), np.ravel(levels).take(pixels)
    areas = np.bincount(owner, minlength=1)
    peaked = np.bincount(owner.compress(heights == _PEAK), minlength=len(areas)) > 0
    owner = _renumbered(owner, peaked & (areas >= config.min_marker_um2 / mpp**2))

    # A clump with one marker is all its own, so only those with several are flooded.
    count, clumps = cv2.connectedComponents(inside.view(np.uint8), connectivity=4, ltype=cv2.CV_32S)
    clump = clumps.take(pixels).astype(np.intp)
    clump_of = np.zeros(owner.max(initial=0) + 1, np.intp)
    clump_of[owner] = clump
    held, sole = np.bincount(clump_of[1:], minlength=count), np.zeros(count, np.int32)
    sole[clump_of[1:]] = np.arange(1, len(clump_of))
    markers.ravel()[pixels] = np.maximum(owner, (sole * (held == 1)).take(clump))
    pending = np.flatnonzero((owner == 0) & (held > 1).take(clump))
    energy = _ENERGY_LEVELS - np.minimum(heights.take(pending), _ENERGY_LEVELS)
    labels = flood(markers, pixels.take(pending), energy)
    owner = labels.take(pixels)
    large = np.bincount(owner, minlength=1) >= max(config.min_area_um2 / mpp**2, 1)
    if not large[1:].all():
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


def class_probabilities(
    maps: TileMaps | TileLevels, labels: np.ndarray, *, by_logits: bool = False
) -> np.ndarray:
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
