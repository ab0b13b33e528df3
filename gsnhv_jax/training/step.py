"""One jitted update, the same on CPU, GPU and TPU."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from gsnhv_jax.training.task import Task, Variables

Array = jax.Array
Batch = dict[str, Array]
Scalars = dict[str, Array]


class TrainState(NamedTuple):
    """All that changes in an update. `average` is the moving average of the parameters."""

    step: Array
    variables: Variables
    optimizer: optax.OptState
    average: Variables


class _Sums(NamedTuple):
    """What the parts of a batch have added up to so far."""

    gradient: Variables
    terms: Scalars
    statistics: Variables
    parts: Array


def initial_state(variables: Variables, optimizer: optax.GradientTransformation) -> TrainState:
    """The state before the first update."""
    params = variables["params"]
    return TrainState(jnp.zeros((), jnp.int32), variables, optimizer.init(params), params)


class Step:
    """`step(state, parts, phase) -> (state, scalars)`: one update from a batch in one or more parts.

    The state is donated. Each part is a call of its own, which bounds memory; a loop inside the program would
    too, but there XLA's CPU backend runs JAX's own gradients of convolutions ten times slower.

    Attributes:
        update: The jitted `update(state, part, phase, earlier=None)` that a batch in one part is a call of.
    """

    def __init__(
        self, task: Task, optimizer: optax.GradientTransformation, *, seed: int, average_decay: float
    ) -> None:
        self._task, self._optimizer, self._seed, self._average_decay = task, optimizer, seed, average_decay
        self._add = jax.jit(self._add_part, static_argnums=2, donate_argnums=3)
        self.update = jax.jit(self._update, static_argnums=2, donate_argnums=0)

    def __call__(
        self, state: TrainState, parts: Sequence[Batch], phase: Hashable
    ) -> tuple[TrainState, Scalars]:
        earlier = None
        for part in parts[:-1]:
            earlier = self._add(state, part, phase, earlier)
        return self.update(state, parts[-1], phase, earlier)

    def _where_trained(self, phase: Hashable, trained: Variables, frozen: Variables) -> Variables:
        def choose(path: Any, one: Array, other: Array) -> Array:
            return one if self._task.trains(tuple(entry.key for entry in path), phase) else other

        return jax.tree.map_with_path(choose, trained, frozen)

    def _add_part(self, state: TrainState, part: Batch, phase: Hashable, earlier: _Sums | None) -> _Sums:
        statistics = {name: value for name, value in state.variables.items() if name != "params"}
        statistics, count = (earlier.statistics, earlier.parts) if earlier else (statistics, 0)
        key = jax.random.fold_in(jax.random.fold_in(jax.random.key(self._seed), state.step), count)

        def loss(params: Variables) -> tuple[Array, tuple[Scalars, Variables]]:
            params = self._where_trained(phase, params, jax.lax.stop_gradient(params))
            value, terms, updated = self._task.loss(
                {**statistics, "params": params}, part, state.step, key, phase
            )
            return value, ({**terms, "loss": value}, {**statistics, **updated})

        gradient, (terms, updated) = jax.grad(loss, has_aux=True)(state.variables["params"])
        if earlier:
            gradient, terms = optax.tree.add((gradient, terms), (earlier.gradient, earlier.terms))
        return _Sums(gradient, terms, updated, jnp.asarray(count + 1, jnp.int32))

    def _update(
        self, state: TrainState, part: Batch, phase: Hashable, earlier: _Sums | None = None
    ) -> tuple[TrainState, Scalars]:
        sums = self._add_part(state, part, phase, earlier)
        gradient, terms = optax.tree.scale(1 / sums.parts, (sums.gradient, sums.terms))
        params = state.variables["params"]
        updates, optimizer_state = self._optimizer.update(gradient, state.optimizer, params)
        params = self._where_trained(phase, optax.apply_updates(params, updates), params)
        # The average's window grows with the run, so that it never holds on to the random start.
        rate = jnp.maximum(1 - self._average_decay, 10 / (state.step + 10))
        average = jax.tree.map(lambda old, new: old + rate * (new - old), state.average, params)
        updated = TrainState(state.step + 1, {**sums.statistics, "params": params}, optimizer_state, average)
        return updated, {**terms, "gradient_norm": optax.tree.norm(gradient)}
