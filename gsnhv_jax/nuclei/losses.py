"""The joint loss of GSN-HVNET (Eq. 1 to 8)."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from gsnhv_jax.models import NucleiMaps

Array = jax.Array
DICE_EPSILON = 1e-4
_NEAR_WEIGHT, _FAR_WEIGHT = 2.0, 0.3


@dataclass(frozen=True)
class LossConfig:
    """Weights of the loss's terms. The first six are the paper's λa to λf, which it sets to 1, 1, 1, 1, 2, 1.

    Attributes:
        nucleus_bce: Cross-entropy of nucleus against background.
        nucleus_dice: Dice loss of the same.
        hv_mse: Squared error of the HV maps.
        hv_msge: Squared error of their gradients, within nuclei.
        type_bce: Cross-entropy of the types, within nuclei of known type.
        type_dice: Dice loss of the same, averaged over the classes.
        core_bce: Cross-entropy of the core map, where the network has one.
        contact: Extra weight in the cross-entropies of nucleus and core where two nuclei touch.
        by_nucleus: Weigh pixels for the sake of whole nuclei. Small nuclei then count as much as large ones
            in the types. With a core map, which decides whether there is a nucleus, the nucleus map
            attends to outlines, so that a doubtful nucleus is not drawn too small.
        type_stride: The type terms look at one pixel in this many along each axis.
        consistency: Above 0, each patch is seen twice, shifted, turned and stained apart, and this weighs
            the squared difference between the two predictions. A step then costs twice as much.
    """

    nucleus_bce: float = 1.0
    nucleus_dice: float = 0.3
    hv_mse: float = 6.0
    hv_msge: float = 2.0
    type_bce: float = 1.5
    type_dice: float = 0.2
    core_bce: float = 3.0
    contact: float = 2.0
    type_stride: int = 4
    consistency: float = 0.0
    by_nucleus: bool = True


def masked_mean(values: Array, mask: Array) -> Array:
    """The mean of `values` weighted by `mask`, of the same shape; 0 if the mask is empty."""
    return jnp.sum(values * mask) / jnp.maximum(jnp.sum(mask), 1)


def binary_cross_entropy(logits: Array, truth: Array) -> Array:
    """Eq. 3 for each pixel. Optax's takes two `log1p`, which XLA does not vectorise on a CPU."""
    size = jnp.abs(logits)
    return (logits + size) / 2 - logits * truth + jnp.log(1 + jnp.exp(-size))


def dice_loss(probability: Array, truth: Array, mask: Array) -> Array:
    """Eq. 4 over the pixels of `mask`: 1 - (2 Σpt + ε) / (Σp + Σt + ε). All three have one shape."""
    overlap = jnp.sum(probability * truth * mask)
    return 1 - (2 * overlap + DICE_EPSILON) / (jnp.sum((probability + truth) * mask) + DICE_EPSILON)


def gradient_error(hv: Array, true_hv: Array, mask: Array) -> Array:
    """Eq. 7: the mean squared error, within `mask` (N, H, W), of H's slope along x plus V's along y.

    The maps are (N, H, W, 2). A slope is the central difference, taken across two pixels.
    """
    horizontal, vertical = hv[..., 0] - true_hv[..., 0], hv[..., 1] - true_hv[..., 1]
    along_x = masked_mean(jnp.square(horizontal[:, :, 2:] - horizontal[:, :, :-2]), mask[:, :, 1:-1])
    return along_x + masked_mean(jnp.square(vertical[:, 2:] - vertical[:, :-2]), mask[:, 1:-1])


def joint_loss(
    maps: NucleiMaps, batch: dict[str, Array], config: LossConfig, allowed: np.ndarray | None = None
) -> tuple[Array, dict[str, Array]]:
    """The weighted sum, and each unweighted term, for a batch of `training_example`s.

    The batch's types index the rows of `allowed`, (K, C) bool: the classes that each label allows. Without
    it they are the classes themselves. Where a label allows several, their summed probability counts.
    """
    shaped = batch["shaped"].astype(jnp.float32)
    valid, nucleus = batch["valid"].astype(jnp.float32), batch["nucleus"].astype(jnp.float32)
    emphasis = 1 + config.contact * batch["contact"].astype(jnp.float32)
    outlining = emphasis
    if config.by_nucleus and maps.core is not None:
        outlining *= jnp.where(batch["near"], _NEAR_WEIGHT, _FAR_WEIGHT)
    terms = {
        "nucleus_bce": masked_mean(outlining * binary_cross_entropy(maps.nucleus, nucleus), valid),
        "nucleus_dice": dice_loss(jax.nn.sigmoid(maps.nucleus), nucleus, valid),
        "hv_mse": sum(masked_mean(jnp.square(maps.hv[..., i] - batch["hv"][..., i]), shaped) for i in (0, 1))
        / 2,
        "hv_msge": gradient_error(maps.hv, batch["hv"], nucleus * shaped),
    }
    if maps.core is not None:
        terms["core_bce"] = masked_mean(emphasis * binary_cross_entropy(maps.core, batch["core"]), shaped)
    if maps.types is not None:
        sampled = (slice(None), *(slice(config.type_stride // 2, None, config.type_stride),) * 2)
        logits, types = maps.types[sampled], batch["types"][sampled]
        known = (types >= 0).astype(jnp.float32) * valid[sampled]
        if config.by_nucleus:
            known *= batch["evening"][sampled]
        table = np.eye(logits.shape[-1], dtype=bool) if allowed is None else allowed
        truth = jnp.asarray(table, jnp.float32)[jnp.maximum(types, 0)]
        surprise = jax.nn.logsumexp(logits, -1) - jax.nn.logsumexp(jnp.where(truth > 0, logits, -1e9), -1)
        # Averaged over all pixels, as if background were a class that costs nothing: a batch with a single
        # typed nucleus then weighs no more than that nucleus should.
        terms["type_bce"] = masked_mean(surprise * known, valid[sampled])
        known *= truth.sum(-1) == 1
        by_class = jax.vmap(dice_loss, (-1, -1, None))(jax.nn.softmax(logits), truth, known)
        # An absent class's Dice loss jumps from 1 to 0 within ε of certainty, so it is left out.
        terms["type_dice"] = masked_mean(by_class, (truth * known[..., None]).max((0, 1, 2)))
    return jnp.asarray(sum(getattr(config, name) * term for name, term in terms.items())), terms  # type: ignore[return-value]
