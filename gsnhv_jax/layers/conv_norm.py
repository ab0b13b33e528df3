"""Convolution, norm and ReLU: the paper's CSR block, which every other block is made of."""

import inspect
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.typing import Dtype, PrecisionLike

from gsnhv_jax.layers.convolution import convolve, convolve_joined
from gsnhv_jax.layers.normalization import FixedNorm, SwitchableNorm

Array = jax.Array

Norm = Callable[..., nn.Module]
"""`SwitchableNorm`, `FixedNorm`, any Linen norm that takes `scale_init`, or a `functools.partial` of one."""


class ConvNormReLU(nn.Module):
    """A convolution without bias, Kaiming-initialised, then a norm and a ReLU.

    Like every block here it keeps float32 parameters and also takes one image, (H, W, C).

    Attributes:
        features: Output channels.
        kernel_size: Side of the kernel in pixels.
        stride: Step in pixels.
        depthwise: Filter each channel by itself; `features` must then equal the input's channels.
        relu: Whether the ReLU is applied.
        initial_scale: The norm's scale at the start.
        norm: Makes the norm layer.
        dtype: The type to compute in; by default the input's.
        precision: Of the convolution, as in `jax.lax.conv_general_dilated`.

    Example:
        >>> block, x = ConvNormReLU(6, stride=2), jnp.ones((1, 8, 8, 4))
        >>> jax.eval_shape(block.init_with_output, jax.random.key(0), x)[0].shape
        (1, 4, 4, 6)
    """

    features: int
    kernel_size: int = 3
    stride: int = 1
    depthwise: bool = False
    relu: bool = True
    initial_scale: float = 1.0
    norm: Norm = SwitchableNorm
    dtype: Dtype | None = None
    precision: PrecisionLike = None

    @nn.compact
    def __call__(self, x: Array, train: bool = False, *, coarse: Array | None = None) -> Array:
        """(N, H, W, C) to (N, H / stride, W / stride, features), rounded up.

        `coarse`, at half the resolution, is upsampled and put before the channels of `x`, as in a decoder.
        """
        if coarse is not None and (self.depthwise or self.stride != 1):
            raise ValueError("coarse channels need a convolution over all channels, with stride 1")
        is_lone = x.ndim == 3
        x = in_dtype(x[None] if is_lone else x, self.dtype)
        channels = x.shape[-1] + (0 if coarse is None else coarse.shape[-1])
        shape = (self.kernel_size, self.kernel_size, 1 if self.depthwise else channels, self.features)
        kernel = self.param("kernel", nn.initializers.kaiming_normal(), shape, jnp.float32)
        norm = self.norm(scale_init=nn.initializers.constant(self.initial_scale), name="norm")

        def filtered(weights: Array) -> Array:
            weights = weights.astype(x.dtype)
            if coarse is None:
                return convolve(
                    x, weights, stride=self.stride, depthwise=self.depthwise, precision=self.precision
                )
            below = in_dtype(coarse[None] if is_lone else coarse, x.dtype)
            return convolve_joined(below, x, weights, precision=self.precision)

        if isinstance(norm, FixedNorm):
            # Scaling the weights instead of the pixels saves a pass over the image in the gradient.
            gain, offset = norm.gain_and_offset(self.features)
            y = filtered(kernel * gain[None, None, None]) + offset.astype(x.dtype)[None, None, None]
        else:
            y = norm(filtered(kernel), **_mode(norm, train)).astype(x.dtype)
        y = y[0] if is_lone else y
        return nn.relu(y) if self.relu else y


def in_dtype(x: Array, dtype: Dtype | None) -> Array:
    """`x` in the type that a block computes in. Whole numbers would round its weights away."""
    return jnp.asarray(x, dtype or (x.dtype if jnp.issubdtype(x.dtype, jnp.floating) else jnp.float32))


def shared_settings(block: Any) -> dict[str, Any]:
    """What a block hands down to the blocks inside it."""
    return {"norm": block.norm, "dtype": block.dtype, "precision": block.precision}


def _mode(norm: nn.Module, train: bool) -> dict[str, bool]:
    """How this norm is told that it trains, if it needs to be."""
    parameters = inspect.signature(norm.__call__).parameters
    if "use_running_average" in parameters:
        return (
            {"use_running_average": not train} if getattr(norm, "use_running_average", None) is None else {}
        )
    return {"train": train} if "train" in parameters else {}
