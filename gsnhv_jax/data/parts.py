"""Reads an image with its label file, cutting a slide into windows around its annotated regions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.labels import ARRAY_SUFFIXES, Labels, read_label_array
from gsnhv_jax.slides.base import MAX_MPP, Slide, check_mpp
from gsnhv_jax.slides.open import SLIDE_SUFFIXES, open_slide

if TYPE_CHECKING:
    from gsnhv_jax.formats.drawing import Drawing

WINDOW_SIDE = 1024
_GRID = 32  # Windows start on the network's stride, so that it sees them as it does the whole picture.
CONTEXT_UM = 16.0  # Tissue kept around a region, for the network to look at.
# Nobody outlines every nucleus of more pixels than this, so such a picture needs regions as a slide does.
LARGEST_WHOLE_IMAGE = 5000**2


class Window(NamedTuple):
    """A box in level-0 pixels."""

    x: int
    y: int
    width: int
    height: int


@dataclass(frozen=True)
class LabelledWindow:
    """An image, or a window of one. `read` gives its RGB pixels, its nuclei and its µm per pixel."""

    window: Window | None
    read: Callable[[], tuple[np.ndarray, Labels, float]]


def find_parts(
    image: Path, labels: Path, mpp: float | None
) -> tuple[list[LabelledWindow], set[str], list[str]]:
    """Return the parts of an image to learn from, the classes that occur in them, and what was left out."""
    if labels.suffix.lower() in ARRAY_SUFFIXES:
        return [whole_image(image, labels, mpp)], set(read_label_array(labels).classes), []

    import shapely

    from gsnhv_jax.formats.annotations import origin_of, read_annotations
    from gsnhv_jax.formats.drawing import sort_shapes

    drawn = read_annotations(labels)
    with _open(image, mpp, drawn.mpp) as (slide, mpp):
        frame = Window(0, 0, slide.width, slide.height)
        drawing = sort_shapes(drawn, mpp, origin_of(labels, slide.offset))
    if drawing.annotated is None and (
        image.suffix.lower() in SLIDE_SUFFIXES or frame.width * frame.height > LARGEST_WHOLE_IMAGE
    ):
        raise InputError(
            f"{labels} marks no region on its slide, so undrawn nuclei would be learnt as background. "
            "Draw a rectangle around each area in which all nuclei are outlined, and export it too."
        )
    windows = _windows(drawing, frame, mpp)
    within = drawing.nuclei.query(shapely.box(*frame), "intersects")
    outside = len(drawing.classes) - len(within)
    if not windows or outside > len(within):
        raise InputError(
            f"{labels} lies mostly outside the {frame.width} × {frame.height} pixels of {image.name}. "
            "Export the annotations from that very image, in pixels."
        )
    notes = [*drawing.notes, *([f"outlines outside the image, left out: {outside}"] if outside else [])]
    parts = [
        LabelledWindow(
            window if len(windows) > 1 else None, partial(_read_window, image, drawing, window, mpp)
        )
        for window in windows
    ]
    return parts, set(drawing.classes[within]), notes


def whole_image(image: Path, labels: Path, mpp: float | None) -> LabelledWindow:
    """An image with an array of labels, neither of which is opened yet."""
    return LabelledWindow(None, partial(_read_whole, image, labels, mpp))


@contextmanager
def _open(image: Path, given: float | None, annotated: float | None = None) -> Iterator[tuple[Slide, float]]:
    """The image and its µm per pixel: as given, else as it states, else as its annotations do."""
    with open_slide(image, given or MAX_MPP) as slide:  # Any scale opens it; `stated_mpp` is the file's own.
        yield slide, check_mpp(given or slide.stated_mpp or annotated, str(image), "data.mpp")


def _read_whole(image: Path, labels: Path, given: float | None) -> tuple[np.ndarray, Labels, float]:
    truth = read_label_array(labels)
    with _open(image, given) as (slide, mpp):
        height, width = truth.ids.shape
        if (width, height) != (slide.width, slide.height):
            raise InputError(
                f"{labels} is {width} × {height} but {image.name} is {slide.width} × {slide.height}. "
                "Export the labels at the image's own size."
            )
        return slide.read(0, 0, width, height), truth, mpp


def _read_window(
    image: Path, drawing: "Drawing", window: Window, mpp: float
) -> tuple[np.ndarray, Labels, float]:
    with open_slide(image, mpp) as slide:
        return slide.read(*window).copy(), drawing.labels(*window), mpp


def _windows(drawing: "Drawing", frame: Window, mpp: float) -> list[Window]:
    """Boxes that do not overlap and together hold every annotated pixel of the image."""
    import shapely

    whole = shapely.box(*frame)
    area = whole if drawing.annotated is None else drawing.annotated.intersection(whole)
    if area.area == 0:
        return []
    extents = shapely.bounds(shapely.get_parts(area)) + np.array([-1, -1, 1, 1]) * CONTEXT_UM / mpp
    cells = np.hstack([np.floor(extents[:, :2] / _GRID), np.ceil(extents[:, 2:] / _GRID)])
    boxes = shapely.box(*(cells * _GRID).T)
    while len(merged := shapely.get_parts(shapely.union_all(boxes))) < len(boxes):
        boxes = shapely.envelope(merged)
    windows = []
    for bounds in sorted(shapely.bounds(shapely.intersection(boxes, whole)).round().astype(int).tolist()):
        across, down = (_even_cuts(bounds[axis], bounds[axis + 2]) for axis in (0, 1))
        for (top, bottom), (left, right) in product(pairwise(down), pairwise(across)):
            if shapely.box(left, top, right, bottom).intersection(area).area >= 1:
                windows.append(Window(left, top, right - left, bottom - top))
    return windows


def _even_cuts(start: int, stop: int) -> list[int]:
    count = max(round((stop - start) / WINDOW_SIDE), 1)
    return [start + (stop - start) * index // count // _GRID * _GRID for index in range(count)] + [stop]
