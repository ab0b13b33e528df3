"""Reads an image with its label file, cutting a slide into windows around what was annotated."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.annotations import Points, origin_of, read_annotations, read_points
from gsnhv_jax.formats.drawing import Drawing, sort_shapes
from gsnhv_jax.formats.labels import ARRAY_SUFFIXES, Labels, read_label_array
from gsnhv_jax.formats.points import read_point_table
from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.slides.base import MAX_MPP, Fallback, PixelSize, Slide, check_mpp
from gsnhv_jax.slides.files import SLIDE_SUFFIXES
from gsnhv_jax.slides.open import open_labelled

WINDOW_SIDE = 1024
_GRID = 32  # Windows start on the network's stride, so that it sees them as it does the whole picture.
CONTEXT_UM = 16.0  # Tissue kept around a region, for the network to look at.
# Nobody outlines every nucleus of more pixels than this, so such a picture needs regions as a slide does.
LARGEST_WHOLE_IMAGE = 5000**2


class Scale(NamedTuple):
    """µm per pixel: `given` wins over the files' own, unless it is a `Fallback`. `default` comes last."""

    given: float | None = None
    default: float | None = None


@dataclass(frozen=True)
class LabelledWindow:
    """An image, or a window of one. `read` gives its RGB pixels, its nuclei and its pixels' size."""

    window: Box | None
    read: Callable[[], tuple[np.ndarray, Labels | Points, PixelSize]]


def find_parts(image: Path, labels: Path, scale: Scale) -> tuple[list[LabelledWindow], set[str], list[str]]:
    """Return the parts of an image to learn from, the classes that occur in them, and what was left out."""
    if labels.suffix.lower() in ARRAY_SUFFIXES:
        return [whole_image(image, labels, scale)], set(read_label_array(labels).classes), []
    if labels.suffix.lower() == ".csv":
        table = read_point_table(labels)
        with _open(image, scale) as slide:
            return _point_parts(image, labels, Points(table.xy, table.classes), slide)

    drawn = read_annotations(labels)
    with _open(image, scale, drawn.mpp) as slide:
        frame, origin = Box(0, 0, slide.width, slide.height), origin_of(labels, slide.offset)
        drawing = sort_shapes(drawn, slide.mpp, origin)
        if not len(drawing.classes) and len((points := read_points(labels)).xy):
            return _point_parts(image, labels, points._replace(xy=points.xy + origin), slide)
    if drawing.annotated is None and (
        image.suffix.lower() in SLIDE_SUFFIXES or frame.width * frame.height > LARGEST_WHOLE_IMAGE
    ):
        raise InputError(
            f"{labels} marks no region on its slide, so undrawn nuclei would be learnt as background. "
            "Draw a rectangle around each area in which all nuclei are outlined, and export it too."
        )
    windows = _windows(drawing.annotated, frame, slide.mpp)
    within = drawing.nuclei.query(shapely.box(*frame), "intersects")
    outside = len(drawing.classes) - len(within)
    if not windows or outside > len(within):
        raise _off_the_image(image, labels, frame)
    notes = [*drawing.notes, *([f"outlines outside the image, left out: {outside}"] if outside else [])]
    parts = [
        LabelledWindow(
            window if len(windows) > 1 else None, partial(_read_window, image, drawing, window, slide.mpp_xy)
        )
        for window in windows
    ]
    return parts, set(drawing.classes[within]), notes


def _point_parts(
    image: Path, labels: Path, points: Points, slide: Slide
) -> tuple[list[LabelledWindow], set[str], list[str]]:
    """Unmarked nuclei are not learnt as background, so points need no regions, even on a slide."""
    frame = Box(0, 0, slide.width, slide.height)
    # A click on the very edge is rounded onto it.
    within = ((points.xy > -1) & (points.xy <= frame[2:])).all(axis=1)
    if within.sum() < (outside := (~within).sum()):
        raise _off_the_image(image, labels, frame)
    points = Points(points.xy[within].clip(0, np.subtract(frame[2:], 0.5)), points.classes[within])
    windows = [frame]
    if frame.width * frame.height > LARGEST_WHOLE_IMAGE:
        cells = np.unique(points.xy // _GRID, axis=0) * _GRID
        windows = _windows(shapely.union_all(shapely.box(*cells.T, *(cells + _GRID).T)), frame, slide.mpp)
    parts = [
        LabelledWindow(
            window if len(windows) > 1 else None, partial(_read_points, image, points, window, slide.mpp_xy)
        )
        for window in windows
    ]
    return (
        parts,
        set(points.classes.tolist()),
        [f"points outside the image, left out: {outside}"] if outside else [],
    )


def _off_the_image(image: Path, labels: Path, frame: Box) -> InputError:
    return InputError(
        f"{labels} lies mostly outside the {frame.width} × {frame.height} pixels of {image.name}. "
        "Export the annotations from that very image, in pixels."
    )


def whole_image(image: Path, labels: Path, scale: Scale) -> LabelledWindow:
    """An image with an array of labels, neither of which is opened yet."""
    return LabelledWindow(None, partial(_read_whole, image, labels, scale))


@contextmanager
def _open(image: Path, scale: Scale, annotated: float | None = None) -> Iterator[Slide]:
    """The image at its scale: as given, else as it states, else as its annotations do."""
    last_resort = annotated or scale.default
    # Any scale opens it, so that the message can name the setting that is needed here.
    with open_labelled(image, scale.given or Fallback(last_resort or MAX_MPP)) as slide:
        check_mpp(scale.given or slide.stated_mpp or last_resort, str(image), "data.mpp")
        yield slide


def _read_whole(image: Path, labels: Path, scale: Scale) -> tuple[np.ndarray, Labels, PixelSize]:
    truth = read_label_array(labels)
    with _open(image, scale) as slide:
        height, width = truth.ids.shape
        if (width, height) != (slide.width, slide.height):
            raise InputError(
                f"{labels} is {width} × {height} but {image.name} is {slide.width} × {slide.height}. "
                "Export the labels at the image's own size."
            )
        return slide.read(0, 0, width, height), truth, slide.mpp_xy


def _read_window(
    image: Path, drawing: Drawing, window: Box, size: PixelSize
) -> tuple[np.ndarray, Labels, PixelSize]:
    return _pixels(image, window), drawing.labels(*window[:2], window.width, window.height), size


def _read_points(
    image: Path, points: Points, window: Box, size: PixelSize
) -> tuple[np.ndarray, Points, PixelSize]:
    inside = ((points.xy >= window[:2]) & (points.xy < window[2:])).all(axis=1)
    return _pixels(image, window), Points(points.xy[inside] - window[:2], points.classes[inside]), size


def _pixels(image: Path, window: Box) -> np.ndarray:
    with open_labelled(image, MAX_MPP) as slide:
        return slide.read(*window[:2], window.width, window.height).copy()


def _windows(annotated: shapely.Geometry | None, frame: Box, mpp: float) -> list[Box]:
    """Boxes that do not overlap and together hold every annotated pixel of the image. None is all of it."""
    whole = shapely.box(*frame)
    area = whole if annotated is None else annotated.intersection(whole)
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
                windows.append(Box(left, top, right, bottom))
    return windows


def _even_cuts(start: int, stop: int) -> list[int]:
    count = max(round((stop - start) / WINDOW_SIDE), 1)
    return [start + (stop - start) * index // count // _GRID * _GRID for index in range(count)] + [stop]
