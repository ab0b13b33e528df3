"""What the training loop needs to know about each of the detector's networks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax

from gsnhv_jax.data.augment import AugmentConfig, degrade, random_blank, random_linear_map, restain, warp
from gsnhv_jax.mitosis.candidates import STRIDE
from gsnhv_jax.mitosis.classifiers import log_odds, predict
from gsnhv_jax.mitosis.config import ClassifierConfig, RoiConfig
from gsnhv_jax.mitosis.preprocess import Preprocessor
from gsnhv_jax.mitosis.timm_weights import resnet_variables
from gsnhv_jax.mitosis.training.losses import roi_loss
from gsnhv_jax.models.crop_classifiers import CropClassifier
from gsnhv_jax.models.inception import BackboneOutputs, InceptionAdditions
from gsnhv_jax.models.roi_fcn import RoiFCN
from gsnhv_jax.training.task import Task, Validation, Variables

_POSITIVE_SHARE = 0.4
_CROP_JITTER = 4  # Pixels, the same for both classes, so that centring tells nothing.
_TRANSPLANT_RADIUS = (15, 22)  # Pixels: about a dividing cell.
_TRANSPLANT_FEATHER = 6
Loss = tuple[jax.Array, dict[str, jax.Array], Variables]


@dataclass(frozen=True)
class PreparedFrame:
    """A labelled frame at the model's scale, recoloured. Positions are (N, 2) x, y in its pixels."""

    case: str
    rgb: np.ndarray
    mpp: float
    preprocessor: Preprocessor
    mitoses: np.ndarray
    lookalikes: np.ndarray

    def patch(
        self, centre: np.ndarray, side: int, rng: np.random.Generator, config: AugmentConfig
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """An augmented, standardised patch, the (2, 2) map from its offsets to the frame's, and what shows.

        The last is (side, side) bool, false where augmentation has laid glass or ink over the tissue.
        """
        linear = random_linear_map(rng, config)
        rgb = restain(warp(self.rgb, linear, centre - 0.5, side, outside=255, smooth=True), rng, config.stain)
        hidden = np.zeros((side, side), bool)
        if rng.random() < config.blank:
            hidden, colour = random_blank(rng, side)
            rgb[hidden] = colour
        return self.preprocessor.standardise(degrade(rgb, rng, config.degrade)), linear, ~hidden


@dataclass(frozen=True)
class Spots:
    """Places to learn from, a row each: the frame's index, x and y, whether it is a mitosis, and a score."""

    frame: np.ndarray
    xy: np.ndarray
    label: np.ndarray
    score: np.ndarray


class Sampler:
    """Draws among `rows` of `spots`: mitoses far more often than they occur, and hard negatives most.

    A case counts by the square root of its size, so that one crowded slide does not define a mitosis. Within
    a case, a negative counts by the inverse square root of its rank, which the ROI network's score sets.
    """

    def __init__(self, frames: Sequence[PreparedFrame], spots: Spots, rows: np.ndarray) -> None:
        cases = np.array([frame.case for frame in frames])[spots.frame[rows]]
        labels, weights = spots.label[rows], np.zeros(len(rows))
        for positive, share in ((True, _POSITIVE_SHARE), (False, 1 - _POSITIVE_SHARE)):
            for case in np.unique(cases[labels == positive]):
                group = np.flatnonzero((labels == positive) & (cases == case))
                ranks = np.argsort(np.argsort(-spots.score[rows[group]])) / len(group)
                hardness = np.ones(len(group)) if positive else (ranks + 0.05) ** -0.5
                weights[group] = hardness / hardness.sum() * len(group) ** 0.5
            weights[labels == positive] *= share / max(weights[labels == positive].sum(), 1e-9)
        self._rows, self._cumulative = rows, np.cumsum(weights) / weights.sum()

    def __call__(self, rng: np.random.Generator) -> int:
        return self._rows[min(int(np.searchsorted(self._cumulative, rng.random())), len(self._rows) - 1)]


class RoiTask(Task):
    """Discs around the mitoses, in patches near mitoses and near other dark nuclei."""

    def __init__(
        self, config: RoiConfig, frames: Sequence[PreparedFrame], spots: Spots, rows: np.ndarray
    ) -> None:
        self.config, self.frames, self.spots = config, frames, spots
        self.module, self.sampler = RoiFCN(config.widths), Sampler(frames, spots, rows)

    def init(self, key: jax.Array) -> Variables:
        return _initial(self.module, key, np.zeros((1, self.config.patch, self.config.patch, 3), np.float32))

    def example(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        row, side = self.sampler(rng), self.config.patch
        frame = self.frames[self.spots.frame[row]]
        centre = self.spots.xy[row] + rng.uniform(-side / 4, side / 4, 2)
        pixels, linear, shows = frame.patch(centre, side, rng, self.config.augment)
        x, y = np.linalg.solve(linear, (frame.mitoses - centre).T)[..., None, None]
        cells = np.arange(0, side, STRIDE) + (STRIDE - side) / 2
        discs = np.hypot(cells - x, cells[:, None] - y) <= self.config.disc_um / frame.mpp
        target = discs.any(axis=0) & shows[STRIDE // 2 :: STRIDE, STRIDE // 2 :: STRIDE]
        return {"pixels": pixels, "discs": target.astype(np.float32)}

    def loss(self, variables: Variables, batch: dict, step: jax.Array, key: jax.Array, phase: Any) -> Loss:
        logits, updated = self.module.apply(variables, batch["pixels"], train=True, mutable=["batch_stats"])
        loss = roi_loss(
            logits,
            batch["discs"],
            entropy_weight=self.config.entropy_weight,
            cross_entropy_weight=self.config.cross_entropy_weight,
        )
        return loss, {}, dict(updated)

    def validate(self, variables: Variables, step: int) -> Validation:
        return Validation(None)  # Held-out cases are scored later, so they must not choose the checkpoint.


class PixelTask(Task):
    """Whether the candidate at the centre of an augmented crop is a mitosis.

    `pretrained` is the file of ImageNet weights that a ResNet starts from.
    """

    def __init__(
        self,
        module: CropClassifier,
        config: ClassifierConfig,
        frames: Sequence[PreparedFrame],
        spots: Spots,
        rows: np.ndarray,
        pretrained: Path | None = None,
    ) -> None:
        self.module, self.config, self.frames, self.spots = module, config, frames, spots
        self.sampler, self.pretrained = Sampler(frames, spots, rows), pretrained

    def init(self, key: jax.Array) -> Variables:
        fresh = _initial(self.module, key, np.zeros((1, self.module.side, self.module.side, 3), np.float32))
        return resnet_variables(self.pretrained, fresh) if self.pretrained else fresh

    def example(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        pixels, label = self._crop(rng)
        if rng.random() < self.config.transplant:
            offsets = np.arange(self.module.side) - (self.module.side - 1) / 2
            inside = rng.uniform(*_TRANSPLANT_RADIUS) - np.hypot(offsets, offsets[:, None])
            kept = np.clip(inside / _TRANSPLANT_FEATHER + 0.5, 0, 1).astype(np.float32)[..., None]
            pixels = kept * pixels + (1 - kept) * self._crop(rng)[0]
        return {"pixels": pixels, "label": label}

    def _crop(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        row, side = self.sampler(rng), self.module.side
        centre = self.spots.xy[row] + rng.uniform(-_CROP_JITTER, _CROP_JITTER, 2)
        pixels, _, shows = self.frames[self.spots.frame[row]].patch(centre, side, rng, self.config.augment)
        return pixels, self.spots.label[row] & shows[side // 2, side // 2]

    def loss(self, variables: Variables, batch: dict, step: jax.Array, key: jax.Array, phase: Any) -> Loss:
        logits, updated = self.module.apply(
            variables, batch["pixels"], train=True, mutable=["batch_stats"], rngs={"dropout": key}
        )
        return _cross_entropy(logits, batch["label"]), {}, dict(updated)

    def validate(self, variables: Variables, step: int) -> Validation:
        return Validation(None)


class FeatureTask(Task):
    """Whether a row of cached `features` is a mitosis. The rows in `held` choose the checkpoint."""

    def __init__(
        self, module: nn.Module, features: Any, labels: np.ndarray, sampler: Sampler, held: np.ndarray
    ) -> None:
        self.module, self.features, self.labels, self.sampler, self.held = (
            module,
            features,
            labels,
            sampler,
            held,
        )

    def init(self, key: jax.Array) -> Variables:
        return _initial(self.module, key, self._rows(slice(1)))

    def example(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        row = self.sampler(rng)
        return {"features": self.features[row], "label": self.labels[row]}

    def loss(self, variables: Variables, batch: dict, step: jax.Array, key: jax.Array, phase: Any) -> Loss:
        logits: Any = self.module.apply(variables, batch["features"], train=True, rngs={"dropout": key})
        return _cross_entropy(logits, batch["label"]), {}, {}

    def validate(self, variables: Variables, step: int) -> Validation:
        labels = self.labels[self.held]
        if labels.all() or not labels.any():
            return Validation(None)
        odds = log_odds(self._logits(predict(self.module, variables, self._rows(self.held))))
        losses = np.logaddexp(0, np.where(labels, -odds, odds))
        loss = float(_POSITIVE_SHARE * losses[labels].mean() + (1 - _POSITIVE_SHARE) * losses[~labels].mean())
        return Validation(-loss, {"loss": loss})

    def _rows(self, rows: np.ndarray | slice) -> Any:
        return jax.tree.map(lambda array: array[rows], self.features)

    def _logits(self, outputs: Any) -> np.ndarray:
        return outputs


class AdditionsTask(FeatureTask):
    """The additions to Inception-v4, from the frozen backbone's cached outputs."""

    def __init__(
        self,
        outputs: BackboneOutputs,
        labels: np.ndarray,
        sampler: Sampler,
        held: np.ndarray,
        auxiliary_weight: float,
    ) -> None:
        super().__init__(InceptionAdditions(), outputs, labels, sampler, held)
        self.auxiliary_weight = auxiliary_weight

    def example(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        row = self.sampler(rng)
        return {name: array[row] for name, array in self.features._asdict().items()} | {
            "label": self.labels[row]
        }

    def loss(self, variables: Variables, batch: dict, step: jax.Array, key: jax.Array, phase: Any) -> Loss:
        inputs = BackboneOutputs(*(batch[name] for name in BackboneOutputs._fields))
        outputs: Any = self.module.apply(variables, inputs, train=True, rngs={"dropout": key})
        auxiliary = _cross_entropy(outputs.auxiliary_logits, batch["label"])
        loss = _cross_entropy(outputs.logits, batch["label"]) + self.auxiliary_weight * auxiliary
        return loss, {"auxiliary": auxiliary}, {}

    def _logits(self, outputs: Any) -> np.ndarray:
        return outputs.logits


@partial(jax.jit, static_argnums=0)
def _initial(module: nn.Module, key: jax.Array, example: Any) -> Variables:
    return dict(module.init(key, example, train=False))


def _cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """With a little label smoothing, since pathologists disagree on many of the figures."""
    return optax.softmax_cross_entropy(
        logits, optax.smooth_labels(jax.nn.one_hot(labels.astype(int), 2), 0.04)
    ).mean()
