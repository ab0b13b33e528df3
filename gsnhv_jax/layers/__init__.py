"""The building blocks of GSN-HVNET, as Linen modules on (N, H, W, C) or (H, W, C). Needs only Flax."""

from gsnhv_jax.layers.conv_norm import ConvNormReLU, Norm
from gsnhv_jax.layers.convolution import convolve
from gsnhv_jax.layers.dense import DenseGhostBlock, DenseGhostModule
from gsnhv_jax.layers.ghost import GhostBlock
from gsnhv_jax.layers.normalization import FixedNorm, SwitchableNorm
from gsnhv_jax.layers.resampling import depth_to_space, upsample
from gsnhv_jax.layers.residual import ResidualGhostBlock, ResidualGhostModule

__all__ = [
    "ConvNormReLU",
    "DenseGhostBlock",
    "DenseGhostModule",
    "FixedNorm",
    "GhostBlock",
    "Norm",
    "ResidualGhostBlock",
    "ResidualGhostModule",
    "SwitchableNorm",
    "convolve",
    "depth_to_space",
    "upsample",
]
