"""A 3×3 convolution in half the products, by Winograd's F(4, 3) along the rows (Lavin and Gray, 2016).

Six 1×3 convolutions, each of a mix of input rows, give four rows of output. Whole rows mix as fast as memory
allows; mixing columns too would halve the products again, but under XLA it costs more than that saves.
"""

from collections.abc import Iterable, Sequence
from functools import reduce

import jax
import jax.numpy as jnp
from jax import lax

Array = jax.Array

# For the points 0, ±1, ±2 and infinity. A line is one product: the weights of six input rows, those of the
# kernel's three rows, and those with which it is added to four output rows.
_OF_ROWS, _OF_TAPS, _OF_OUTPUTS = zip(
    ((4, 0, -5, 0, 1, 0), (1 / 4, 0, 0), (1, 0, 0, 0)),
    ((0, -4, -4, 1, 1, 0), (-1 / 6, -1 / 6, -1 / 6), (1, 1, 1, 1)),
    ((0, 4, -4, -1, 1, 0), (-1 / 6, 1 / 6, -1 / 6), (1, -1, 1, -1)),
    ((0, -2, -1, 2, 1, 0), (1 / 24, 1 / 12, 1 / 6), (1, 2, 4, 8)),
    ((0, 2, -1, -2, 1, 0), (1 / 24, -1 / 12, 1 / 6), (1, -2, 4, -8)),
    ((0, 4, 0, -5, 0, 1), (0, 0, 1), (0, 0, 0, 1)),
    strict=True,
)


def suits(x: Array, kernel: Array, stride: int) -> bool:
    """Mixing costs two passes over the image, and more rounding than a 16-bit type can spare."""
    fits = kernel.shape[:2] == (3, 3) and stride == 1 and x.shape[1] % 4 == 0
    return fits and min(kernel.shape[2:]) > 32 and x.dtype.itemsize >= 4


def convolve(x: Array, kernel: Array) -> Array:
    """(N, H, W, C) and (3, 3, C, F) to (N, H, W, F), with zero padding."""
    products = (
        lax.conv_general_dilated(rows, taps, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
        for rows, taps in zip(_mixed_rows(x), _mixed(_OF_TAPS, jnp.split(kernel, 3)), strict=True)
    )
    shares = (
        product[:, :, None] * jnp.asarray(weights, x.dtype).reshape(1, 1, 4, 1, 1)
        for product, weights in zip(products, _OF_OUTPUTS, strict=True)
    )
    return reduce(jnp.add, shares).reshape(*x.shape[:3], -1)


def kernel_gradient(x: Array, cotangent: Array) -> Array:
    """The (3, 3, C, F) gradient of `convolve`, given that of its output."""

    def of_taps(rows: Array, change: Array) -> Array:
        padded, pixels = jnp.pad(change, [(0, 0), (0, 0), (1, 1), (0, 0)]), rows.reshape(-1, rows.shape[-1])
        shifted = (padded[:, :, start : start + x.shape[2]] for start in (2, 1, 0))
        return jnp.stack([pixels.T @ one.reshape(-1, one.shape[-1]) for one in shifted])

    changes = _mixed(_OF_OUTPUTS, [lax.slice_in_dim(cotangent, first, None, 4, axis=1) for first in range(4)])
    products = list(map(of_taps, _mixed_rows(x), changes, strict=True))
    return jnp.stack(_mixed(zip(*_OF_TAPS, strict=True), products))


def _mixed_rows(x: Array) -> list[Array]:
    padded = jnp.pad(x, [(0, 0), (1, 1), (0, 0), (0, 0)])
    rows = [lax.slice_in_dim(padded, first, first + x.shape[1] - 3, 4, axis=1) for first in range(6)]
    return _mixed(_OF_ROWS, rows)


def _mixed(matrix: Iterable[Sequence[float]], parts: Sequence[Array]) -> list[Array]:
    """The product of a small matrix and a list of arrays, without its zeros."""
    return [
        reduce(jnp.add, (weight * part for weight, part in zip(line, parts, strict=True) if weight))
        for line in matrix
    ]
