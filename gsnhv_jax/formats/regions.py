"""Regions to analyse or count in, from annotation files, mask images or shapely shapes."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.annotations import close_outlines, origin_of, read_annotations
from gsnhv_jax.geometry.outlines import Outlines, find_runs
from gsnhv_jax.slides.files import IMAGE_SUFFIXES
from gsnhv_jax.slides.images import check_size, decoding, open_header

_STRAIGHT = 0.98  # A line whose ends lie this share of its length apart is a ruler or an arrow.
_MOST_MASK_VALUES = 1000
_MOST_MASK_COLOURS = 12


class Region(NamedTuple):
    """A valid area in level-0 pixels.

    Attributes:
        id: Unique among a slide's regions: QuPath's own id, a mask's value, or else its number from 1.
        name, class_name: Empty where there is none.
    """

    id: str
    name: str
    class_name: str
    shape: shapely.Geometry

    @property
    def label(self) -> str:
        """What to call it. Labels may repeat."""
        return self.name or self.class_name or f"region {self.id[:8]}"


def regions_from(roi: Any, size: tuple[int, int], offset: tuple[int, int] = (0, 0)) -> list[Region]:
    """The regions of `roi`, in the level-0 pixels of a slide of this width and height.

    Args:
        roi: An annotation file or a mask image; or, in level-0 pixels, a shapely shape or `Region`, several
            of these, a mapping from names to shapes, or a GeoDataFrame.
        size: The slide's, to which a mask is stretched.
        offset: The slide's, from which QuPath counts.
    """
    if not isinstance(roi, str | os.PathLike):
        return _given_shapes(roi)
    path = Path(roi)
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return read_mask_regions(path, size)
    origin = origin_of(path, offset)
    return [
        region._replace(shape=shapely.transform(region.shape, lambda points: points + origin))
        for region in read_regions(path)
    ]


def read_regions(path: Path) -> list[Region]:
    """Each drawn area, less any that are starred or negative. Detections and rulers are skipped."""
    drawn = read_annotations(path)
    shapes = close_outlines(drawn.shapes)
    is_area, is_drawn = shapely.area(shapes) > 0, np.isin(drawn.kinds, ("annotation", "region"))
    for index in np.flatnonzero(
        (is_drawn | (drawn.kinds == "excluded")) & (shapely.get_dimensions(shapes) == 1)
    ):
        points = shapely.get_coordinates(shapes[index])
        if len(points) and np.hypot(*(points[-1] - points[0])) < _STRAIGHT * shapes[index].length:
            name = drawn.names[index] or drawn.classes[index]
            raise InputError(
                f"{path}: the outline {f'{name!r} ' if name else ''}that starts at x {points[0, 0]:.0f}, "
                f"y {points[0, 1]:.0f} is left open, so it encloses nothing. Close it, or export without it."
            )
    excluded = shapely.union_all(shapes[is_area & (drawn.kinds == "excluded")])
    regions = [
        Region(
            drawn.ids[index] or str(number),
            drawn.names[index],
            drawn.classes[index],
            shapes[index] - excluded,
        )
        for number, index in enumerate(np.flatnonzero(is_area & is_drawn).tolist(), 1)
    ]
    if not (regions := [region for region in regions if region.shape.area]):
        but = " but what is starred or negative, which is left out" if excluded.area else ""
        raise InputError(f"{path} holds no drawn area{but}. Export annotations that are closed shapes.")
    return _with_unique_ids(regions)


def read_mask_regions(path: Path, size: tuple[int, int]) -> list[Region]:
    """A region for each value but black of a picture that shows the whole slide, at any scale."""
    values = _mask_values(path)
    height, width = values.shape
    if abs(width * size[1] - height * size[0]) > max(size) + 0.01 * width * size[1]:
        raise InputError(
            f"{path}: a mask of {width} × {height} is not of the shape of the slide, {size[0]} × {size[1]}; "
            "export it for the whole slide"
        )
    if not len(found := np.unique(values[values > 0])):
        raise InputError(f"{path}: the mask is all black; paint what is to be analysed white")
    if len(found) > _MOST_MASK_VALUES:
        raise InputError(
            f"{path}: has {len(found):,} values, so it is no mask of regions; give a black-and-white one"
        )
    outlines = Outlines(find_runs(np.where(values > 0, np.searchsorted(found, values) + 1, 0)))
    shapes = shapely.from_wkb(outlines.polygons((0, 0), (size[0] / width, size[1] / height)).to_pylist())
    if len(found) == 1:
        return [Region("1", path.stem, "", shapes[0])]
    return [Region(str(value), "", "", shape) for value, shape in zip(found.tolist(), shapes, strict=True)]


def _mask_values(path: Path) -> np.ndarray:
    """(H, W) whole numbers: grey levels, or colours as 0xRRGGBB. The background is 0."""
    with decoding(path), open_header(path) as image:
        check_size(*image.size, path)
        is_lossy = image.format == "JPEG"
        if image.mode in ("I", "F") or image.mode.startswith("I;"):
            values = np.asarray(image)
            return (values >= 0.5).astype(np.uint8) if (values % 1).any() else values.astype(np.int64)
        rgba = np.asarray(image.convert("RGBA"))
    opaque = rgba[..., 3] > 127
    if not opaque.all() and not rgba[opaque, :3].any():  # Painted in black on a clear layer.
        return opaque.astype(np.uint8)
    red, green, blue = (rgba[..., channel] * opaque for channel in range(3))
    is_grey = (red == green).all() and (green == blue).all()
    values = green if is_grey else red.astype(np.int32) << 16 | green.astype(np.int32) << 8 | blue
    if not is_grey and values.all():  # Colours with no black lie on white, as QuPath exports them.
        values = np.where(values == 0xFFFFFF, 0, values)
    if not is_lossy and len(np.unique(values)) <= _MOST_MASK_COLOURS:
        return values
    # Smoothed edges and JPEG's ripples lie between black and one full colour.
    light = np.maximum(np.maximum(red, green), blue)
    inside = light > light.max() / 2
    if not inside.any() or (
        _is_even(light[inside], light.max()) and _is_even(light[~inside], light.max()) and not inside.all()
    ):
        return inside.astype(np.uint8)
    if is_lossy or np.mean(values[:, 1:] != values[:, :-1]) > 0.3:
        raise InputError(f"{path}: a picture in many shades, not a mask; give one in black and white")
    return values


def _is_even(levels: np.ndarray, full: int) -> bool:
    return not len(levels) or np.mean(np.abs(levels - np.median(levels)) <= 0.04 * full) > 0.6


def _given_shapes(roi: Any) -> list[Region]:
    if isinstance(roi, shapely.Geometry | Region):
        roi = [roi]
    roi = getattr(roi, "geometry", roi)
    if isinstance(roi, Mapping):
        roi = [
            Region(str(number), str(name), "", shape) for number, (name, shape) in enumerate(roi.items(), 1)
        ]
    regions = []
    for number, given in enumerate(roi if isinstance(roi, Iterable) else [roi], 1):
        region = given if isinstance(given, Region) else Region(str(number), "", "", given)
        if not isinstance(region.shape, shapely.Geometry):
            raise InputError(f"`roi=` takes a file or shapely shapes, not {type(region.shape).__name__}")
        is_placed = np.isfinite(shapely.get_coordinates(region.shape)).all()
        shape = (
            shapely.make_valid(region.shape, method="structure", keep_collapsed=False) if is_placed else None
        )
        if shape is None or not shape.area:
            raise InputError(f"`roi=`: {region.label} encloses no area; give polygons, in level-0 pixels")
        regions.append(region._replace(shape=shape))
    if not regions:
        raise InputError("`roi=` holds no shape; leave it out to analyse all the tissue")
    return _with_unique_ids(regions)


def _with_unique_ids(regions: list[Region]) -> list[Region]:
    """Files that were joined or edited by hand can repeat an id."""
    taken: set[str] = set()
    unique = []
    for number, region in enumerate(regions, 1):
        while region.id in taken:
            region = region._replace(id=f"{region.id}-{number}")
        taken.add(region.id)
        unique.append(region)
    return unique
