"""The decoder's dense ghost block and module: the paper's DGS and DGM (section 3.1.5)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.typing import Dtype, PrecisionLike

from gsnhv_jax.layers.conv_norm import Norm, in_dtype, shared_settings
from gsnhv_jax.layers.ghost import GhostBlock
from gsnhv_jax.layers.normalization import SwitchableNorm


class DenseGhostBlock(nn.Module):
    """Appends new channels, made by a ghost block from all the earlier ones.

    Attributes:
        growth: Channels appended.
        norm, dtype, precision: As in `ConvNormReLU`.

    Example:
        >>> block, x = DenseGhostBlock(4), jnp.ones((1, 8, 8, 4))
        >>> jax.eval_shape(block.init_with_output, jax.random.key(0), x)[0].shape
        (1, 8, 8, 8)
    """

    growth: int
    norm: Norm = SwitchableNorm
    dtype: Dtype | None = None
    precision: PrecisionLike = None

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        """(N, H, W, C) to (N, H, W, C + growth)."""
        x = in_dtype(x, self.dtype)
        return jnp.concatenate(
            [x, GhostBlock(self.growth, name="ghost", **shared_settings(self))(x, train)], axis=-1
        )


class DenseGhostModule(nn.Module):
    """A cascade of dense ghost blocks.

    Attributes:
        growth: Channels that each block appends.
        blocks: Number of blocks.
        norm, dtype, precision: As in `ConvNormReLU`.

    Example:
        >>> block, x = DenseGhostModule(4, 2), jnp.ones((1, 8, 8, 4))
        >>> jax.eval_shape(block.init_with_output, jax.random.key(0), x)[0].shape
        (1, 8, 8, 12)
    """

    growth: int
    blocks: int
    norm: Norm = SwitchableNorm
    dtype: Dtype | None = None
    precision: PrecisionLike = None

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        """(N, H, W, C) to (N, H, W, C + blocks * growth)."""
        for index in range(self.blocks):
            x = DenseGhostBlock(self.growth, name=f"block{index}", **shared_settings(self))(x, train)
        return x
