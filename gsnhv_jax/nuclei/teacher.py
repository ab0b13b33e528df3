"""A larger model's maps as targets: they are less noisy than labels, and go on where labels end."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from gsnhv_jax.nuclei.network import NucleiNetwork

Batch = dict[str, jax.Array]

_TRUST = 0.7  # The teacher's share in a target for which there is a label too.
_PERHAPS_NUCLEUS = 0.02  # From this probability, an unlabelled pixel counts as close to an outline.


class Teacher:
    """Changes batches of `training_example`s for a student with the classes `class_names`.

    It teaches classes only if it has the same.
    """

    def __init__(self, network: NucleiNetwork, class_names: tuple[str, ...], dtype: str) -> None:
        typed = bool(class_names) and network.description.class_names == class_names
        module = network.module.clone(dtype=jnp.dtype(dtype))
        # The weights are an argument: as constants, they would be slow to compile.
        self._variables = jax.device_put(network.variables)
        self._revise = jax.jit(partial(_revised, module, typed))

    def __call__(self, batch: Batch) -> Batch:
        """The batch with soft targets at every pixel, and with "soft_types", (..., C) probabilities."""
        return self._revise(self._variables, batch)


def _revised(module: nn.Module, typed: bool, variables: Any, batch: Batch) -> Batch:
    rgb, valid, shaped = batch["rgb"], batch["valid"], batch["shaped"]
    maps: Any = module.apply(variables, rgb.reshape(-1, *rgb.shape[-3:]), train=False)
    maps = jax.tree.map(lambda planes: planes.reshape(*rgb.shape[:-3], *planes.shape[1:]), maps)

    def blended(name: str, taught: jax.Array, labelled: jax.Array) -> jax.Array:
        return jnp.where(labelled, _TRUST * taught + (1 - _TRUST) * batch[name], taught)

    inside = jax.nn.sigmoid(maps.nucleus)
    revised = {
        "nucleus": blended("nucleus", inside, valid),
        "hv": blended("hv", maps.hv, shaped[..., None]),
        "near": batch["near"] | (~valid & (inside > _PERHAPS_NUCLEUS)),
        "types": jnp.where(valid, batch["types"], -1),
        "valid": jnp.ones_like(valid),
    }
    if maps.core is not None:
        revised |= {"core": blended("core", jax.nn.sigmoid(maps.core), shaped), "shaped": revised["valid"]}
    if typed:
        revised["soft_types"] = jax.nn.softmax(maps.types)
    return batch | revised
