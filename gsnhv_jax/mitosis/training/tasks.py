"""What the training loop needs to know about each of the detector's networks."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax

from gsnhv_jax.mitosis.candidates import STRIDE
from gsnhv_jax.mitosis.classifiers import log_odds, predict
from gsnhv_jax.mitosis.config import ClassifierConfig, RoiConfig
from gsnhv_jax.mitosis.timm_weights import resnet_variables
from gsnhv_jax.mitosis.training.frames import PreparedFrame
from gsnhv_jax.mitosis.training.losses import roi_loss
from gsnhv_jax.mitosis.training.patches import Patches
from gsnhv_jax.mitosis.training.spots import POSITIVE_SHARE, Sampler, Spots
from gsnhv_jax.models.crop_classifiers import CropResNet
from gsnhv_jax.models.inception import BackboneOutputs, InceptionAdditions
from gsnhv_jax.models.roi_fcn import RoiFCN
from gsnhv_jax.training.task import Task, Validation, Variables

_CROP_JITTER = 4  # Pixels, the same for both classes, so that centring tells nothing.
# Most steps of a long round see only a crop's middle, which holds the cell and takes two thirds of the time.
_TRIM, _TRIMMED_SHARE, _LEAST_TRIMMED_STEPS = 4, 0.85, 2000
Loss = tuple[jax.Array, dict[str, jax.Array], Variables]


class RoiTask(Task):
    """Discs around the mitoses, in patches near mitoses and near other nuclei. It goes on from `start`."""

    def __init__(
        self,
        config: RoiConfig,
        frames: Sequence[PreparedFrame],
        spots: Spots,
        sampler: Sampler,
        start: Variables | None = None,
    ) -> None:
        self.config, self.module, self._start = config, RoiFCN(config.widths), start
        side = config.patch
        self.patches = Patches(frames, spots, sampler, side, side / 4, config.augment, config.transplant)

    def init(self, key: jax.Array) -> Variables:
        side = self.config.patch
        return self._start or _initial(self.module, key, np.zeros((1, side, side, 3), np.float32))

    def example(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """A mosaic of patches, rolled so that its edges fall anywhere among them.

        A lone patch is smaller than the network's field of view. It would learn to lean on the padding and on
        the far tissue, and then miss mitoses in a slide.
        """
        across = self.config.mosaic
        if across == 1:
            return self._patch(rng)
        rows = [[self._patch(rng) for _ in range(across)] for _ in range(across)]
        cells = rng.integers(self.config.patch // STRIDE, size=2)

        def laid(name: str, step: int) -> np.ndarray:
            whole = np.vstack([np.hstack([patch[name] for patch in row]) for row in rows])
            return np.roll(whole, tuple(cells * step), axis=(0, 1))

        return {"pixels": laid("pixels", STRIDE), "discs": laid("discs", 1)}

    def _patch(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        patch, side = self.patches(rng), self.config.patch
        x, y = patch.mitoses.T[..., None, None]
        cells = np.arange(0, side, STRIDE) + (STRIDE - side) / 2
        discs = np.hypot(cells - x, cells[:, None] - y) <= self.config.disc_um / self.patches.frames[0].mpp
        target = discs.any(axis=0) & patch.shows[STRIDE // 2 :: STRIDE, STRIDE // 2 :: STRIDE]
        return {"pixels": patch.pixels, "discs": target.astype(np.float32)}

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

    `start` is the variables to go on from, or the file of ImageNet weights.
    """

    def __init__(
        self,
        config: ClassifierConfig,
        frames: Sequence[PreparedFrame],
        spots: Spots,
        sampler: Sampler,
        start: Variables | Path | None = None,
    ) -> None:
        self.module, self._start, self._steps = CropResNet(), start, config.loop.steps
        side = self.module.side
        self.patches = Patches(frames, spots, sampler, side, _CROP_JITTER, config.augment, config.transplant)

    def init(self, key: jax.Array) -> Variables:
        if isinstance(self._start, dict):
            return self._start
        fresh = _initial(self.module, key, np.zeros((1, self.module.side, self.module.side, 3), np.float32))
        return resnet_variables(self._start, fresh) if self._start else fresh

    def example(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        patch, middle = self.patches(rng), self.module.side // 2
        return {"pixels": patch.pixels, "label": patch.label & patch.shows[middle, middle]}

    def phase(self, step: int) -> int:
        """The pixels cut from each side of a crop."""
        return _TRIM if self._steps >= _LEAST_TRIMMED_STEPS and step < _TRIMMED_SHARE * self._steps else 0

    def loss(self, variables: Variables, batch: dict, step: jax.Array, key: jax.Array, phase: Any) -> Loss:
        kept = slice(phase, self.module.side - phase)
        logits, updated = self.module.apply(
            variables,
            batch["pixels"][:, kept, kept],
            train=True,
            mutable=["batch_stats"],
            rngs={"dropout": key},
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
        loss = float(POSITIVE_SHARE * losses[labels].mean() + (1 - POSITIVE_SHARE) * losses[~labels].mean())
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
