"""ONNX operations on (N, C, H, W) tensors, in forms that ONNX Runtime and OpenCV both take at any size."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gsnhv_jax.models.onnx_file import onnx_library

onnx = onnx_library("onnx")
helper, numpy_helper = onnx.helper, onnx.numpy_helper

OPSET = 12
_IR_VERSION = 7  # The oldest that has this opset: runtimes refuse any that is newer than they are.


@dataclass(frozen=True, eq=False)
class Node:
    """An operation with one result. Only those that an output depends on are written."""

    op: str
    inputs: tuple[Node | np.ndarray, ...] = ()
    attributes: dict[str, Any] = field(default_factory=dict)


def node(op: str, *inputs: Node | np.ndarray, **attributes: Any) -> Node:
    """The operation `op`, whose inputs are other operations' results or weights."""
    return Node(op, inputs, attributes)


def channels_first(source: Node) -> Node:
    """(N, H, W, C) whole numbers as floats, in the layout that the other operations take."""
    return node("Transpose", node("Cast", source, to=onnx.TensorProto.FLOAT), perm=[0, 3, 1, 2])


def convolution(
    x: Node, kernel: np.ndarray, *, groups: int = 1, strides: Any = (1, 1), padding: Any = ((0, 0), (0, 0))
) -> Node:
    """`kernel` is (out, in / groups, rows, columns), and `padding` is before and after for each axis."""
    pads = [side for sides in zip(*padding, strict=True) for side in sides]
    settings = {"group": groups, "strides": list(strides), "pads": pads, "kernel_shape": kernel.shape[2:]}
    return node("Conv", x, kernel.astype(np.float32), np.zeros(len(kernel), np.float32), **settings)


def scaled(x: Node, gain: np.ndarray, offset: np.ndarray) -> Node:
    """`gain * x + offset`, with a number for each channel, folded into the convolution that gives `x`."""
    if x.op == "Add" and np.all(gain == 1) and getattr(last := x.inputs[1], "op", None) == "Conv":
        return replace(x, inputs=(x.inputs[0], scaled(last, gain, offset)))  # type: ignore[arg-type]
    if x.op != "Conv":
        x = convolution(x, np.ones((len(gain), 1, 1, 1)), groups=len(gain))
    source, kernel, bias = x.inputs
    assert isinstance(kernel, np.ndarray) and isinstance(bias, np.ndarray)
    folded = kernel * gain[:, None, None, None], bias * gain + offset
    return replace(x, inputs=(source, *(part.astype(np.float32) for part in folded)))


def channels(x: Node, start: int, stop: int, *, of: int) -> Node:
    """Some of the channels. OpenCV 4 would fix a slice's other axes to the size that it first assumed."""
    if x.op == "Conv" and x.attributes["group"] == 1:
        return replace(x, inputs=(x.inputs[0], *(part[start:stop] for part in x.inputs[1:])))  # type: ignore[index]
    return convolution(x, np.eye(of)[start:stop, :, None, None])


def spread(x: Node, count: int) -> Node:
    """4 × `count` channels to `count` at twice the size. OpenCV 4's DepthToSpace takes one size only."""
    kernel = np.eye(4 * count, dtype=np.float32).reshape(4 * count, count, 2, 2)
    return node("ConvTranspose", x, kernel, kernel_shape=[2, 2], strides=[2, 2])


def resized(x: Node, like: Node) -> Node:
    """`x` at the height and width of `like`, by nearest neighbours.

    From n pixels to 2n or 2n - 1 this repeats each, and from n to n - 1 it drops the last. It is spelled as
    PyTorch spells it, constants and all, as that is the only use of a shape that OpenCV 4 recognises.
    """
    sides = [
        node("Unsqueeze", node("Gather", node("Shape", like), _constant(axis), axis=0), axes=[0])
        for axis in (2, 3)
    ]
    sides_wanted = node("Cast", node("Concat", *sides, axis=0), to=onnx.TensorProto.INT64)
    leading = node("Slice", node("Shape", x), *(_constant([number]) for number in (0, 2, 0, 1)))
    unused = [_constant([], np.float32) for _ in ("roi", "scales")]
    nearest = {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
    return node("Resize", x, *unused, node("Concat", leading, sides_wanted, axis=0), **nearest)


def _constant(values: Any, dtype: Any = np.int64) -> Node:
    return node("Constant", value=numpy_helper.from_array(np.array(values, dtype)))


def as_model(source: Node, shape: list[Any], outputs: dict[str, tuple[Node, list[Any]]]) -> Any:
    """The `ModelProto` from the uint8 `source`, whose `op` is its name, to floats of these shapes."""
    names = {id(source): source.op} | {id(result): name for name, (result, _) in outputs.items()}
    nodes, weights, written = [], [], {id(source)}

    def write(value: Node | np.ndarray) -> str:
        kind = value.op if isinstance(value, Node) else "weights"
        name = names.setdefault(id(value), f"{kind}_{len(names)}")
        if id(value) not in written:
            written.add(id(value))
            if isinstance(value, Node):
                inputs = [write(part) for part in value.inputs]
                nodes.append(helper.make_node(value.op, inputs, [name], **value.attributes))
            else:
                weights.append(numpy_helper.from_array(value, name))
        return name

    results = [
        helper.make_tensor_value_info(write(result), onnx.TensorProto.FLOAT, sides)
        for result, sides in outputs.values()
    ]
    inputs = [helper.make_tensor_value_info(source.op, onnx.TensorProto.UINT8, shape)]
    graph = helper.make_graph(nodes, "gsnhv", inputs, results, weights)
    return helper.make_model(graph, ir_version=_IR_VERSION, opset_imports=[helper.make_opsetid("", OPSET)])
