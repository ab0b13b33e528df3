"""Batches of labelled patches, and their loss, for a training loop of the user's own."""

import logging
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from gsnhv_jax.data.augment import AugmentConfig
from gsnhv_jax.data.mixture import DataConfig, Mixture
from gsnhv_jax.data.patches import PatchSampler
from gsnhv_jax.errors import InputError
from gsnhv_jax.models import NucleiMaps
from gsnhv_jax.nuclei.from_points import outlined_by
from gsnhv_jax.nuclei.losses import LossConfig, joint_loss
from gsnhv_jax.nuclei.network import NucleiNetwork
from gsnhv_jax.nuclei.targets import training_example
from gsnhv_jax.training.batches import made_ahead, stacked

__all__ = ["NucleiBatch", "NucleiSampler"]

_log = logging.getLogger(__name__)


class NucleiBatch(NamedTuple):
    """N augmented patches of S × S pixels, and what a network should predict for them.

    Attributes:
        rgb: (N, S, S, 3) uint8, at the network's scale.
        valid: (N, S, S) bool, the pixels whose labels are known.
        shaped: (N, S, S) bool, those of them where `hv` and `core` are known too.
        nucleus: (N, S, S) bool.
        hv: (N, S, S, 2) float32, the horizontal and vertical offset from the nucleus's centroid, -1 to 1.
        core: (N, S, S) float32, from 0 at a nucleus's outline to 1 inside it.
        contact: (N, S, S) bool, the pixels close to two nuclei at once.
        near: (N, S, S) bool, the pixels in or just outside a nucleus.
        evening: (N, S, S) float32, weights with which small and large nuclei count about alike.
        types: (N, S, S) int16, an index into the sampler's `label_names`; -1 for background or unknown.
    """

    rgb: np.ndarray
    valid: np.ndarray
    shaped: np.ndarray
    nucleus: np.ndarray
    hv: np.ndarray
    core: np.ndarray
    contact: np.ndarray
    near: np.ndarray
    evening: np.ndarray
    types: np.ndarray


class NucleiSampler:
    """Draws patches as `gsnhv train` does, at a network's scale and in terms of its classes.

    Args:
        data: A folder of labelled images, of which none is held out, or a `DataConfig`.
        network: Gives the scale and the classes, and outlines nuclei that are labelled with points.
        patch: Side of a patch in pixels.
        augment: The range of augmentation.

    Attributes:
        label_names: The network's classes, then any choices among them, such as "a or b".

    Example:
        >>> sampler = NucleiSampler(DataConfig(), NucleiNetwork.load("default"))  # On generated tissue.
        >>> [batch.hv.shape for batch in sampler.batches(steps=1, size=2)]
        [(2, 160, 160, 2)]
    """

    def __init__(
        self,
        data: str | Path | DataConfig,
        network: NucleiNetwork,
        *,
        patch: int = 160,
        augment: AugmentConfig = AugmentConfig(),  # noqa: B008
    ) -> None:
        config = data if isinstance(data, DataConfig) else DataConfig(path=str(data), validation=0)
        names = config.class_names or network.description.class_names
        mixture = Mixture(replace(config, class_names=names) if names else replace(config, classes="none"), 0)
        for its in mixture.sets:
            for note in its.dataset.notes:
                _log.warning("%s: %s", its.name, note)
        sets = [
            ([outlined_by(lambda: network, sample) for sample in its.train], its.share)
            for its in mixture.sets
            if its.train
        ]
        self._patches = PatchSampler(sets, side=patch, mpp=network.mpp, config=augment)
        self.label_names, self._allowed = mixture.label_names, mixture.allowed

    def batches(self, steps: int | range, *, size: int = 4, seed: int = 0) -> Iterator[NucleiBatch]:
        """A batch for each step, made ahead on all cores. It depends on the seed and the step alone."""
        if size < 1:
            raise InputError(f"`size={size}`: a batch needs at least one patch")

        def make(step: int, number: int) -> dict[str, np.ndarray]:
            return training_example(self._patches.draw(np.random.default_rng([seed, step, number])))

        with closing(
            made_ahead(make, range(steps) if isinstance(steps, int) else steps, range(size))
        ) as made:
            yield from (NucleiBatch(**stacked(examples)) for examples in made)

    def loss(self, maps: NucleiMaps, batch: NucleiBatch, weights: LossConfig = LossConfig()) -> jax.Array:  # noqa: B008
        """The scalar that `gsnhv train` lowers, for the maps of `batch.rgb`. Works under `jit` and `grad`."""
        maps = maps if self.label_names else maps._replace(types=None)
        return joint_loss(maps, batch._asdict(), weights, self._allowed)[0]
