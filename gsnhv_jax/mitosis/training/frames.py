"""Labelled frames, rescaled and preprocessed once into a file that training reads in place."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from gsnhv_jax.atomic import atomic_path
from gsnhv_jax.data.mitosis_crops import without_padding
from gsnhv_jax.data.mitosis_sets import MitosisFrame
from gsnhv_jax.errors import InputError
from gsnhv_jax.mitosis.candidates import fit_to_slide, tile_grid
from gsnhv_jax.mitosis.preprocess import PreprocessConfig, Preprocessor
from gsnhv_jax.slides.base import Slide
from gsnhv_jax.slides.images import MAX_PIXELS
from gsnhv_jax.slides.open import open_labelled
from gsnhv_jax.slides.scaled import ScaledSlide
from gsnhv_jax.threads import ordered_map

_PIXELS = "pixels.rgb"


@dataclass(frozen=True)
class PreparedFrame:
    """The frame `listed`, at the model's scale and recoloured. Positions are (N, 2) x, y in `rgb`."""

    listed: MitosisFrame
    rgb: np.ndarray
    mpp: float
    preprocessor: Preprocessor
    mitoses: np.ndarray
    lookalikes: np.ndarray

    @property
    def whole(self) -> bool:
        """Whether it is a labelled field, as against a crop or unlabelled tissue."""
        return self.listed.kind == "frame"

    @property
    def area_mm2(self) -> float:
        return self.rgb.size / 3 * (self.mpp / 1000) ** 2

    def around(self, xy: np.ndarray, side: int) -> np.ndarray:
        """(side, side, 3) pixels around a whole pixel corner.

        Beyond a whole frame lies glass, as it does in use. Other images are mirrored: the mitosis is in a
        crop's middle, so a visible edge would mark the negatives.
        """
        shift = np.column_stack([np.eye(2), side // 2 - xy])
        border = cv2.BORDER_CONSTANT if self.whole else cv2.BORDER_REFLECT
        return cv2.warpAffine(self.rgb, shift, (side, side), None, cv2.INTER_NEAREST, border, (255, 255, 255))

    @cached_property
    def visible_mitoses(self) -> np.ndarray:
        """The mitoses, with the mirror images of them that `around` shows."""
        if self.whole:
            return self.mitoses
        (x, y), (height, width) = self.mitoses.T, self.rgb.shape[:2]
        across, down = (x, -x, 2 * width - x), (y, -y, 2 * height - y)
        return np.vstack([np.column_stack([a, b]) for a in across for b in down])


def open_frame(frame: MitosisFrame) -> Slide:
    """The frame's image, once its labels are known to lie on it."""
    try:
        slide = open_labelled(frame.path, frame.mpp)
    except InputError as error:
        raise InputError(str(error).replace("`mpp=", "`data.mpp=")) from error
    points = np.vstack([frame.mitoses, frame.lookalikes]) + slide.offset
    margin = 8 / slide.mpp  # A box around a figure that the edge cuts can have its centre outside.
    outside = ((points < -margin) | (points > np.add((slide.width, slide.height), margin))).any(axis=1)
    if outside.any():
        slide.close()
        x, y = points[outside][0]
        raise InputError(
            f"{frame.path}: the label {x:g}, {y:g} lies outside its {slide.width} × {slide.height} pixels; "
            "give labels in the pixels of this image"
        )
    return slide


def write_frames(
    folder: Path,
    frames: Sequence[MitosisFrame],
    mpp: float,
    config: PreprocessConfig,
    done: Callable[[int], None],
) -> dict[str, np.ndarray]:
    """Write all pixels into `folder`, and return the arrays, a row a frame, that `read_frames` needs."""

    def prepare(frame: MitosisFrame) -> tuple[np.ndarray, dict]:
        with open_frame(frame) as slide:
            view = ScaledSlide(slide, mpp)
            if view.bounds.width * view.bounds.height > MAX_PIXELS or max(view.bounds) >= 2**15:
                raise InputError(
                    f"{frame.path}: too large for a training frame, in which every mitosis must be labelled; "
                    "export the labelled regions as images"
                )
            fitted = fit_to_slide(view, tile_grid(view.bounds, None).tiles(), config)
            rgb = view.read(view.bounds)
        kept = without_padding(rgb) if frame.kind == "crop" else view.bounds
        rgb = fitted.recolour(np.ascontiguousarray(rgb[kept.slices]))
        offset = slide.offset - np.multiply(kept[:2], view.scale_xy)
        row = {"shape": rgb.shape, "mpp": view.mpp, "scale": view.scale_xy, "offset": offset}
        return rgb, {**row, "mean": fitted.mean, "deviation": fitted.deviation}

    rows = []
    with atomic_path(folder / _PIXELS) as partial, partial.open("wb") as file:
        for rgb, row in ordered_map(prepare, frames):
            file.write(rgb.tobytes())
            rows.append(row)
            done(len(rows))
    return {key: np.array([row[key] for row in rows]) for key in rows[0]}


def read_frames(
    folder: Path, frames: Sequence[MitosisFrame], rows: dict[str, np.ndarray]
) -> list[PreparedFrame]:
    """The frames that `write_frames` wrote, mapped and not loaded, so that a set may exceed the memory."""
    pixels = np.asarray(np.memmap(folder / _PIXELS, np.uint8, "r"))
    images = np.split(pixels, np.cumsum(rows["shape"].prod(axis=1))[:-1])
    return [
        PreparedFrame(
            frame,
            images[index].reshape(rows["shape"][index]),
            float(rows["mpp"][index]),
            Preprocessor(mean=rows["mean"][index], deviation=rows["deviation"][index]),
            (frame.mitoses + rows["offset"][index]) / rows["scale"][index],
            (frame.lookalikes + rows["offset"][index]) / rows["scale"][index],
        )
        for index, frame in enumerate(frames)
    ]
