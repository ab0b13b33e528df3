"""The second stage in use: from crops around candidates to the log-odds that each is a mitosis."""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import numpy as np

from gsnhv_jax.mitosis.config import ClassifierKind
from gsnhv_jax.models.crop_classifiers import CropCNN, CropResNet
from gsnhv_jax.models.inception import BackboneOutputs, InceptionAdditions
from gsnhv_jax.models.quartet import MitoQuartet
from gsnhv_jax.models.runner import Runner

FEATURE_CROP = 96
VIEWS = (0, 3, 6, 5)  # What a new detector averages. The other four would add next to nothing.
_FEW = 4  # Crops in a call. A tile has few candidates, and the rest of a call is padding.
_HOPELESS = -2.0  # Log-odds at first sight, too low for the other views to be worth their time.


def classifier_module(kind: ClassifierKind, widths: Sequence[int]) -> nn.Module:
    """The network of a `ClassifierConfig`."""
    if kind == "resnet":
        return CropResNet()
    return CropCNN(tuple(widths)) if kind == "pixels" else MitoQuartet(kind)


def predict(
    module: nn.Module, variables: dict, inputs: Any, *, size: int = 128, runner: Runner | None = None
) -> Any:
    """A module's outputs for any number of rows, as NumPy arrays."""
    return (runner or Runner())(module, variables, inputs, size=size)


def log_odds(logits: np.ndarray) -> np.ndarray:
    """(N, 2) → (N,)."""
    return logits[:, 1] - logits[:, 0]


def judge_pixels(
    module: nn.Module,
    members: Sequence[dict],
    crops: np.ndarray,
    runner: Runner | None = None,
    views: Sequence[int] = VIEWS,
) -> np.ndarray:
    """Average `views` of standardised (N, S, S, 3) crops, shared out among the members.

    A view is a number of quarter turns, plus 4 for a flip, and the first is 0. Most candidates are plainly
    no mitosis, and get only that one.
    """
    odds = log_odds(predict(module, members[0], crops, size=_FEW, runner=runner))
    hopeful = odds > _HOPELESS
    if not hopeful.any():
        return odds
    chosen, votes = crops[hopeful], [[odds[hopeful]], *([] for _ in members[1:])]
    for number in range(1, max(len(views), len(members))):
        (flipped, turns), voter = divmod(views[number % len(views)], 4), number % len(members)
        view = np.rot90(chosen[:, ::-1] if flipped else chosen, turns, axes=(1, 2))
        votes[voter].append(log_odds(predict(module, members[voter], view, size=_FEW, runner=runner)))
    odds[hopeful] = np.mean([np.mean(its, axis=0) for its in votes], axis=0)
    return odds


def join_features(described: dict, additions: dict | None, runner: Runner | None = None) -> np.ndarray:
    """(N, D): the hand-made features of `describe_crops`, then M-IV4's if it has its trained `additions`."""
    if additions is None:
        return described["handmade"]
    deep = predict(
        InceptionAdditions(), additions, BackboneOutputs(**described["backbone"]), runner=runner
    ).features
    return np.hstack([described["handmade"], deep])


def pick_features(features: np.ndarray, selection: dict) -> np.ndarray:
    """The selected columns, standardised as in training. An outlier is capped, so it cannot decide alone."""
    return ((features[:, selection["columns"]] - selection["mean"]) / selection["deviation"]).clip(-5, 5)


def judge_features(
    module: nn.Module, members: Sequence[dict], described: dict, runner: Runner | None = None
) -> np.ndarray:
    """Average over members, each with its "selection", "classifier" and perhaps "additions"."""
    odds = []
    for member in members:
        picked = pick_features(join_features(described, member.get("additions"), runner), member["selection"])
        odds.append(log_odds(predict(module, member["classifier"], picked, runner=runner)))
    return np.mean(odds, axis=0)
