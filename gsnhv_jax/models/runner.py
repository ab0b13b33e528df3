"""Runs a compiled function over any number of candidates with one input shape."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np


def in_batches(function: Callable[[Any], Any], inputs: Any, *, size: int) -> Any:
    """Apply `function` to a tree of (N ≥ 1, ...) arrays, `size` rows at a time, and join the outputs."""
    count = len(jax.tree.leaves(inputs)[0])
    outputs = []
    for start in range(0, count, size):
        rows = np.arange(start, start + size).clip(max=count - 1)
        outputs.append(jax.device_get(function(jax.tree.map(lambda array, rows=rows: array[rows], inputs))))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *outputs)
