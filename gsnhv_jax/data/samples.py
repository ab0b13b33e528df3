"""Labelled images as training and scoring see them, whatever files they came from."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np

Split = Literal["train", "validation", "test"]


@dataclass(frozen=True)
class LabelledImage:
    """An image in memory with its true nuclei.

    Attributes:
        rgb: (H, W, 3) uint8.
        labels: (H, W) int32, 0 for background and ids 1..N.
        types: (N,) indices into the data set's class names, -1 where a nucleus has no class.
        valid: (H, W) bool, the pixels that were annotated, or None if all were.
        mpp: µm per pixel.
        notes: what was assumed or left out while reading it.
    """

    rgb: np.ndarray
    labels: np.ndarray
    types: np.ndarray
    valid: np.ndarray | None
    mpp: float
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Sample:
    """A labelled image that is read only when `load` is called.

    Attributes:
        name: unique within its data set.
        group: the patient where that is known, else the image. A group stays on one side of a split.
        held_out: the data's own folders put this sample in the validation split.
    """

    name: str
    group: str
    load: Callable[[], LabelledImage]
    held_out: bool = False


@dataclass(frozen=True)
class Dataset:
    """Samples with their classes.

    Attributes:
        test: the set's own test split, else empty.
        class_names: empty if no nucleus has a class.
        unpaired: images without labels and labels without an image.
        notes: what was assumed about the set as a whole.
    """

    name: str
    train: list[Sample]
    test: list[Sample]
    class_names: tuple[str, ...]
    unpaired: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, sample: Sample, split: Split | None) -> None:
        """Put a sample in the split that its folder names. Without one it is for training."""
        (self.test if split == "test" else self.train).append(replace(sample, held_out=split == "validation"))
