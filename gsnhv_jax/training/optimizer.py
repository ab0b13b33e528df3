"""The optimiser and its learning-rate schedule."""

from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import optax

from gsnhv_jax.training.config import OptimizerConfig


def make_optimizer(config: OptimizerConfig, steps: int) -> optax.GradientTransformation:
    """The Optax transformation for a run of `steps` updates."""

    def rate(step: Any) -> jax.Array:
        rising = (step + 1) / max(config.warmup * steps, 1)
        falling = (steps - step) / max(config.decay * steps, 1)
        return config.learning_rate * jnp.minimum(jnp.minimum(rising, falling), 1)

    direction = optax.scale_by_adam()
    if config.name == "muon":
        kernel_axes = optax.contrib.MuonDimensionNumbers(reduction_axis=(0, 1, 2), output_axis=3)
        orthogonal = optax.chain(
            # Optax keeps the momentum and scales it to a norm of 1; the iteration below is twice as fast.
            optax.contrib.scale_by_muon(
                ns_steps=0,
                beta=0.9,
                weight_dimension_numbers=lambda tree: jax.tree.map(lambda _: kernel_axes, tree),
            ),
            optax.stateless(lambda updates, _: _orthogonalised(updates)),
        )
        direction = optax.partition(
            {"matrix": orthogonal, "other": direction},
            lambda params: jax.tree.map(
                lambda p: "matrix" if p.ndim == 4 and p.shape[2] > 1 else "other", params
            ),
        )
    return optax.chain(
        optax.identity() if config.clip_norm is None else optax.clip_by_global_norm(config.clip_norm),
        direction,
        optax.add_decayed_weights(
            config.weight_decay, lambda params: jax.tree.map(lambda p: p.ndim > 1, params)
        ),
        optax.scale_by_learning_rate(rate),
    )


def _orthogonalised(kernels: Any) -> Any:
    """Muon's update for a tree of kernels of norm 1. Those whose shorter sides match iterate as one batch."""
    leaves, tree = jax.tree.flatten(kernels)
    matrices = [leaf.reshape(-1, leaf.shape[-1]) for leaf in leaves]
    # A Gram matrix squares the range of the singular values, which a GPU's default rounding would swamp.
    with jax.default_matmul_precision("highest"):
        for side in sorted({min(matrix.shape) for matrix in matrices}):
            alike = {index: matrix for index, matrix in enumerate(matrices) if min(matrix.shape) == side}
            grams = jnp.stack([m.T @ m if m.shape[1] == side else m @ m.T for m in alike.values()])
            for (index, matrix), factor in zip(alike.items(), _newton_schulz(grams), strict=True):
                update = matrix @ factor if matrix.shape[1] == side else factor @ matrix
                # This gives it the RMS of Adam's update, about 0.2, so that one rate serves both.
                leaves[index] = 0.2 * max(matrix.shape) ** 0.5 * update.reshape(leaves[index].shape)
    return jax.tree.unflatten(tree, leaves)


def _newton_schulz(grams: jax.Array) -> jax.Array:
    """What Muon's five steps multiply matrices by, from their (B, n, n) Gram matrices alone."""
    factors = []
    for _ in range(5):
        factors.append(3.4445 * jnp.eye(grams.shape[-1])[None] - 4.7750 * grams + 2.0315 * (grams @ grams))
        grams = factors[-1] @ grams @ factors[-1]
    return reduce(jnp.matmul, factors)
