"""The last step of a bioimage.io package: from the network's maps to labelled nuclei."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gsnhv_jax.nuclei.postprocess import (
    TYPE_STRIDE,
    WatershedConfig,
    class_probabilities,
    label_nuclei,
    tile_maps,
)

CHANNELS = ("label", "class", "confidence", "foreground")
"""What the step returns, before the probability of each class."""


def labelling(mpp: float, watershed: dict[str, Any], taught: bool) -> Callable[[np.ndarray], np.ndarray]:
    """The step, for (N, H, W, 4 + classes) maps: nucleus, the two of HV, core, and the types.

    bioimage.io lets no custom step change a tensor's shape, so it returns as many channels as it takes.
    """

    def labelled(stacked: np.ndarray) -> np.ndarray:
        height, width, channels = stacked.shape
        whole = np.pad(stacked, [(0, -height % TYPE_STRIDE), (0, -width % TYPE_STRIDE), (0, 0)], "edge")
        types = whole[..., 4:] if channels > 4 else None
        maps = tile_maps(whole[..., 0], whole[..., 1:3], whole[..., 3], types)
        maps = maps.crop(slice(height), slice(width))
        labels = label_nuclei(maps, WatershedConfig(**watershed), mpp)
        shares = class_probabilities(maps, labels, by_logits=taught)
        table = np.zeros((len(shares) + 1, channels), np.float32)
        table[1:, :3] = np.column_stack([np.arange(len(shares)) + 1, shares.argmax(1) + 1, shares.max(1)])
        table[1:, 4:] = shares[:, : channels - 4]
        result = table[labels]
        result[..., 3] = maps.nucleus
        return result

    return lambda batch: np.stack([labelled(stacked) for stacked in batch])
