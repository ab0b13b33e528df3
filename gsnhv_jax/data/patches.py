"""Augmented training patches from labelled images, with more of crowded places and rare classes."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from gsnhv_jax.classes import UNKNOWN_TYPE
from gsnhv_jax.data.augment import (
    AugmentConfig,
    degrade,
    in_palette,
    palette,
    random_blank,
    random_linear_map,
    restain,
    warp,
)
from gsnhv_jax.data.samples import Sample
from gsnhv_jax.threads import ordered_map

MARGIN = 32
"""Pixels of labels kept around a patch, so that a nucleus on its edge gets targets from its whole shape."""

_CACHE_BYTES = 4 << 30
_ON_A_NUCLEUS = 0.6  # The share of patches placed by a nucleus; the rest fall anywhere.
# The share that take another image's colours. A network would otherwise know each set by them, and what one
# set teaches would not carry over to the others' scanners.
_BORROWED_COLOURS = 0.45
_NOT_ANNOTATED = -1


class Patch(NamedTuple):
    """One augmented patch.

    Attributes:
        rgb: (S, S, 3) uint8.
        labels: (S + 2 * MARGIN, S + 2 * MARGIN) int32, with the source image's ids.
        types: The class of each of those ids, from 0 for background; -1 where unknown.
        valid: (S, S) bool, the pixels whose labels are known.
        unsplit: Whether each id may be several nuclei or part of one; None if no id is.
        restained: The same pixels as `rgb` with other changes of stain and focus, if they were asked for.
    """

    rgb: np.ndarray
    labels: np.ndarray
    types: np.ndarray
    valid: np.ndarray
    unsplit: np.ndarray | None = None
    restained: np.ndarray | None = None


class _Source(NamedTuple):
    rgb: np.ndarray
    labels: np.ndarray  # Float32, for OpenCV's warp.
    types: np.ndarray
    anchors: np.ndarray  # (N, 2) x, y of a pixel of each nucleus.
    places: np.ndarray  # (M, 2) x, y of a coarse grid of annotated pixels.
    scale: float  # Its pixels in one of the model's.
    unsplit: np.ndarray | None
    checked: tuple[np.ndarray, ...]  # What people made, which a resumed run must find unchanged.


class PatchSampler:
    """Draws patches at the model's scale. Images are kept in memory up to 4 GiB, and read again beyond that.

    Attributes:
        fingerprint: A checksum of the images and their labels.
    """

    def __init__(
        self,
        sets: Sequence[tuple[Sequence[Sample], float]],
        *,
        side: int,
        mpp: float,
        config: AugmentConfig,
        twice: bool = False,
    ) -> None:
        """`sets` are lists of samples, each with its weight in the mix; `mpp` is the model's µm per pixel.

        With `twice`, each patch is also `restained`.
        """
        self._twice = twice
        self._samples = [sample for samples, _ in sets for sample in samples]
        self._side, self._mpp, self._config = side, mpp, config

        areas, types, self.fingerprint = [], [], 0
        self._kept: dict[int, _Source] = {}
        self._palettes: list[np.ndarray] = []
        room = _CACHE_BYTES
        for index, source in enumerate(ordered_map(self._load, range(len(self._samples)))):
            areas.append(len(source.places) / source.scale**2)
            types.append(source.types[1:])
            self._palettes.append(palette(source.rgb))
            for array in source.checked:
                self.fingerprint = zlib.crc32(array.tobytes(), self.fingerprint)
            if (room := room - source.rgb.nbytes - source.labels.nbytes) >= 0:
                self._kept[index] = source

        known = np.concatenate(types)
        # Indexed by type, where -1 takes the last place. The root keeps a very rare class from taking over.
        counts = np.maximum(np.bincount(known[known >= 0]), 1)
        self._rarity = np.append(np.sqrt(counts.sum() / max(len(counts), 1) / counts), 1.0)

        set_of = np.repeat(np.arange(len(sets)), [len(samples) for samples, _ in sets])

        def by_set(amounts: list[float]) -> np.ndarray:
            totals = np.maximum(np.bincount(set_of, amounts), 1e-9)
            shares = np.array(amounts) * (np.array([weight for _, weight in sets]) / totals)[set_of]
            return shares / max(shares.sum(), 1e-9)

        # Halfway between by area and by nuclei: a few crowded images must not be all that is seen.
        crowding = [
            np.sqrt(area * self._rarity[kinds].sum()) for area, kinds in zip(areas, types, strict=True)
        ]
        self._by_area, self._by_nuclei = by_set(areas), by_set(crowding)

    def _load(self, index: int) -> _Source:
        image = self._samples[index].load()
        labels: np.ndarray = image.labels.astype(np.float32)
        rgb, scale = image.rgb, self._mpp / image.mpp
        if image.valid is not None:
            labels[~image.valid] = _NOT_ANNOTATED
        if scale > 1.5:  # The warp does not filter, so finer images are reduced first.
            rgb = cv2.resize(rgb, None, fx=1 / scale, fy=1 / scale, interpolation=cv2.INTER_AREA)
            labels, scale = cv2.resize(labels, rgb.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT), 1.0
        rows, columns = np.nonzero(labels > 0)
        places = np.argwhere(labels[::8, ::8] >= 0)[:, ::-1] * 8
        anchors = np.resize(places, (len(image.types) + 1, 2))  # For nuclei with no annotated pixel.
        anchors[labels[rows, columns].astype(np.intp)] = np.column_stack([columns, rows])
        types = np.append([UNKNOWN_TYPE], image.types)
        unsplit = None if image.unsplit is None else np.append(False, image.unsplit)
        # Outlines made from points may differ by a pixel on another machine.
        checked = (rgb, labels, types) if image.points is None else (rgb, image.points, types)
        return _Source(rgb, labels, types, anchors[1:], places, scale, unsplit, checked)

    def draw(self, rng: np.random.Generator) -> Patch:
        """A patch that depends on `rng` alone."""
        side, config = self._side, self._config
        on_nucleus = rng.random() < _ON_A_NUCLEUS and self._by_nuclei.any()
        index = int(rng.choice(len(self._samples), p=self._by_nuclei if on_nucleus else self._by_area))
        source = self._kept.get(index) or self._load(index)
        reach = side * source.scale / 2
        if on_nucleus:
            chances = self._rarity[source.types[1:]]
            centre = rng.choice(source.anchors, p=chances / chances.sum()) + rng.uniform(-0.7, 0.7, 2) * reach
        else:
            centre = rng.choice(source.places) + rng.uniform(0, 8, 2)
        size = np.array(source.labels.shape[::-1])
        # Some patches must cross an image's edge, but white corners would mark the sets of small images.
        inset = np.minimum(rng.uniform(0.7, 1.7) * reach, size / 2)
        centre = np.clip(centre, inset, size - inset)

        linear = random_linear_map(rng, config) * source.scale
        rgb = warp(source.rgb, linear, centre, side, outside=255, smooth=True)
        labels = warp(source.labels, linear, centre, side + 2 * MARGIN, outside=0, smooth=False).astype(
            np.int32
        )
        inner = labels[MARGIN:-MARGIN, MARGIN:-MARGIN]
        views = [self._recoloured(rgb, index, rng) for _ in range(1 + self._twice)]
        if rng.random() < config.blank:
            region, colour = random_blank(rng, side)
            inner[region] = 0
            for view in views:
                view[region] = colour
        rgb, *others = (degrade(view, rng, config.degrade) for view in views)
        return Patch(rgb, np.maximum(labels, 0), source.types, inner >= 0, source.unsplit, *others)

    def _recoloured(self, rgb: np.ndarray, index: int, rng: np.random.Generator) -> np.ndarray:
        strength = self._config.stain
        if rng.random() < _BORROWED_COLOURS * strength:
            # The brighter of two, as most slides come from scanners, which light them better than cameras.
            drawn = rng.choice(len(self._palettes), 2, p=self._by_area)
            other = min((self._palettes[lender] for lender in drawn), key=lambda ends: ends[0].sum())
            rgb, strength = in_palette(rgb, self._palettes[index], other), strength / 2
        return restain(rgb, rng, strength)
