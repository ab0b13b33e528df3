"""Two ways to raise the resolution of a feature map."""

import jax
import jax.numpy as jnp


def upsample(x: jax.Array, factor: int) -> jax.Array:
    """Repeat each pixel: (..., H, W, C) to (..., H * factor, W * factor, C).

    Example:
        >>> upsample(jnp.array([[[1], [2]]]), 2)[..., 0].tolist()
        [[1, 1, 2, 2], [1, 1, 2, 2]]
    """
    *batch, height, width, channels = x.shape
    repeated = jnp.broadcast_to(x[..., None, :, None, :], (*batch, height, factor, width, factor, channels))
    return repeated.reshape(*batch, height * factor, width * factor, channels)


def depth_to_space(x: jax.Array, factor: int) -> jax.Array:
    """Spread channels over sub-pixels: (..., H, W, C * factor²) to (..., H * factor, W * factor, C).

    Example:
        >>> depth_to_space(jnp.array([[[1, 2, 3, 4]]]), 2)[..., 0].tolist()
        [[1, 2], [3, 4]]
    """
    *batch, height, width, channels = x.shape
    blocks = x.reshape(-1, height, width, channels // factor**2, factor, factor)
    return blocks.transpose(0, 1, 4, 2, 5, 3).reshape(*batch, height * factor, width * factor, -1)
