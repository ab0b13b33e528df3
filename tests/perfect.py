import numpy as np

from gsnhv_jax.nuclei.postprocess import TYPE_STRIDE, TileMaps
from gsnhv_jax.nuclei.targets import core_map, hv_maps


def true_maps(labels):
    """The maps that a perfect network with one class would give for (H, W) labels."""
    types = np.ones((*labels[::TYPE_STRIDE, ::TYPE_STRIDE].shape, 1), np.float32)
    horizontal, vertical = np.moveaxis(hv_maps(labels), -1, 0).copy()
    return TileMaps((labels > 0).astype(np.float32), horizontal, vertical, core_map(labels), types)
