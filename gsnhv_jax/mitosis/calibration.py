"""From the stages' scores to a probability, and the split of cases into folds."""

from collections.abc import Mapping

import numpy as np


def probabilities(evidence: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(N, K) scores and (K + 1,) weights, the last a bias → (N,) probabilities."""
    return 0.5 + 0.5 * np.tanh((evidence @ weights[:-1] + weights[-1]) / 2)


def fit_weights(evidence: np.ndarray, labels: np.ndarray, worth: float = 1.0) -> np.ndarray:
    """Platt scaling: logistic regression, with a weak ridge that keeps separable scores finite.

    A mitosis counts `worth` times as much as a negative.
    """
    from scipy.optimize import minimize

    design = np.column_stack([evidence, np.ones(len(evidence))])
    counts = np.where(labels, worth, 1.0)

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        loss = counts @ np.logaddexp(0, np.where(labels, -1, 1) * (design @ weights))
        gradient = design.T @ (counts * (probabilities(evidence, weights) - labels))
        return loss + 0.05 * weights @ weights, gradient + 0.1 * weights

    return minimize(objective, np.zeros(design.shape[1]), jac=True).x


def split_cases(mitoses: Mapping[str, int], folds: int) -> list[frozenset[str]]:
    """Deal the cases, by their counts of mitoses, into at most `folds` groups that are as even as may be."""
    groups: list[list[str]] = [[] for _ in range(min(folds, len(mitoses)))]
    for case in sorted(mitoses, key=lambda case: (-mitoses[case], case)):
        min(groups, key=lambda group: (sum(mitoses[member] for member in group), len(group))).append(case)
    return [frozenset(group) for group in groups]
