"""PanNuke's folds: stacks of patches in `images.npy` and `masks.npy`, read one patch at a time."""

from functools import partial
from pathlib import Path

import numpy as np

from gsnhv_jax.data.pairing import pair_stacks
from gsnhv_jax.data.samples import Dataset, LabelledImage, Sample
from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.labels import compact_ids, map_npy
from gsnhv_jax.slides.images import as_rgb

# The first five channels of a mask, each with the ids of that class's nuclei. The sixth is background.
PANNUKE_CLASSES = ("neoplastic", "inflammatory", "connective", "dead", "epithelial")
PANNUKE_MPP = 0.25


def load_pannuke(root: Path, mpp: float | None) -> Dataset | None:
    """Return the folds under `root`, or None if there are none.

    PanNuke does not say which patches share a slide, so each fold is a group, if there are several.
    """
    pairs, unpaired = pair_stacks(root)
    if not pairs:
        return None
    dataset = Dataset("PanNuke", [], [], PANNUKE_CLASSES, unpaired)
    for images, masks in pairs:
        image_shape, mask_shape = map_npy(images.path).shape, map_npy(masks.path).shape
        if len(image_shape) != 4 or mask_shape != (*image_shape[:3], len(PANNUKE_CLASSES) + 1):
            raise InputError(
                f"{masks.path} has shape {mask_shape} and its images {image_shape}. "
                "PanNuke's are (N, H, W, 6) and (N, H, W, 3); save other labels as one file for each image."
            )
        fold = "/".join(filter(None, (images.split, *images.folders))) or "patch"
        for index in range(image_shape[0]):
            name = f"{fold}/{index}"
            load = partial(_load_patch, images.path, masks.path, index, mpp or PANNUKE_MPP)
            dataset.add(Sample(name, fold if len(pairs) > 1 else name, load), images.split)
    return dataset


def _load_patch(images: Path, masks: Path, index: int, mpp: float) -> LabelledImage:
    channels = map_npy(masks)[index, ..., : len(PANNUKE_CLASSES)].astype(np.int64)
    # Ids may repeat between channels, so the channel becomes part of the id.
    keys = np.where(channels > 0, channels * len(PANNUKE_CLASSES) + np.arange(len(PANNUKE_CLASSES)), 0)
    labels, former = compact_ids(keys.max(axis=-1))
    rgb = as_rgb(np.array(map_npy(images)[index]), f"{images}, patch {index}")
    return LabelledImage(rgb, labels, (former % len(PANNUKE_CLASSES)).astype(np.int32), None, mpp)
