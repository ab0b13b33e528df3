"""The loss of the ROI network."""

import jax
import jax.numpy as jnp
import optax


def roi_loss(
    logits: jax.Array, discs: jax.Array, *, entropy_weight: float, cross_entropy_weight: float
) -> jax.Array:
    """Dice loss over the batch, less the predictions' mean entropy, plus optional cross-entropy.

    Dice alone drives every output to 0 or 1. Rewarding entropy (Pereyra et al., 2017) keeps doubtful nuclei
    in between, so that peaks can be ranked.

    Args:
        logits: (N, H, W).
        discs: (N, H, W), 1 around each mitosis and 0 elsewhere.
    """
    probabilities = jax.nn.sigmoid(logits)
    dice = (2 * (probabilities * discs).sum() + 1) / (probabilities.sum() + discs.sum() + 1)
    entropy = jnp.mean(jax.nn.softplus(logits) - logits * probabilities)
    cross_entropy = optax.sigmoid_binary_cross_entropy(logits, discs).mean()
    return 1 - dice - entropy_weight * entropy + cross_entropy_weight * cross_entropy
