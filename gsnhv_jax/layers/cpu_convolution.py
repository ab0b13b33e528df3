"""The convolutions and their gradients, rearranged into the shapes that XLA runs fastest on a CPU.

Each form gives the plain convolution's result, to rounding. Images are (N, H, W, C).
"""

import math
from collections.abc import Callable
from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax import lax

from gsnhv_jax.layers import winograd

Array = jax.Array
Bilinear = Callable[[Array, Array], Array]
Gradients = Callable[[Array, Array, Array], tuple[Array, Array]]

_THIN = 16  # XLA keeps its fast library for convolutions with more channels than this.

# The gradients keep to this layout too. JAX's own use others, which inside a loop or a branch XLA runs a
# hundred times slower.
_convolution = partial(lax.conv_general_dilated, dimension_numbers=("NHWC", "HWIO", "NHWC"))


def _differentiated_by(gradients: Gradients) -> Callable[[Bilinear], Bilinear]:
    """Give `function(x, kernel)` the reverse mode `gradients(x, kernel, cotangent)`, and keep forward mode.

    The tangent is written as the transpose of the gradients, which reverse mode then recovers.
    """

    def decorate(function: Bilinear) -> Bilinear:
        custom = jax.custom_jvp(function)

        @custom.defjvp
        def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
            y = custom(*primals)
            return y, jax.linear_transpose(partial(gradients, *primals), y)(tangents)[0]

        return custom

    return decorate


def _pointwise_gradients(x: Array, kernel: Array, cotangent: Array) -> tuple[Array, Array]:
    rows, changes = x.reshape(-1, x.shape[-1]), cotangent.reshape(-1, cotangent.shape[-1])
    # A product over pixels is twice as fast with the wider side on the right; XLA would turn it back.
    wide_input = rows.shape[1] > changes.shape[1]
    product = lax.optimization_barrier(changes.T @ rows).T if wide_input else rows.T @ changes
    return (changes @ kernel[0, 0].T).reshape(x.shape), product[None, None]


@_differentiated_by(_pointwise_gradients)
def pointwise(x: Array, kernel: Array) -> Array:
    """A 1×1 convolution, as one matrix product."""
    return (x.reshape(-1, x.shape[-1]) @ kernel[0, 0]).reshape(*x.shape[:-1], -1)


def _in_pairs(kernel: Array, stride: int) -> Array:
    """The kernel that makes two neighbouring pixels as one with twice the features."""
    left, right = (jnp.pad(kernel, [(0, 0), ends, (0, 0), (0, 0)]) for ends in ((0, stride), (stride, 0)))
    return jnp.concatenate([left, right], axis=-1)


def _is_paired(x: Array, kernel: Array, stride: int) -> bool:
    return kernel.shape[-1] <= _THIN and x.shape[2] % (2 * stride) == 0


def _forward(x: Array, kernel: Array, stride: int) -> Array:
    if winograd.suits(x, kernel, stride):
        return winograd.convolve(x, kernel)
    above, beside = (((side - 1) // 2, side // 2) for side in kernel.shape[:2])
    (channels, features), step = kernel.shape[2:], stride
    if _is_paired(x, kernel, stride):
        kernel, step = _in_pairs(kernel, stride), 2 * stride
    if channels <= 3 and kernel.shape[-1] > _THIN:  # An image's rows are read fastest as a single channel.
        x, kernel = x.reshape(*x.shape[:2], -1, 1), kernel.reshape(len(kernel), -1, 1, kernel.shape[-1])
        step, beside = step * channels, (beside[0] * channels, beside[1] * channels)
    y = _convolution(x, kernel, (stride, step), (above, beside))
    return y.reshape(*y.shape[:2], -1, features)


def _input_gradient(x: Array, kernel: Array, cotangent: Array, stride: int) -> Array:
    flipped = kernel[::-1, ::-1].swapaxes(2, 3)
    if stride == 1 and all(side % 2 for side in kernel.shape[:2]):
        return _forward(cotangent, flipped, 1)
    sizes = zip(kernel.shape[:2], x.shape[1:3], strict=True)
    padding = [(side // 2, (side - 1) // 2 + (size - 1) % stride) for side, size in sizes]
    return _convolution(cotangent, flipped, (1, 1), padding, lhs_dilation=(stride, stride))


def _kernel_gradient(x: Array, kernel: Array, cotangent: Array, stride: int) -> Array:
    def correlated(change: Array, sides: tuple[int, ...], steps: tuple[int, int]) -> Array:
        padding = []
        for axis, (side, step) in enumerate(zip(sides, steps, strict=True)):
            before = (kernel.shape[axis] - 1) // 2
            padding.append((before, (change.shape[1 + axis] - 1) * step + side - x.shape[1 + axis] - before))
        images, taps = x.transpose(3, 1, 2, 0), change.transpose(1, 2, 0, 3)
        return _convolution(images, taps, (1, 1), padding, rhs_dilation=steps).transpose(1, 2, 0, 3)

    if winograd.suits(x, kernel, stride):
        return winograd.kernel_gradient(x, cotangent)
    if not _is_paired(x, kernel, stride):
        return correlated(cotangent, kernel.shape[:2], (stride, stride))
    pairs = cotangent.reshape(*cotangent.shape[:2], -1, 2 * kernel.shape[-1])
    both = correlated(pairs, (kernel.shape[0], kernel.shape[1] + stride), (stride, 2 * stride))
    return both[:, :-stride, :, : kernel.shape[-1]] + both[:, stride:, :, kernel.shape[-1] :]


def spatial(x: Array, kernel: Array, stride: int) -> Array:
    """A convolution over all channels, with any kernel and stride."""

    def gradients(x: Array, kernel: Array, cotangent: Array) -> tuple[Array, Array]:
        return _input_gradient(x, kernel, cotangent, stride), _kernel_gradient(x, kernel, cotangent, stride)

    return _differentiated_by(gradients)(partial(_forward, stride=stride))(x, kernel)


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


def _depthwise_gradients(x: Array, kernel: Array, cotangent: Array) -> tuple[Array, Array]:
    # Adding a few images elementwise fuses with the products, which leaves the reduction less to read.
    group = math.gcd(len(x), 4)
    products = (shifted * cotangent for shifted in _shifts(x, kernel.shape[0]))
    added = [reduce(jnp.add, jnp.split(product, group)) for product in products]
    return _shifted_sum(cotangent, kernel[::-1, ::-1]), jnp.stack(added).sum((1, 2, 3)).reshape(kernel.shape)


@_differentiated_by(_depthwise_gradients)
def depthwise(x: Array, kernel: Array) -> Array:
    """A depthwise convolution as a fused sum of shifts, some 50 times faster than XLA's grouped one."""
    return _shifted_sum(x, kernel)
