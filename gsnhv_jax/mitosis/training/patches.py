"""Augmented patches around spots, made so that nothing but the cell at the spot tells its class."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from gsnhv_jax.data.augment import (
    AugmentConfig,
    degrade,
    overstain,
    random_blank,
    random_linear_map,
    restain,
    through_codec,
    warp,
)
from gsnhv_jax.mitosis.training.frames import PreparedFrame
from gsnhv_jax.mitosis.training.spots import Sampler, Spots

_TRANSPLANT_RADIUS = (15, 22)  # Pixels: about a dividing cell.
_TRANSPLANT_FEATHER = 6
_DARKNESS_MATCHED = 0.3  # A transplant takes its host's hue, but little of its darkness, which is evidence.
_AS_IF_20X = 0.5  # Share of the patches from crops and unlabelled tissue that get a 20x scan's faults.
# Share of those from unlabelled tissue that are stained deeply. In such a slide many a nucleus is as dark
# as a mitosis, which the candidates, found under ordinary stains, would not show.
_DEEPLY_STAINED = 0.4


class Patch(NamedTuple):
    """One example.

    Attributes:
        pixels: (S, S, 3) float32, standardised.
        label: Whether its spot is a mitosis.
        mitoses: (N, 2) x, y from its centre, of all in and around it.
        shows: (S, S) bool, false where augmentation has laid glass or ink over the tissue.
    """

    pixels: np.ndarray
    label: bool
    mitoses: np.ndarray
    shows: np.ndarray


@dataclass(frozen=True)
class Patches:
    """Draws patches of `side` pixels, whose spot lies up to `jitter` pixels from the centre either way.

    In the share `transplant` of them, the spot's cell is set among another spot's surroundings.
    """

    frames: Sequence[PreparedFrame]
    spots: Spots
    sampler: Sampler
    side: int
    jitter: float
    augment: AugmentConfig
    transplant: float

    def __call__(self, rng: np.random.Generator) -> Patch:
        row, at = self.sampler(rng), rng.uniform(-self.jitter, self.jitter, 2)
        rgb, mitoses = self._cut(row, at, rng)
        if rng.random() < self.transplant:
            host, its_mitoses = self._cut(self.sampler(rng), at, rng)
            radius, offsets = rng.uniform(*_TRANSPLANT_RADIUS), np.arange(self.side) - (self.side - 1) / 2
            inside = radius - np.hypot(offsets - at[0], offsets[:, None] - at[1])
            kept = np.clip(inside / _TRANSPLANT_FEATHER + 0.5, 0, 1).astype(np.float32)
            rgb = cv2.blendLinear(_in_colours_of(rgb, host), host, kept, 1 - kept)
            moved, stayed = (np.hypot(*(points - at).T) < radius for points in (mitoses, its_mitoses))
            mitoses = np.vstack([mitoses[moved], its_mitoses[~stayed]])
        frame = self.frames[self.spots.frame[row]]
        if frame.listed.kind == "unlabelled" and rng.random() < _DEEPLY_STAINED * (self.augment.stain > 0):
            rgb = overstain(rgb, rng)
        rgb = restain(rgb, rng, self.augment.stain)
        hidden = np.zeros((self.side, self.side), bool)
        if rng.random() < self.augment.blank:
            hidden, colour = random_blank(rng, self.side)
            rgb[hidden] = colour
        pixels = frame.preprocessor.standardise(degrade(rgb, rng, self.augment.degrade))
        return Patch(pixels, self.spots.label[row], mitoses, ~hidden)

    def _cut(self, row: int, at: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A turned and zoomed uint8 patch with the spot at `at`, and the mitoses; both from its centre."""
        frame, linear = self.frames[self.spots.frame[row]], random_linear_map(rng, self.augment)
        centre = self.spots.xy[row] - linear @ at
        reach, corner = int(np.abs(linear).sum(axis=1).max() * self.side / 2) + 4, np.floor(centre)
        rgb = frame.around(corner, 2 * reach)
        # Sets differ in sharpness and compression, by which a network would otherwise know them.
        if self.augment.degrade and not frame.whole and rng.random() < _AS_IF_20X:
            rgb = through_codec(
                cv2.GaussianBlur(rgb, (5, 5), rng.uniform(0.2, 0.7)), int(rng.integers(70, 92))
            )
        rgb = warp(rgb, linear, centre - corner + reach - 0.5, self.side, outside=255, smooth=True)
        return rgb, (frame.visible_mitoses - centre) @ np.linalg.inv(linear).T


def _in_colours_of(rgb: np.ndarray, host: np.ndarray) -> np.ndarray:
    """Scale each channel's optical density towards the mean of `host`."""
    own, wanted = (-np.log(np.clip(cv2.mean(image)[:3], 5, 240) / 255) for image in (rgb, host))
    gains = np.log(wanted / own)
    gains = np.exp(gains - (1 - _DARKNESS_MATCHED) * gains.mean()).clip(0.6, 1.6)
    table = np.rint(255 * np.linspace(0, 1, 256)[:, None] ** gains).astype(np.uint8)
    return cv2.LUT(rgb, table[None])
