"""Labelled images as training and scoring see them, whatever files they came from."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal

import cv2
import numpy as np

from gsnhv_jax.formats.labels import compact_ids

_DOT_UM = 0.75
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
        points: (N, 2) x, y, where the nuclei were marked with points. `labels` then has a dot on each.
        unsplit: (N,) bool, the labels that may be several nuclei, or part of one. None if there are none.
    """

    rgb: np.ndarray
    labels: np.ndarray
    types: np.ndarray
    valid: np.ndarray | None
    mpp: float
    notes: tuple[str, ...] = ()
    points: np.ndarray | None = None
    unsplit: np.ndarray | None = None

    @classmethod
    def of_points(
        cls, rgb: np.ndarray, points: np.ndarray, types: np.ndarray, valid: np.ndarray | None, mpp: float
    ) -> LabelledImage:
        """An image whose nuclei are (N, 2) points, each of which is drawn as a dot for pictures."""
        labels = np.zeros(rgb.shape[:2], np.int32)
        for number, centre in enumerate(points.astype(int).tolist(), 1):
            cv2.circle(labels, centre, max(round(_DOT_UM / mpp), 1), (number,), -1)
        return cls(rgb, labels, types, valid, mpp, points=points)

    def window(self, rows: slice, columns: slice) -> LabelledImage:
        """A part of the image, with the nuclei that lie in it numbered afresh."""
        rgb, valid = self.rgb[rows, columns], None if self.valid is None else self.valid[rows, columns]
        if self.points is None:
            return self._relabelled(rgb, self.labels[rows, columns], valid, self.mpp)
        points = self.points - (columns.start or 0, rows.start or 0)
        inside = ((points >= 0) & (points < rgb.shape[1::-1])).all(axis=1)
        return self.of_points(rgb, points[inside], self.types[inside], valid, self.mpp)

    def at_scale(self, mpp: float, own: tuple[float, float] | None = None) -> LabelledImage:
        """The image at `mpp` µm per pixel, without any nucleus that falls between its pixels.

        `own` is the µm across and down of its pixels, where they are not square.
        """
        zoom = np.divide(own or (self.mpp, self.mpp), mpp)
        size = np.rint(zoom * self.labels.shape[::-1]).clip(1).astype(int).tolist()
        if size[::-1] == list(self.labels.shape):
            return replace(self, mpp=mpp)
        nearest = partial(cv2.resize, dsize=size, interpolation=cv2.INTER_NEAREST_EXACT)
        rgb = cv2.resize(self.rgb, size, interpolation=cv2.INTER_AREA if zoom.max() < 1 else cv2.INTER_CUBIC)
        valid = None if self.valid is None else nearest(self.valid.astype(np.uint8)) > 0
        if self.points is None:
            return self._relabelled(rgb, nearest(self.labels.astype(np.float32)).astype(np.int32), valid, mpp)
        return self.of_points(rgb, self.points * zoom, self.types, valid, mpp)

    def _relabelled(
        self, rgb: np.ndarray, labels: np.ndarray, valid: np.ndarray | None, mpp: float
    ) -> LabelledImage:
        labels, kept = compact_ids(labels)
        unsplit = None if self.unsplit is None else self.unsplit[kept - 1]
        return LabelledImage(rgb, labels, self.types[kept - 1], valid, mpp, self.notes, unsplit=unsplit)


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
