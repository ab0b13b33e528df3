"""What the loop needs to know about a network, its data and its loss."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

Variables = dict[str, Any]
"""Linen variables: "params", and any other collections, such as "batch_stats"."""


@dataclass(frozen=True)
class Validation:
    """How a model did on held-out data.

    Attributes:
        score: Higher is better. None means that this model must not be chosen.
        scalars: Figures for the log.
        images: (H, W, 3) uint8 pictures for TensorBoard and the run's `samples` folder.
        variables: What was judged and is to be kept, if the task changed the variables that it was given.
    """

    score: float | None
    scalars: dict[str, float] = field(default_factory=dict)
    images: dict[str, np.ndarray] = field(default_factory=dict)
    variables: Variables | None = None


class Task(ABC):
    """One thing to learn."""

    @abstractmethod
    def init(self, key: jax.Array) -> Variables:
        """The variables to start from."""

    @abstractmethod
    def example(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """One training example, without a batch axis. It must depend on `rng` alone, for exact resuming."""

    @abstractmethod
    def loss(
        self, variables: Variables, batch: dict[str, jax.Array], step: jax.Array, key: jax.Array, phase: Any
    ) -> tuple[jax.Array, dict[str, jax.Array], Variables]:
        """The loss, named scalars for the log, and the collections that were updated. Runs under `jit`."""

    @abstractmethod
    def validate(self, variables: Variables, step: int) -> Validation:
        """Judge the variables, as NumPy arrays, after `step` updates."""

    def phase(self, step: int) -> Hashable:
        """A static value for the update after `step` others. Each new value compiles the step again."""
        return None

    def trains(self, path: tuple[str, ...], phase: Any) -> bool:
        """Whether the parameter at `path` may change in this phase."""
        return True
