"""The one convolution function, in the form that is fastest on each backend."""

from functools import partial

import jax
import jax.numpy as jnp
from flax.typing import PrecisionLike
from jax import lax

from gsnhv_jax.layers import cpu_convolution
from gsnhv_jax.layers.resampling import upsample

Array = jax.Array


def convolve(
    x: Array, kernel: Array, *, stride: int = 1, depthwise: bool = False, precision: PrecisionLike = None
) -> Array:
    """Cross-correlate with zero padding, so that the output has `ceil(size / stride)` pixels a side.

    Args:
        x: (N, H, W, C) or (H, W, C).
        kernel: (k, k, C, features), or (k, k, 1, C) with odd k if `depthwise`.
        stride: Step in pixels. A depthwise convolution takes 1 only.
        depthwise: Filter each channel by itself.
        precision: As in `jax.lax.conv_general_dilated`.

    Example:
        >>> convolve(jnp.ones((3, 3, 1)), jnp.ones((3, 3, 1, 1)))[1, :, 0].tolist()
        [6.0, 9.0, 6.0]
    """
    if x.ndim == 3:
        return convolve(x[None], kernel, stride=stride, depthwise=depthwise, precision=precision)[0]
    if x.ndim != 4 or x.shape[-1] != kernel.shape[3 if depthwise else 2]:
        raise ValueError(f"expected (N, H, W, C) input that fits the kernel {kernel.shape}, got {x.shape}")
    if depthwise and (stride != 1 or kernel.shape[0] % 2 == 0):
        raise ValueError(f"depthwise needs stride 1 and an odd kernel, got {stride} and {kernel.shape}")
    return _for_platform(x, kernel, stride, depthwise, precision)


# Jitted so that layers of one shape are traced once, and so that a call outside `jit` compiles only once.
@partial(jax.jit, static_argnums=(2, 3, 4))
def _for_platform(x: Array, kernel: Array, stride: int, depthwise: bool, precision: PrecisionLike) -> Array:
    on_cpu: cpu_convolution.Bilinear = partial(cpu_convolution.spatial, stride=stride)
    if depthwise:
        on_cpu = cpu_convolution.depthwise
    elif kernel.shape[0] == 1 and stride == 1:
        on_cpu = cpu_convolution.pointwise
    plain = partial(_lax_convolution, stride=stride, precision=precision)
    if jax.process_count() > 1:
        # XLA keeps a branch that sums over devices, and on CPUs two hosts may then reach the sums in
        # different orders, which aborts them.
        return (on_cpu if jax.default_backend() == "cpu" else plain)(x, kernel)
    return lax.platform_dependent(x, kernel, cpu=on_cpu, default=plain)


def convolve_joined(coarse: Array, fine: Array, kernel: Array, *, precision: PrecisionLike = None) -> Array:
    """`convolve` of `coarse`, upsampled to the size of `fine`, and `fine`, concatenated in that order.

    The coarse channels are convolved before they are upsampled, which takes under half the arithmetic.

    Args:
        coarse: (N, H / 2, W / 2, B), rounded up.
        fine: (N, H, W, C).
        kernel: (k, k, B + C, features).
        precision: As in `jax.lax.conv_general_dilated`.
    """
    filtered, (height, width) = partial(convolve, precision=precision), fine.shape[1:3]
    of_coarse, of_fine = jnp.split(kernel, [coarse.shape[-1]], axis=2)
    if len(kernel) == 1:
        return upsample(filtered(coarse, of_coarse), 2)[:, :height, :width] + filtered(fine, of_fine)
    if len(kernel) != 3 or height % 2 or width % 2:
        return filtered(jnp.concatenate([upsample(coarse, 2)[:, :height, :width], fine], axis=-1), kernel)
    # The 2×2 fine pixels around a corner of the coarse grid see only the 2×2 coarse pixels around it.
    corners = filtered(jnp.pad(coarse, [(0, 0), (1, 0), (1, 0), (0, 0)]), _corner_kernel(of_coarse))
    blocks = corners.reshape(*corners.shape[:3], 2, -1).swapaxes(2, 3)
    return blocks.reshape(fine.shape[0], height + 2, width + 2, -1)[:, 1:-1, 1:-1] + filtered(fine, of_fine)


def _corner_kernel(kernel: Array) -> Array:
    """(3, 3, B, F) to (2, 2, B, 4 F): for each of four fine pixels, the taps summed by their coarse pixel."""
    for _ in range(2):
        before, middle, after = kernel
        pairs = jnp.stack([before + middle, after]), jnp.stack([before, middle + after])
        kernel = jnp.stack(pairs, axis=-2).swapaxes(0, 1)
    return kernel.reshape(*kernel.shape[:3], -1)


def _lax_convolution(x: Array, kernel: Array, *, stride: int = 1, precision: PrecisionLike = None) -> Array:
    side = kernel.shape[0]
    return lax.conv_general_dilated(
        x,
        kernel,
        (stride, stride),
        [((side - 1) // 2, side // 2)] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=x.shape[-1] // kernel.shape[2],
        precision=precision,
    )
