"""Quadra Sense's ROI network, whose peaks are the candidates."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp

from gsnhv_jax.layers import ConvNormReLU, upsample

ConvBatchNorm = partial(ConvNormReLU, norm=partial(nn.BatchNorm, momentum=0.95))


class RoiFCN(nn.Module):
    """An encoder-decoder with concatenated skips: (N, H, W, 3) → (N, H / 4, W / 4) logits of a mitosis.

    The first level works at a half of the input's resolution, and each further one at half the last. The
    decoder stops at a quarter, under 2 µm a cell, which is ample for a point that must land within 8 µm.
    H and W must be multiples of 2 ** len(widths).

    Example:
        >>> run = lambda x: RoiFCN().init_with_output(jax.random.key(0), x, train=False)[0]
        >>> jax.eval_shape(run, jnp.ones((1, 64, 64, 3))).shape
        (1, 16, 16)
    """

    widths: tuple[int, ...] = (16, 32, 48, 64)

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool) -> jax.Array:
        x = ConvBatchNorm(self.widths[0], 4, 2, name="stem")(x, train)
        skips = []
        for level, width in enumerate(self.widths[1:], start=1):
            x = ConvBatchNorm(width, name=f"down{level}_0")(halve(x), train)
            if level < len(self.widths) - 1:
                x = ConvBatchNorm(width, name=f"down{level}_1")(x, train)
                skips.append(x)
        for level, skip in reversed(list(enumerate(skips, start=1))):
            x = ConvBatchNorm(skip.shape[-1] // 2, 1, name=f"narrow{level}")(x, train)
            x = ConvBatchNorm(skip.shape[-1], name=f"up{level}")(
                jnp.concatenate([upsample(x, 2), skip], axis=-1), train
            )
        # Mitoses are rare, so it starts by expecting none. One logit is a softmax over two classes.
        return nn.Dense(1, bias_init=nn.initializers.constant(-4.0), name="logit")(x)[..., 0]


def halve(x: jax.Array) -> jax.Array:
    """2×2 max pooling, as a reshape: the gradient of `nn.max_pool` is far slower on a CPU."""
    count, height, width, channels = x.shape
    return x.reshape(count, height // 2, 2, width // 2, 2, channels).max(axis=(2, 4))
