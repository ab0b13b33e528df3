"""A user's own classes as a logistic regression on the nuclei's embeddings. Needs no network."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

# On the squared weights, for embeddings scaled to a total variance of 1. It stands against the sum of the
# examples' losses, so it matters with a few clicks and fades with many.
_PENALTY = 0.08
_FOLDS = 5
_ROWS_AT_ONCE = 65_536


@dataclass(frozen=True)
class Head:
    """Logits that are linear in an embedding, so that a network can compute them at every pixel.

    Attributes:
        class_names: The C classes.
        weights: (F, C) float32.
        bias: (C,) float32.
    """

    class_names: tuple[str, ...]
    weights: np.ndarray
    bias: np.ndarray

    def probabilities(self, embeddings: np.ndarray) -> np.ndarray:
        """(N, F) embeddings, which may lie on disk, to (N, C) float32."""
        starts = range(0, max(len(embeddings), 1), _ROWS_AT_ONCE)
        logits = (embeddings[start : start + _ROWS_AT_ONCE] @ self.weights + self.bias for start in starts)
        return np.concatenate([softmax(part, axis=1) for part in logits])


def fit_head(embeddings: np.ndarray, types: np.ndarray, class_names: Sequence[str]) -> Head:
    """Fit to (N, F) embeddings with (N,) indices into `class_names`.

    Every class weighs the same, since how often a user clicked says nothing of how common it is.
    """
    counts = np.bincount(types, minlength=len(class_names))
    shares = (len(types) / np.count_nonzero(counts) / counts[types]).astype(np.float32)[:, None]
    mean = embeddings.mean(axis=0, dtype=np.float64).astype(np.float32)
    scaled = embeddings - mean
    # One scale for all the features. One for each would raise the quiet ones, which are mostly noise.
    spread = float(np.sqrt(np.einsum("nf,nf->", scaled, scaled, dtype=np.float64) / len(types))) or 1.0
    scaled /= spread
    wanted = np.eye(len(class_names), dtype=np.float32)[types]

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        both = flat.reshape(-1, len(class_names))
        weights, bias = both[:-1], both[-1]
        logs = log_softmax(scaled @ weights.astype(np.float32) + bias, axis=1)
        errors = (shares * (np.exp(logs) - wanted)).astype(np.float32)
        loss = _PENALTY / 2 * np.square(weights).sum() - (shares * wanted * logs).sum()
        return loss, np.append(scaled.T @ errors + _PENALTY * weights, errors.sum(axis=0))

    start = np.zeros((embeddings.shape[1] + 1) * len(class_names))
    found = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options={"maxiter": 200})
    both = found.x.reshape(-1, len(class_names))
    weights = both[:-1] / spread
    return Head(
        tuple(class_names), weights.astype(np.float32), (both[-1] - mean @ weights).astype(np.float32)
    )


def cross_validate(embeddings: np.ndarray, types: np.ndarray, class_names: Sequence[str]) -> np.ndarray:
    """(C,) the share of each class that heads fitted without it get right; NaN for a single example.

    Each class is cut into five runs in the order given. Give neighbours together: they share their
    surroundings, so testing one on another would flatter the head.
    """
    counts = np.bincount(types, minlength=len(class_names))
    folds = np.full(len(types), -1)
    for index in np.flatnonzero(counts > 1):
        folds[types == index] = np.arange(counts[index]) * _FOLDS // counts[index]
    right = np.zeros(len(types), bool)
    for fold in np.unique(folds[folds >= 0]):
        held = folds == fold
        head = fit_head(embeddings[~held], types[~held], class_names)
        right[held] = head.probabilities(embeddings[held]).argmax(axis=1) == types[held]
    return np.where(counts > 1, np.bincount(types, right, len(counts)) / np.maximum(counts, 1), np.nan)
