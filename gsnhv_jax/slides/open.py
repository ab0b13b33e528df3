"""Opening any image, slide or array with the reader that suits it."""

import copy
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from gsnhv_jax.errors import InputError
from gsnhv_jax.slides.base import (
    MAX_MPP,
    MICROMETRES,
    ArraySlide,
    Fallback,
    PixelSize,
    Slide,
    believable_mpp,
    check_mpp,
    choose_scene,
)
from gsnhv_jax.slides.files import SLIDE_SUFFIXES, UNREADABLE, content_kind, is_zarr
from gsnhv_jax.slides.images import CONVERT, DamagedError, as_rgb, decoding, open_header, read_image
from gsnhv_jax.slides.lazy import lazy_slide
from gsnhv_jax.slides.tiled import ValuesSlide


class Scene(NamedTuple):
    """What a file calls one of its scans, maybe nothing, and its size in pixels where that is known."""

    name: str = ""
    pixels: int = 0


def open_labelled(path: Path, mpp: float | None) -> Slide:
    """As `open_slide`, but a corrupt tile is an error: its labels would lie on blank glass."""
    slide = open_slide(path, mpp)
    slide.intact = True
    return slide


def open_slide(
    path: str | Path, mpp: float | None = None, *, fallback_mpp: float | None = None, scene: int | None = None
) -> Slide:
    """Open a slide, or decode a plain image into an `ArraySlide`.

    Args:
        path: A file, or the folder of an OME-Zarr.
        mpp: µm per pixel, whatever the file states.
        fallback_mpp: µm per pixel, if the file states none.
        scene: Which of the file's scenes, from 0. It is needed only where there are several. Without it,
            those of a CZI or SCN file are one canvas, as in OpenSlide.
    """
    path, name = Path(path), str(path)
    if mpp is not None:
        check_mpp(mpp, name)
    elif fallback_mpp is not None:
        mpp = Fallback(fallback_mpp)
    with decoding(path):
        reader = _reader_of(path)
        if reader == "tiff":
            return _open_tiff(path, mpp, scene)
        if reader == "zarr":
            from gsnhv_jax.slides.ome_zarr import open_zarr

            return open_zarr(path, mpp, scene)
        if reader == "image":
            choose_scene(1, scene, path)
            return ArraySlide(read_image(path), mpp, name, _dpi_as_pixel_size(path))

        from openslide import OpenSlide

        from gsnhv_jax.slides.scanner import ScannerSlide, scene_boxes

        boxes = [] if scene is None else scene_boxes(path)
        index, name = choose_scene(len(boxes) or 1, scene, path)
        return ScannerSlide(lambda: OpenSlide(path), name, mpp, boxes[index] if boxes else None)


@contextmanager
def as_slide(image: Any, mpp: float | None = None) -> Iterator[Slide]:
    """`image` as a slide. Only a file that is opened here is closed afterwards.

    Args:
        image: An array, which is copied; a path; a `Slide`; an OpenSlide slide; or a lazy array (Dask, Zarr,
            xarray or a memory map) with its colours first or last, which is read tile by tile.
        mpp: µm per pixel, whatever `image` states.
    """
    if isinstance(image, str | os.PathLike):
        with open_slide(Path(image), mpp) as slide:
            yield slide
    elif isinstance(image, Slide):
        if mpp is not None and mpp != image.mpp:
            image = copy.copy(image)
            image.mpp = check_mpp(mpp, image.name)
            image.mpp_xy = (image.mpp, image.mpp)
        yield image
    elif hasattr(image, "read_region"):
        # The file is opened anew where it is known: a corrupt tile would spoil the caller's handle.
        if path := getattr(image, "_filename", None):
            scene = None if is_one_canvas(path := Path(os.fsdecode(path))) else 0
            with open_slide(path, mpp, scene=scene) as slide:
                yield slide
        else:
            from gsnhv_jax.slides.scanner import ScannerSlide

            yield ScannerSlide(lambda: image, "the slide", mpp)
    elif hasattr(image, "chunks") or isinstance(image, np.memmap):
        yield lazy_slide(image, mpp)
    else:
        yield ArraySlide(as_rgb(image).copy(), mpp)


def scenes_of(path: Path) -> list[Scene]:
    """The file's scans, from its header. A file that can't be read has one, which fails when it is opened."""
    with suppress(InputError), decoding(path):
        reader = _reader_of(path)
        if reader == "zarr":
            from gsnhv_jax.slides import ome_zarr

            return [Scene(scene.name) for scene in ome_zarr.find_scenes(path)] or [Scene()]
        if reader == "tiff":
            from tifffile import TiffFile

            from gsnhv_jax.slides.tiff_scenes import find_scenes

            with TiffFile(path) as tiff:
                return [Scene(scene.series[0].name, scene.pixels) for scene in find_scenes(tiff, path)]
        if reader == "scanner":
            from gsnhv_jax.slides.scanner import scene_boxes

            return [Scene("", box.width * box.height) for box in scene_boxes(path)] or [Scene()]
    return [Scene()]


def is_one_canvas(path: Path) -> bool:
    """Whether the file opens with all its scenes together, unless one is chosen."""
    with decoding(path):
        return _reader_of(path) == "scanner"


def any_lacks_scale(inputs: Iterable[tuple[Path, int | None]]) -> bool:
    """Whether any of these files' scenes states no scale. A given one then fills in, and overrides none.

    A file that can't be read has no say: it fails in its turn, and must not change the others' results.
    """
    for path, scene in inputs:
        with suppress(InputError):
            if stated_mpp(path, scene) is None:
                return True
    return False


def stated_mpp(path: Path, scene: int | None = None) -> float | None:
    """The file's own µm per pixel, without decoding it. None if it states none."""
    with decoding(path):
        reader = _reader_of(path)
        if reader == "image":
            return believable_mpp(_dpi_as_pixel_size(path))
        if reader == "tiff":
            from gsnhv_jax.slides.tiff_scenes import opened_scene

            with opened_scene(path, scene) as found:
                return believable_mpp(found.pixel_size)
        with open_slide(path, MAX_MPP, scene=scene) as slide:
            return slide.stated_mpp


def _reader_of(path: Path) -> Literal["image", "tiff", "zarr", "scanner"]:
    suffix = path.suffix.lower()
    if is_zarr(path):
        return "zarr"
    if path.is_dir():
        os.listdir(path)  # noqa: PTH208  Raises the cause, for a folder that could not be searched.
        raise InputError(f"{path}: a folder, and no OME-Zarr; give one image or slide")
    if not path.stat().st_size and suffix != ".mrxs":
        raise InputError(f"{path}: an empty file, not an image; copy or export it again")
    kind = content_kind(path)
    if suffix in UNREADABLE and kind != "image":
        raise InputError(f"{path}: {UNREADABLE[suffix]}, which gsnhv can't read; {CONVERT}")
    if suffix != ".mrxs" and (kind == "image" or (kind is None and suffix not in SLIDE_SUFFIXES)):
        return "image"  # An MRXS file is itself a JPEG, of the slide's preview.

    from gsnhv_jax.slides.scanner import is_from_scanner

    if is_from_scanner(path):
        return "scanner"
    if kind == "tiff":
        return "tiff"
    if suffix == ".mrxs":
        raise InputError(
            f"{path}: its pixels are in a folder {path.stem}, which is missing or incomplete; copy that too"
        )
    if kind == "dicom":
        raise InputError(
            f"{path}: a DICOM file that is no whole-slide image; export its picture as PNG or TIFF"
        )
    raise InputError(f"{path}: not a slide of a kind that OpenSlide reads; copy it again, or {CONVERT}")


def _open_tiff(path: Path, mpp: float | None, index: int | None) -> Slide:
    from tifffile import TiffFile

    from gsnhv_jax.slides.tiff_scenes import scene_of

    with ExitStack() as opened:
        tiff = opened.enter_context(TiffFile(path))
        scene = scene_of(tiff, path, index)
        if not scene.is_slide:
            try:
                with decoding(scene.name):
                    return ArraySlide(scene.read_whole(), mpp, scene.name, scene.pixel_size)
            except DamagedError:
                if not scene.is_rgb:  # Otherwise its sound tiles or strips can still be read.
                    raise
        slide = ValuesSlide(scene.name, scene.levels(), mpp, scene.pixel_size, scene.bits, tiff.close)
        opened.pop_all()
        return slide


def _dpi_as_pixel_size(path: Path) -> PixelSize:
    with open_header(path) as image:
        across, down = (
            MICROMETRES["inch"] / float(dpi) if dpi else 0 for dpi in image.info.get("dpi", (0, 0))
        )
    return across, down
