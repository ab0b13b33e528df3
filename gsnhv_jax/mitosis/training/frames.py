"""Labelled frames, rescaled and preprocessed once into a file that training reads in place."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from gsnhv_jax.atomic import atomic_path
from gsnhv_jax.data.mitosis_sets import MitosisFrame
from gsnhv_jax.errors import InputError
from gsnhv_jax.mitosis.candidates import fit_to_slide, tile_grid
from gsnhv_jax.mitosis.preprocess import PreprocessConfig, Preprocessor
from gsnhv_jax.mitosis.training.tasks import PreparedFrame
from gsnhv_jax.slides.base import Slide
from gsnhv_jax.slides.images import MAX_PIXELS
from gsnhv_jax.slides.open import open_slide
from gsnhv_jax.slides.scaled import ScaledSlide
from gsnhv_jax.threads import ordered_map

_PIXELS = "pixels.rgb"


def open_frame(frame: MitosisFrame) -> Slide:
    """The frame's image, once its labels are known to lie on it."""
    try:
        slide = open_slide(frame.path, frame.mpp)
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
            rgb = fitted.recolour(view.read(view.bounds))
        row = {"shape": rgb.shape, "mpp": view.mpp, "scale": view.scale, "offset": slide.offset}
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
            frame.case,
            images[index].reshape(rows["shape"][index]),
            float(rows["mpp"][index]),
            Preprocessor(mean=rows["mean"][index], deviation=rows["deviation"][index]),
            (frame.mitoses + rows["offset"][index]) / rows["scale"][index],
            (frame.lookalikes + rows["offset"][index]) / rows["scale"][index],
        )
        for index, frame in enumerate(frames)
    ]
