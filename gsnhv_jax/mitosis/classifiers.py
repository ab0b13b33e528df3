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
_VIEWS = 8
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
    module: nn.Module, members: Sequence[dict], crops: np.ndarray, runner: Runner | None = None
) -> np.ndarray:
    """Average the eight turns and flips of standardised (N, S, S, 3) crops, shared out among the members.

    Most candidates are plainly no mitosis, and get only the first view.
    """
    odds = log_odds(predict(module, members[0], crops, size=8, runner=runner))
    hopeful = odds > _HOPELESS
    if not hopeful.any():
        return odds
    chosen, means = crops[hopeful], []
    for index, member in enumerate(members):
        views = range(index, max(_VIEWS, len(members)), len(members))
        turned = [np.rot90(chosen[:, :: -1 if view & 4 else 1], view % 4, axes=(1, 2)) for view in views]
        seen = log_odds(predict(module, member, np.concatenate(turned), size=8, runner=runner))
        means.append(seen.reshape(len(views), -1).mean(axis=0))
    odds[hopeful] = np.mean(means, axis=0)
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
