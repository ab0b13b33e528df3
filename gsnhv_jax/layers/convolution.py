"""The one convolution function, in the form that is fastest on each backend."""

import math
from functools import partial, reduce

import jax
import jax.numpy as jnp
from flax.typing import PrecisionLike
from jax import lax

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
    if depthwise:
        if stride != 1 or kernel.shape[0] % 2 == 0:
            raise ValueError(f"depthwise needs stride 1 and an odd kernel, got {stride} and {kernel.shape}")
        # On a CPU, XLA's grouped convolution is some 50 times slower than a fused sum of shifts.
        grouped = partial(_lax_convolution, precision=precision)
        return lax.platform_dependent(x, kernel, cpu=_cpu_depthwise, default=grouped)
    if kernel.shape[0] == 1 and stride == 1:
        return jnp.matmul(x.reshape(-1, x.shape[-1]), kernel[0, 0], precision=precision).reshape(
            *x.shape[:-1], -1
        )
    return _lax_convolution(x, kernel, stride=stride, precision=precision)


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


def _shifts(x: Array, side: int) -> list[Array]:
    """The `side`² shifted copies of `x`, in the kernel's row-major order."""
    reach = side // 2
    padded = jnp.pad(x, ((0, 0), (reach, reach), (reach, reach), (0, 0)))
    height, width = x.shape[1:3]
    return [padded[:, i : i + height, j : j + width] for i in range(side) for j in range(side)]


def _shifted_sum(x: Array, kernel: Array) -> Array:
    taps = kernel.reshape(-1, 1, 1, 1, x.shape[-1])
    products = [shifted * tap for shifted, tap in zip(_shifts(x, kernel.shape[0]), taps, strict=True)]
    return reduce(jnp.add, products)


def _shifted_kernel_gradient(x: Array, kernel: Array, cotangent: Array) -> Array:
    # Adding a few images elementwise fuses with the products, which leaves the reduction less to read.
    group = math.gcd(len(x), 4)
    products = (shifted * cotangent for shifted in _shifts(x, kernel.shape[0]))
    added = [reduce(jnp.add, jnp.split(product, group)) for product in products]
    return jnp.stack(added).sum((1, 2, 3)).reshape(kernel.shape)


def _shifted_tangent(x: Array, kernel: Array, dx: Array, dkernel: Array) -> Array:
    """The output's change, as the transpose of the fast gradients, which reverse mode then recovers."""

    def gradients(cotangent: Array) -> tuple[Array, Array]:
        return _shifted_sum(cotangent, kernel[::-1, ::-1]), _shifted_kernel_gradient(x, kernel, cotangent)

    return jax.linear_transpose(gradients, x)((dx, dkernel))[0]


@jax.custom_jvp
def _cpu_depthwise(x: Array, kernel: Array) -> Array:
    return _shifted_sum(x, kernel)


_cpu_depthwise.defjvp(
    lambda primals, tangents: (_cpu_depthwise(*primals), _shifted_tangent(*primals, *tangents))
)
