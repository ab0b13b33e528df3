"""Feature selection by seagull optimisation (Dhiman and Kumar, 2019) with Quadra Sense's inertia weight."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gsnhv_jax.errors import InputError

Fitness = Callable[[np.ndarray], np.ndarray]  # (seagulls, features) bool → (seagulls,), lower is better

# The spiral's radius is u·exp(k·v). With the original u = v = 1 a step can be 10^8 times the search range.
_SPIRAL_U, _SPIRAL_V = 0.7, 0.05


@dataclass(frozen=True)
class SeagullConfig:
    """Feature selection.

    Args:
        enabled: Without it, every feature is kept.
        seagulls: Size of the flock.
        iterations: Moves of the flock.
        inertia: The paper's controlling factor, in (0, 1). Steps are scaled by inertia ** (t / T).
        feature_cost: What keeping every feature would add to the validation error.
    """

    enabled: bool = True
    seagulls: int = 30
    iterations: int = 100
    inertia: float = 0.5
    feature_cost: float = 0.02

    def __post_init__(self) -> None:
        if not 0 < self.inertia < 1 or min(self.seagulls, self.iterations) < 1:
            raise InputError(
                "selection needs an inertia between 0 and 1, a seagull and an iteration at least"
            )


def seagull_search(fitness: Fitness, features: int, config: SeagullConfig, seed: int) -> np.ndarray:
    """Return the (features,) mask of lowest fitness among the seagulls × iterations that it tries."""
    rng = np.random.default_rng(seed)
    positions = rng.random((config.seagulls, features))
    best, lowest = positions[0], np.inf
    for step in range(config.iterations):
        costs = fitness(positions > 0.5)
        if costs.min() < lowest:
            best, lowest = positions[costs.argmin()], costs.min()

        elapsed = step / config.iterations
        mobility = 2 * (1 - elapsed)
        pull = 2 * mobility**2 * rng.random((config.seagulls, 1))
        distance = np.abs(mobility * positions + pull * (best - positions))
        angle = rng.uniform(0, 2 * np.pi, positions.shape)
        radius = _SPIRAL_U * np.exp(angle * _SPIRAL_V)
        spiral = (radius * np.cos(angle)) * (radius * np.sin(angle)) * (radius * angle)
        moved = config.inertia**elapsed * distance * spiral + best
        # Reflected into [0, 1], not clipped: the distance vanishes at 0, so nothing could return from there.
        positions = 1 - np.abs(1 - moved % 2)
    return best > 0.5


def validation_fitness(
    features: np.ndarray, labels: np.ndarray, folds: np.ndarray, feature_cost: float
) -> Fitness:
    """Balanced error of a diagonal discriminant on each fold, fitted on the others, plus a cost per feature.

    That classifier is a sum over features, so one matrix product scores the whole flock. Errors are counted
    through a sigmoid of the margin, which gives the search a slope where the counts would tie.

    Args:
        features: (N, D), standardised.
        labels: (N,) bool.
        folds: (N,) ids, such as the case of each row.
    """
    votes = np.zeros(features.shape, np.float32)
    for fold in np.unique(folds):
        held = folds == fold
        positive, negative = features[~held & labels], features[~held & ~labels]
        if len(positive) and len(negative):
            midpoint = (positive.mean(axis=0) + negative.mean(axis=0)) / 2
            votes[held] = (features[held] - midpoint) * (positive.mean(axis=0) - negative.mean(axis=0))
    votes[~labels] *= -1
    weights = 0.5 / np.where(labels, labels.sum(), (~labels).sum())

    def fitness(masks: np.ndarray) -> np.ndarray:
        margins = votes @ masks.T.astype(np.float32)
        errors = 0.5 - 0.5 * np.tanh(2 * margins / (margins.std(axis=0) + 1e-9))
        return weights @ errors + feature_cost * masks.mean(axis=1)

    return fitness


def select_features(
    features: np.ndarray, labels: np.ndarray, folds: np.ndarray, config: SeagullConfig, seed: int
) -> np.ndarray:
    """Return the indices of the chosen columns. The arguments are those of `validation_fitness`."""
    if not config.enabled:
        return np.arange(features.shape[1])
    fitness = validation_fitness(features, labels, folds, config.feature_cost)
    return np.flatnonzero(seagull_search(fitness, features.shape[1], config, seed))
