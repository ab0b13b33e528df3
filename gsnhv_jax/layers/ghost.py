"""The ghost block with switchable norm: the paper's GBS (section 3.1.2)."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.typing import Dtype, PrecisionLike

from gsnhv_jax.layers.conv_norm import ConvNormReLU, Norm, shared_settings
from gsnhv_jax.layers.normalization import SwitchableNorm


class GhostBlock(nn.Module):
    """Half the channels from a 1×1 convolution, and the rest from a cheap depthwise 3×3 of those.

    Attributes:
        features: Output channels.
        relu: Whether a ReLU follows each norm.
        initial_scale: The norms' scale at the start.
        norm, dtype, precision: As in `ConvNormReLU`.

    Example:
        >>> block, x = GhostBlock(8), jnp.ones((1, 8, 8, 4))
        >>> jax.eval_shape(block.init_with_output, jax.random.key(0), x)[0].shape
        (1, 8, 8, 8)
    """

    features: int
    relu: bool = True
    initial_scale: float = 1.0
    norm: Norm = SwitchableNorm
    dtype: Dtype | None = None
    precision: PrecisionLike = None

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        """(N, H, W, C) to (N, H, W, features)."""
        half = (self.features + 1) // 2
        conv = partial(
            ConvNormReLU, half, relu=self.relu, initial_scale=self.initial_scale, **shared_settings(self)
        )
        intrinsic = conv(kernel_size=1, name="primary")(x, train)
        ghosts = conv(kernel_size=3, depthwise=True, name="cheap")(intrinsic, train)
        return jnp.concatenate([intrinsic, ghosts], axis=-1)[..., : self.features]
