"""Telling a TIFF's scenes from their reduced copies, and from photos of the slide and its label."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import product
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
from tifffile import TiffFile

from gsnhv_jax.errors import InputError
from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.slides.base import MAX_MPP, believable_mpp, choose_scene
from gsnhv_jax.slides.files import is_photo_name
from gsnhv_jax.slides.images import DamagedError
from gsnhv_jax.slides.tiff import TiffLevel, TiffScene
from gsnhv_jax.slides.tiled import assemble, tiles_in

_LARGEST_PHOTO = 16_000_000  # Pixels.
_PATCH, _PATCHES_A_SIDE = 32, 5  # Where two pictures are compared.
_MOST_REDUCTION = 16  # So much smaller, and of the very same proportions, it is a thumbnail.


@contextmanager
def opened_scene(path: Path, index: int | None) -> Iterator[TiffScene]:
    """That scene of the file, or its only one."""
    with TiffFile(path) as tiff:
        yield scene_of(tiff, path, index)


def scene_of(tiff: TiffFile, path: Path, index: int | None) -> TiffScene:
    """That scene of an open file, or its only one."""
    scenes = find_scenes(tiff, path)
    index, name = choose_scene(len(scenes), index, path)
    scenes[index].name = name
    return scenes[index]


def find_scenes(tiff: TiffFile, path: Path) -> list[TiffScene]:
    """In the file's order, each with its reduced copies."""
    pictures = _pictures(tiff, path)
    if not pictures:
        raise InputError(f"{path}: the file is cut short; copy or export it again")
    unnamed = [picture for picture in pictures if not _is_named_photo(picture)] or pictures
    scenes: list[TiffScene] = []
    for picture in sorted(unnamed, key=lambda picture: -picture.pixels):
        if original := next((scene for scene in scenes if _is_copy(picture, scene)), None):
            coarsest, copy = original.series[-1], picture.series[0]
            if (copy.axes, copy.dtype) == (coarsest.axes, coarsest.dtype) and copy.size < coarsest.size:
                original.series += picture.series
        elif not (scenes and _is_photo(picture, scenes[0])):
            scenes.append(picture)
    shapes = [scene.series[0].shape for scene in scenes if scene.ome is None]
    if len(set(shapes)) < len(
        shapes
    ):  # Only OME says whether these are planes of one field or several fields.
        raise InputError(f"{path}: a stack of pages of one size; save each as a file of its own")
    return [picture for picture in pictures if any(picture is scene for scene in scenes)]


def _pictures(tiff: TiffFile, path: Path) -> list[TiffScene]:
    described = []
    if tiff.series and tiff.series[0].kind == "ome":
        described = ElementTree.fromstring(tiff.ome_metadata or "").findall("{*}Image/{*}Pixels")
    pictures = []
    for series in tiff.series:
        size = (str(series.keyframe.imagewidth), str(series.keyframe.imagelength))
        ome = next(
            (pixels for pixels in described if (pixels.get("SizeX"), pixels.get("SizeY")) == size), None
        )
        if ome is not None:
            described.remove(ome)
        # Each file of a set describes the whole set.
        if any(page is not None and page.parent is tiff for page in series.pages):
            # tifffile takes any page of half the size for a level.
            is_guess = series.kind == "generic" and not series.levels[-1].keyframe.is_reduced
            pyramids = [[level] for level in series.levels] if is_guess else [list(series.levels)]
            pictures += [TiffScene(path, tiff, levels, ome) for levels in pyramids]
    return pictures


def _is_named_photo(picture: TiffScene) -> bool:
    names = (picture.series[0].name, picture.page.description, picture.page.tags.valueof("PageName"))
    return any(is_photo_name(str(name or "")) for name in names)


def _is_photo(picture: TiffScene, scan: TiffScene) -> bool:
    """Though not named so, it is marked as a preview, is too coarse, or is not stored like the scan."""
    if picture.page.is_reduced or (believable_mpp(scan.pixel_size) and picture.pixel_size[0] > MAX_MPP):
        return True
    is_plain = not picture.page.is_tiled and len(picture.series) == 1 and picture.pixels <= _LARGEST_PHOTO
    return is_plain and scan.page.is_tiled and not believable_mpp(picture.pixel_size)


def _is_copy(picture: TiffScene, scene: TiffScene) -> bool:
    """Whether it shows the scene at a lower resolution. Two scenes can have the same proportions too."""
    width, height = scene.page.imagewidth, scene.page.imagelength
    factor = width / picture.page.imagewidth
    if factor <= 1.2 or abs(height / factor - picture.page.imagelength) > 1 + height / width:
        return False
    if picture.page.is_reduced or not (picture.is_rgb and scene.is_rgb):
        return picture.page.is_reduced
    try:
        small = picture.levels()[0]
        large = [level for level in scene.levels() if level.size >= small.size][-1]
    except InputError:  # It is said when the picture is opened.
        return not picture.is_slide and scene.is_slide
    if large.size[0] > _MOST_REDUCTION * small.size[0]:
        return True
    matches = [
        ours.std() > 0 and theirs.std() > 0 and np.corrcoef(ours, theirs)[0, 1] > 0.5
        for ours, theirs in zip(_patches(small, small.size), _patches(large, small.size), strict=True)
        if ours is not None and theirs is not None and max(ours.std(), theirs.std()) > 0.02 * ours.mean()
    ]
    return sum(matches) >= len(matches) / 2


def _patches(level: TiffLevel, size: tuple[int, int]) -> Iterator[np.ndarray | None]:
    """The green of patches spread over `level`, as if it had this `size`. None for one that is corrupt."""
    bounds, read = Box(0, 0, *level.size), lru_cache(4)(level.values)
    columns, rows = (
        np.linspace(0, max(side - _PATCH, 0), _PATCHES_A_SIDE + 2, dtype=int)[1:-1] for side in size
    )
    for y, x in product(rows.tolist(), columns.tolist()):
        box = Box(x, y, x + _PATCH, y + _PATCH).reduced(size[0] / level.size[0]).clipped(bounds)
        green = np.zeros((box.height, box.width), np.float32)
        try:
            tiles = [tile for tile in tiles_in(box, level.tile_size, bounds) if read(tile) is not None]
            assemble(green, box, tiles, lambda tile: np.asarray(read(tile))[..., 1])
            yield cv2.resize(green, (_PATCH // 4,) * 2, interpolation=cv2.INTER_AREA).ravel()
        except DamagedError:
            yield None
