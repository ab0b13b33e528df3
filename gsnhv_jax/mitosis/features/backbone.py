"""The frozen Inception-v4, from which the paper's deep features start."""

import hashlib
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from gsnhv_jax.mitosis.classifiers import FEATURE_CROP
from gsnhv_jax.mitosis.timm_weights import inception_variables, locate_weights
from gsnhv_jax.models.inception import BackboneOutputs, InceptionV4
from gsnhv_jax.models.runner import Runner


def _forward(module: nn.Module, variables: Any, crops: jax.Array) -> Any:
    return module.apply(variables, crops / 2)


class Backbone:
    """`source` is a folder with timm's `model.safetensors`, or a Hugging Face name."""

    def __init__(self, source: str, runner: Runner | None = None) -> None:
        self._module, self._runner = InceptionV4(), runner or Runner()
        path = locate_weights(source)
        example = jax.ShapeDtypeStruct((1, FEATURE_CROP, FEATURE_CROP, 3), np.float32)
        expected = jax.eval_shape(InceptionV4().init, jax.random.key(0), example)
        self.variables = jax.device_put(inception_variables(path, expected))
        with path.open("rb") as file:
            self.fingerprint = hashlib.file_digest(file, "sha256").hexdigest()

    def __call__(self, crops: np.ndarray) -> BackboneOutputs:
        """Take (N ≥ 1, 96, 96, 3) standardised crops. It was trained on about half that spread."""
        return self._runner(self._module, self.variables, crops, size=32, forward=_forward)
