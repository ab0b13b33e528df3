"""The encoder's residual ghost block and module: the paper's RGS and RGM (section 3.1.3)."""

import flax.linen as nn
import jax
from flax.typing import Dtype, PrecisionLike

from gsnhv_jax.layers.conv_norm import ConvNormReLU, Norm, in_dtype, shared_settings
from gsnhv_jax.layers.ghost import GhostBlock
from gsnhv_jax.layers.normalization import SwitchableNorm

# A residual branch starts small but not at zero: the ghost half filters the other half, so at zero it
# would have no statistics to normalise by.
BRANCH_SCALE = 0.25


class ResidualGhostBlock(nn.Module):
    """Two ghost blocks, the first widening and the second without ReLU, added to the input.

    Attributes:
        features: Output channels. An input with another number is projected by a 1×1 convolution.
        expansion: Channels between the two ghost blocks, as a multiple of `features`.
        plain: Use one plain 3×3 convolution as the branch. With few channels at high resolution a
            ghost block waits for memory, and this does more in the same time.
        norm, dtype, precision: As in `ConvNormReLU`.

    Example:
        >>> block, x = ResidualGhostBlock(4), jnp.ones((1, 8, 8, 4))
        >>> jax.eval_shape(block.init_with_output, jax.random.key(0), x)[0].shape
        (1, 8, 8, 4)
    """

    features: int
    expansion: float = 2.0
    plain: bool = False
    norm: Norm = SwitchableNorm
    dtype: Dtype | None = None
    precision: PrecisionLike = None

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        """(N, H, W, C) to (N, H, W, features)."""
        x = in_dtype(x, self.dtype)
        if self.plain:
            branch = ConvNormReLU(
                self.features, relu=False, initial_scale=BRANCH_SCALE, name="plain", **shared_settings(self)
            )(x, train)
        else:
            wide = GhostBlock(round(self.features * self.expansion), name="expand", **shared_settings(self))(
                x, train
            )
            branch = GhostBlock(
                self.features, relu=False, initial_scale=BRANCH_SCALE, name="project", **shared_settings(self)
            )(wide, train)
        if x.shape[-1] != self.features:
            x = ConvNormReLU(self.features, 1, relu=False, name="shortcut", **shared_settings(self))(x, train)
        return nn.relu(x + branch)


class ResidualGhostModule(nn.Module):
    """An optional halving by a strided 3×3 convolution, then a stack of residual ghost blocks.

    Attributes:
        features: Output channels.
        blocks: Number of residual ghost blocks.
        halve: Whether the resolution is halved first.
        expansion, plain, norm, dtype, precision: As in `ResidualGhostBlock`.

    Example:
        >>> block, x = ResidualGhostModule(4, 1), jnp.ones((1, 8, 8, 4))
        >>> jax.eval_shape(block.init_with_output, jax.random.key(0), x)[0].shape
        (1, 4, 4, 4)
    """

    features: int
    blocks: int
    halve: bool = True
    expansion: float = 2.0
    plain: bool = False
    norm: Norm = SwitchableNorm
    dtype: Dtype | None = None
    precision: PrecisionLike = None

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        """(N, H, W, C) to (N, H / 2, W / 2, features), or to (N, H, W, features) without `halve`."""
        if self.halve:
            x = ConvNormReLU(self.features, stride=2, name="halve", **shared_settings(self))(x, train)
        for index in range(self.blocks):
            block = ResidualGhostBlock(
                self.features, self.expansion, self.plain, name=f"block{index}", **shared_settings(self)
            )
            x = block(x, train)
        return x
