"""Runs a module on the local devices, in batches, for any number of threads at once."""

import math
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache, partial
from itertools import count
from typing import Any, Literal, NamedTuple, get_args

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from gsnhv_jax.errors import InputError
from gsnhv_jax.runtime import reuse_freed_memory
from gsnhv_jax.threads import thread_count

Precision = Literal["default", "high", "highest"]
Forward = Callable[[nn.Module, Any, Any], Any]
"""From a module, its variables and a batch of inputs to a batch of outputs. Each is compiled once a shape."""

_DTYPES = ("float32", "bfloat16", "float16")
_ACCELERATOR_VALUES = 3 * 2**22  # Of input in one call: four RGB tiles of 1024².
_MOST_GROWTH = 16  # Times a CPU's batch.


def on_accelerator() -> bool:
    """Whether JAX computes on something other than the CPU."""
    return jax.default_backend() != "cpu"


def stream_count() -> int:
    """Calls under way at once: on an accelerator one computes while another copies; a core takes one."""
    devices = jax.local_device_count()
    return 2 * devices if on_accelerator() else thread_count(devices) - 1


def feeding_threads() -> int:
    """Threads that keep every stream busy while others read and post-process."""
    return thread_count() + 2 * stream_count() if on_accelerator() else stream_count() + 1


def apply(module: nn.Module, variables: Any, inputs: Any) -> Any:
    """The `Forward` of a module that takes `train`."""
    return module.apply(variables, inputs, train=False)


class _Row(NamedTuple):
    inputs: list[np.ndarray]
    outputs: Future[Any]


class Runner:
    """Cuts its callers' rows into batches of one size, and hands each to the next free device.

    On an accelerator the rows of different threads share a batch. On a CPU they don't: that gains nothing,
    and the last bit of a result could then depend on timing. Variables are copied to each device once, and
    must not be changed in place afterwards.

    Args:
        dtype: What to compute in: float32, bfloat16 or float16. Outputs are float32 all the same.
        precision: Of float32 products on an accelerator, as in `jax.default_matmul_precision`.
    """

    def __init__(self, dtype: DTypeLike = "float32", precision: Precision | None = None) -> None:
        self.dtype, self.precision = getattr(dtype, "__name__", str(dtype)), precision
        if self.dtype not in _DTYPES:
            raise InputError(f"`dtype={self.dtype}`: choose from {', '.join(_DTYPES)}")
        if precision not in (None, *get_args(Precision)):
            raise InputError(f"`precision={precision}`: choose from {', '.join(get_args(Precision))}")
        reuse_freed_memory()
        self._lock = threading.Lock()
        self._waiting: defaultdict[Hashable, deque[_Row]] = defaultdict(deque)
        self._placed: dict[tuple[int, Any], tuple[Any, Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Runner, (self.dtype, self.precision)

    @property
    def settings(self) -> dict[str, str]:
        """Those that differ from the defaults, for a result's record."""
        chosen = {"dtype": self.dtype, "precision": self.precision}
        return {
            name: value for name, value in chosen.items() if value and value not in ("float32", "default")
        }

    def __call__(
        self,
        module: nn.Module,
        variables: Any,
        inputs: Any,
        *,
        size: int,
        forward: Forward = apply,
        outputs: int | None = None,
    ) -> Any:
        """The outputs, as NumPy arrays, for a tree of (N ≥ 1, ...) `inputs`.

        Args:
            module, variables: The network.
            inputs: The rows.
            size: Rows in a call on a CPU. An accelerator takes more.
            forward: What to compute.
            outputs: Bring back only this many of the tuple that `forward` gives.
        """
        leaves, tree = jax.tree.flatten(inputs)
        rows = [_Row(list(row), Future()) for row in zip(*map(np.asarray, leaves), strict=True)]
        shapes = tuple((part.shape, part.dtype) for part in rows[0].inputs)
        kind: Hashable = object()
        if on_accelerator():
            kind = (forward, id(module), id(variables), tree, shapes, size, outputs)
            fitting = _ACCELERATOR_VALUES // sum(math.prod(shape) for shape, _ in shapes)
            size = min(max(fitting, size), _MOST_GROWTH * size)

        def run(batch: list[_Row]) -> Any:
            padded = [row.inputs for row in batch] + [batch[-1].inputs] * (size - len(batch))
            stacked = jax.tree.unflatten(tree, [np.stack(parts) for parts in zip(*padded, strict=True)])
            placed = self._place(variables, _stream.device)
            results = _program(forward, module, self.dtype, self.precision, placed, stacked)
            return jax.device_get(results if outputs is None else results[:outputs])

        with self._lock:
            self._waiting[kind].extend(rows)
        try:
            for _ in range(0, len(rows), size):
                _streams().submit(self._run_next, kind, size, run)
            done = [row.outputs.result() for row in rows]
        finally:
            for row in rows:  # After an error or Ctrl-C.
                row.outputs.cancel()
        return jax.tree.map(lambda *parts: np.stack(parts) if len(parts) > 1 else parts[0][None], *done)

    def lowered(self, module: nn.Module, variables: Any, inputs: Any, forward: Forward = apply) -> Any:
        """The `jax.stages.Lowered` program for one batch."""
        return _program.lower(forward, module, self.dtype, self.precision, variables, inputs)

    def _run_next(self, kind: Hashable, size: int, run: Callable[[list[_Row]], Any]) -> None:
        with self._lock:
            waiting, batch = self._waiting[kind], list[_Row]()
            # Cancelled rows take no room: Ctrl-C can leave some for which no call was submitted.
            while waiting and len(batch) < size:
                if (row := waiting.popleft()).outputs.set_running_or_notify_cancel():
                    batch.append(row)
            if not waiting:
                del self._waiting[kind]
        try:
            leaves, tree = jax.tree.flatten(run(batch) if batch else None)
            parts = [
                jax.tree.unflatten(tree, [leaf[index, ...] for leaf in leaves]) for index in range(len(batch))
            ]
        except BaseException as error:
            for row in batch:
                row.outputs.set_exception(error)
            return
        for row, part in zip(batch, parts, strict=True):
            row.outputs.set_result(part)

    def _place(self, variables: Any, device: Any) -> Any:
        with self._lock:
            if (key := (id(variables), device)) not in self._placed:
                # The original is held too, so that no other object gets its id.
                self._placed[key] = variables, jax.device_put(variables, device)
            return self._placed[key][1]


_stream = threading.local()


@cache
def _streams() -> ThreadPoolExecutor:
    """The process's threads that call the devices, each always the same one."""
    devices, turn = jax.local_devices(), count()

    def start() -> None:
        _stream.device = devices[next(turn) % len(devices)]

    return ThreadPoolExecutor(stream_count(), "gsnhv-stream", start)


# Modules are static arguments, so networks of one shape share their compiled programs.
@partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _program(
    forward: Forward, module: nn.Module, dtype: str, precision: Precision | None, variables: Any, inputs: Any
) -> Any:
    def floats_as(wanted: str, tree: Any) -> Any:
        return jax.tree.map(lambda x: x.astype(wanted) if jnp.issubdtype(x.dtype, jnp.floating) else x, tree)

    # Blocks compute in the type of their input, unless their module names one.
    if dtype != "float32" and hasattr(module, "dtype"):
        module = module.clone(dtype=jnp.dtype(dtype))
    elif dtype != "float32" and isinstance(inputs, jax.Array):
        inputs = floats_as(dtype, inputs)
    with jax.default_matmul_precision(precision) if precision else nullcontext():
        return floats_as("float32", forward(module, variables, inputs))
