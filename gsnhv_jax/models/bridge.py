"""A Linen module and its variables as an NNX module."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import nnx

__all__ = ["AsNNX"]


class AsNNX(nnx.Module):
    """Holds a block or a network, and calls it with the `train` that `.train()` and `.eval()` choose.

    Flax's own bridge ignores those two. This starts in evaluation mode. In training mode a call also updates
    the running statistics, unless the norm is `FixedNorm`.

    Args:
        module: Any Linen module that is called as `module(x, train=...)` and draws no random numbers.
        variables: Its "params" and "batch_stats", which are held as `nnx.Param` and `nnx.BatchStat`.

    Example:
        >>> from gsnhv_jax.layers import SwitchableNorm
        >>> norm, x = SwitchableNorm(momentum=0.5), jnp.ones((1, 2, 2, 1))
        >>> model = AsNNX(norm, jax.jit(norm.init)(jax.random.key(0), x))
        >>> model.train()
        >>> _ = nnx.jit(AsNNX.__call__)(model, x)
        >>> model.variables["batch_stats"]["mean"].tolist()
        [0.5]
    """

    def __init__(self, module: nn.Module, variables: dict[str, Any]) -> None:
        def held_as(kind: type[nnx.Variable], collection: str) -> Any:
            return nnx.data(jax.tree.map(lambda leaf: kind(jnp.array(leaf)), variables.get(collection, {})))

        self.module = module
        self.params = held_as(nnx.Param, "params")
        self.batch_stats = held_as(nnx.BatchStat, "batch_stats")
        self.use_running_average = True  # The attribute that `.train()` and `.eval()` look for.

    @property
    def variables(self) -> dict[str, Any]:
        """The present values, as Linen variables."""
        return nnx.to_pure_dict(nnx.state(self))

    def set_view(self, use_running_average: bool | None = None, **others: Any) -> dict[str, Any]:
        """Choose the mode for `nnx.view`."""
        if use_running_average is not None:
            self.use_running_average = use_running_average
        return others

    def __call__(self, x: jax.Array) -> Any:
        """The module's output."""
        if self.use_running_average:
            return self.module.apply(self.variables, x, train=False)
        output, updated = self.module.apply(self.variables, x, train=True, mutable=["batch_stats"])
        nnx.update(self, updated)
        return output
