"""Turns the jaxpr of a fully convolutional network into ONNX operations, so that it is written only once.

The network is traced at a size that is odd at every level, which shows each crop. What depends on the weights
alone is computed now. Reshapes, transposes and broadcasts only change how an image is viewed, until the view
turns out to be an upsampling, or the rows of a matrix product.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal

from gsnhv_jax.runs import onnx_graph as graph
from gsnhv_jax.runs.onnx_graph import Node, node

_TRACED_SHAPE = (7, 256 * 9 + 1, 256 * 11 + 1, 3)
_INNER_JAXPRS = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}


class Factor(NamedTuple):
    """Part of an array's axis: the batch N, rows H, columns W, repeats R, or channels C, `step` apart."""

    kind: str
    size: int
    step: int = 1


@dataclass(frozen=True)
class Image:
    """An (N, C, H, W) tensor of the graph, and the factors of each axis of the JAX array it stands for."""

    node: Node
    axes: tuple[tuple[Factor, ...], ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the JAX array."""
        return tuple(math.prod(factor.size for factor in axis) for axis in self.axes)

    def holding(self, result: Node, channel_count: int | None = None) -> Image:
        """The same view of another tensor, perhaps of other channels."""
        last = self.axes[-1] if channel_count is None else _axis("C", channel_count)
        return Image(result, (*self.axes[:-1], last))


def trace(function: Callable[[jax.Array], dict[str, jax.Array]], source: Node) -> dict[str, Image]:
    """The results of `function`, which takes the (N, H, W, 3) uint8 pixels of `source`.

    Raises:
        NotImplementedError: It uses an operation that has no translation here.
    """
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(
        jax.ShapeDtypeStruct(_TRACED_SHAPE, np.uint8)
    )
    pixels = graph.channels_first(source)
    results = _Translator(pixels).run(closed, [_image(pixels, _TRACED_SHAPE)])
    return jax.tree.unflatten(jax.tree.structure(shapes), map(_plain, results))


def _axis(kind: str, size: int) -> tuple[Factor, ...]:
    return (Factor(kind, size),) if size > 1 else ()


def _image(result: Node, shape: tuple[int, ...]) -> Image:
    return Image(result, tuple(_axis(kind, size) for kind, size in zip("NHWC", shape, strict=False)))


def _plain(x: Image) -> Image:
    """`x`, whose last axis must be the tensor's channels, if it has any, and the rest its pixels in order."""
    factors = [factor for axis in x.axes for factor in axis]
    steps = [factor.step for factor in factors[3:]]
    kinds = "".join(factor.kind for factor in factors)
    if kinds != "NHW" + "C" * len(steps) or steps != sorted(steps, reverse=True):
        raise NotImplementedError(f"an array laid out as {kinds}")
    if x.shape[-1] != math.prod(factor.size for factor in factors[3:]) and steps:
        raise NotImplementedError("channels on several axes")
    return x


def _channels(x: Image, first: int, count: int) -> Image:
    if count == x.shape[-1]:
        return x
    return x.holding(graph.channels(_plain(x).node, first, first + count, of=x.shape[-1]), count)


def _reshaped(x: Image, shape: tuple[int, ...]) -> Image:
    factors, axes = [factor for axis in x.axes for factor in axis], []
    for size in shape:
        axis = []
        while size > 1:
            factor = factors.pop(0)
            if size % factor.size:
                if factor.kind not in "CR" or factor.size % size:
                    raise NotImplementedError("a reshape that splits pixels")
                factors.insert(0, factor._replace(size=factor.size // size))
                factor = Factor(factor.kind, size, factor.step * factors[0].size)
            axis.append(factor)
            size //= factor.size
        axes.append(tuple(axis))
    return Image(x.node, tuple(axes))


class _Translator:
    """Has a method for each primitive, which takes its operands, its result's shape and its parameters."""

    def __init__(self, pixels: Node) -> None:
        # Tensors to take sizes from. A convolution would not do: folding replaces it by another.
        self._of_height = {_TRACED_SHAPE[1]: pixels}

    def run(self, jaxpr: Any, arguments: list[Any]) -> list[Any]:
        constants, jaxpr = getattr(jaxpr, "consts", ()), getattr(jaxpr, "jaxpr", jaxpr)
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

        def read(variables: Any) -> list[Any]:
            return [one.val if isinstance(one, Literal) else values[one] for one in variables]

        for equation in jaxpr.eqns:
            values.update(zip(equation.outvars, self._apply(equation, read(equation.invars)), strict=True))
        return read(jaxpr.outvars)

    def _apply(self, equation: Any, operands: list[Any]) -> list[Any]:
        name, parameters = equation.primitive.name, equation.params
        if name in _INNER_JAXPRS:
            return self.run(parameters[_INNER_JAXPRS[name]], operands)
        if name == "platform_index":
            return [parameters["platforms"].index(None)]  # The default branch is the plain one.
        if name == "cond" and not isinstance(operands[0], Image):
            return self.run(parameters["branches"][int(operands[0])], operands[1:])
        images = [operand for operand in operands if isinstance(operand, Image)]
        if not images:
            result = equation.primitive.bind(*operands, **parameters)
            return result if equation.primitive.multiple_results else [result]
        if not hasattr(self, name):
            raise NotImplementedError(f"the operation {name}")
        result = getattr(self, name)(*operands, **parameters | {"shape": equation.outvars[0].aval.shape})
        return result if equation.primitive.multiple_results else [result]

    def convert_element_type(self, x: Image, **_: Any) -> Image:
        return x

    def reshape(self, x: Image, *, shape: tuple[int, ...], **_: Any) -> Image:
        return _reshaped(x, shape)

    squeeze = reshape

    def transpose(self, x: Image, *, permutation: tuple[int, ...], **_: Any) -> Image:
        return Image(x.node, tuple(x.axes[axis] for axis in permutation))

    def broadcast_in_dim(self, x: Image, *, shape: Any, broadcast_dimensions: Any, **_: Any) -> Image:
        given = dict(zip(broadcast_dimensions, x.axes, strict=True))
        return Image(x.node, tuple(given.get(axis) or _axis("R", size) for axis, size in enumerate(shape)))

    def slice(self, x: Image, *, shape: Any, start_indices: Any, strides: Any, **_: Any) -> Image:
        if len(shape) != 4 or any(start_indices[:3]) or set(strides or [1]) != {1}:
            raise NotImplementedError("a slice that is not a crop")
        if shape[1:3] != x.shape[1:3]:
            x = _image(self._enlarged(x, shape[1]), (*shape[:3], x.shape[3]))
        return _channels(x, start_indices[3], shape[3])

    def split(self, x: Image, *, sizes: Any, axis: int, **_: Any) -> list[Image]:
        if axis != len(x.axes) - 1:
            raise NotImplementedError("a split of pixels")
        return [_channels(x, int(sum(sizes[:index])), int(size)) for index, size in enumerate(sizes)]

    def _enlarged(self, x: Image, height: int) -> Node:
        """An upsampling with its crop, as doublings that each take their size from an earlier tensor."""
        rows, columns = x.axes[1][1:], x.axes[2][1:]
        if len(rows) != 1 or [factor[:2] for factor in rows] != [factor[:2] for factor in columns]:
            raise NotImplementedError("a crop that follows no upsampling")
        kind, factor, _ = rows[0]
        if (kind, factor, rows[0].step, columns[0].step) == ("C", 2, 2, 1):
            return graph.resized(graph.spread(x.node, x.shape[3]), self._of_height[height])
        heights = [-(-height // 2**level) for level in range(factor.bit_length() - 1)]
        if kind != "R" or factor != 2 ** len(heights) or not set(heights) <= set(self._of_height):
            raise NotImplementedError(f"an upsampling by {factor} at once")
        result = x.node
        for step in reversed(heights):
            result = graph.resized(result, self._of_height[step])
        return result

    def concatenate(self, *parts: Image, shape: Any, dimension: int) -> Image:
        if dimension != len(shape) - 1:
            raise NotImplementedError("a concatenation of pixels")
        return parts[0].holding(node("Concat", *(_plain(part).node for part in parts), axis=1), shape[-1])

    def conv_general_dilated(self, x: Image, kernel: Any, *, shape: Any, **given: Any) -> Image:
        numbers = given["dimension_numbers"]
        dilations = {*given["lhs_dilation"], *given["rhs_dilation"]}
        if {numbers.lhs_spec, numbers.out_spec} != {(0, 3, 1, 2)} or dilations != {1}:
            raise NotImplementedError("a convolution that is dilated, or not channels-last")
        result = graph.convolution(
            _plain(x).node,
            np.asarray(kernel).transpose(numbers.rhs_spec),
            groups=given["feature_group_count"],
            strides=given["window_strides"],
            padding=given["padding"],
        )
        return _image(result, shape)

    def dot_general(self, x: Image, matrix: Any, *, shape: Any, dimension_numbers: Any, **_: Any) -> Image:
        if isinstance(matrix, Image) or dimension_numbers != (((len(shape) - 1,), (0,)), ((), ())):
            raise NotImplementedError("a product that is not over channels")
        return x.holding(graph.convolution(_plain(x).node, np.asarray(matrix).T[..., None, None]), shape[-1])

    def reduce_window_sum(
        self, x: Image, *, shape: Any, window_dimensions: Any, padding: Any, **_: Any
    ) -> Image:
        if shape != x.shape:
            raise NotImplementedError("pooling that changes the size")
        kernel = np.ones((shape[3], 1, *window_dimensions[1:3]))
        return x.holding(graph.convolution(_plain(x).node, kernel, groups=shape[3], padding=padding[1:3]))

    def max(self, x: Image, floor: Any, **_: Any) -> Image:
        if isinstance(floor, Image) or np.any(floor):
            raise NotImplementedError("a maximum that is not a ReLU")
        result = node("Relu", x.node)
        if len(x.axes) == 4 and len(x.axes[1]) == 1:
            self._of_height[x.shape[1]] = result
        return replace(x, node=result)

    def add(self, x: Any, y: Any, **_: Any) -> Image:
        x, y = (x, y) if isinstance(x, Image) else (y, x)
        if isinstance(y, Image):
            return x.holding(node("Add", _plain(x).node, _plain(y).node))
        return self._scaled(x, 1, y)

    def sub(self, x: Any, y: Any, **_: Any) -> Image:
        return self.add(x, self._scaled(y, -1, 0) if isinstance(y, Image) else -np.asarray(y))

    def mul(self, x: Any, y: Any, **_: Any) -> Image:
        return self._scaled(x, y, 0) if isinstance(x, Image) else self._scaled(y, x, 0)

    def div(self, x: Any, y: Any, **_: Any) -> Image:
        if isinstance(y, Image):
            raise NotImplementedError("a division by an image")
        if math.prod(np.shape(y)[:-1]) == 1:
            return self._scaled(x, 1 / np.asarray(y), 0)
        # A window's sum over its count of pixels, which is how Flax leaves the padding out of a mean.
        if x.node.op != "Conv" or not np.all(x.node.inputs[1] == 1):
            raise NotImplementedError("a division that depends on the position")
        window = {name: x.node.attributes[name] for name in ("kernel_shape", "pads", "strides")}
        return x.holding(node("AveragePool", x.node.inputs[0], **window))

    def _scaled(self, x: Image, gain: Any, offset: Any) -> Image:
        if any(isinstance(part, Image) or math.prod(np.shape(part)[:-1]) > 1 for part in (gain, offset)):
            raise NotImplementedError("arithmetic that is not by channel")
        gain, offset = (np.broadcast_to(np.asarray(part).ravel(), x.shape[-1:]) for part in (gain, offset))
        return x.holding(graph.scaled(_plain(x).node, gain, offset))
