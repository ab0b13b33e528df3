"""OME-Zarr 0.3 to 0.5: one image, or the series that bioformats2raw writes."""

import itertools
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from gsnhv_jax.errors import InputError
from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.slides.base import MICROMETRES, Slide, choose_scene
from gsnhv_jax.slides.files import is_photo_name
from gsnhv_jax.slides.images import CONVERT, USE_COLOUR, colour_channels, decoding
from gsnhv_jax.slides.lazy import CACHE_BYTES, ArrayLevel, lazy_slide
from gsnhv_jax.slides.tiled import ValuesSlide


class ZarrScene(NamedTuple):
    """An image's group, its OME attributes, and its name."""

    group: Any
    about: dict[str, Any]
    name: str


class _FileLevel(ArrayLevel):
    def values(self, tile: Box) -> np.ndarray:
        with decoding(self.name):
            return super().values(tile)


def find_scenes(path: Path) -> list[ZarrScene]:
    """The store's images in order, without photos of the slide and its label. None for a bare array."""
    root = _open(path)
    if hasattr(root, "shape"):
        return []
    numbered = itertools.takewhile(lambda key: key in root, map(str, itertools.count()))
    groups = [root] if "multiscales" in _about(root) else [root[key] for key in numbered]
    groups = [group for group in groups if "multiscales" in _about(group)]
    if not groups:
        raise InputError(f"{path}: a Zarr store that is no OME-Zarr image; give an image in it, or {CONVERT}")
    names = [_about(group)["multiscales"][0].get("name") or "" for group in groups]
    if (described := path / "OME" / "METADATA.ome.xml").is_file():
        listed = [image.get("Name", "") for image in ElementTree.parse(described).iterfind("{*}Image")]
        names = listed if len(listed) == len(groups) else names
    scenes = [ZarrScene(group, _about(group), name) for group, name in zip(groups, names, strict=True)]
    return [scene for scene in scenes if not is_photo_name(scene.name)] or scenes


def open_zarr(path: Path, mpp: float | None, index: int | None) -> Slide:
    """That scene of the store, or its only one."""
    if not (scenes := find_scenes(path)):
        return lazy_slide(_open(path), mpp, str(path))
    index, name = choose_scene(len(scenes), index, path)
    group, about, _ = scenes[index]
    pyramid = about["multiscales"][0]
    described = [axis if isinstance(axis, dict) else {"name": axis} for axis in pyramid.get("axes", "tczyx")]
    axes = "".join("c" if axis.get("type") == "channel" else axis["name"][0].lower() for axis in described)
    arrays = [group[level["path"]] for level in pyramid["datasets"]]
    if "c" not in axes or (count := arrays[0].shape[axes.index("c")]) == 1:
        raise InputError(f"{name}: greyscale or fluorescence, with no red, green and blue; {USE_COLOUR}")
    shown = about.get("omero", {}).get("channels", [])
    shown = shown if len(shown) == count else [{}] * count
    names, colours = ([str(channel.get(key) or "") for channel in shown] for key in ("label", "color"))
    channels = colour_channels(names, colours, name)

    scale = np.ones(len(axes))
    for owner in (pyramid, pyramid["datasets"][0]):
        for step in owner.get("coordinateTransformations", []):
            scale *= step.get("scale", 1)
    across, down = (
        float(scale[place]) * MICROMETRES.get(described[place].get("unit", ""), 0)
        for place in map(axes.index, "xy")
    )
    levels = [_FileLevel(array, axes, channels, name) for array in arrays]
    return ValuesSlide(name, levels, mpp, (across, down), cache_bytes=CACHE_BYTES)


def _open(path: Path) -> Any:
    try:
        import zarr
    except ImportError:
        raise InputError(
            f"{path}: OME-Zarr needs Zarr; install it with `pip install 'gsnhv-jax[zarr]'`"
        ) from None
    return zarr.open(path, mode="r")


def _about(group: Any) -> dict[str, Any]:
    """From version 0.5 on, OME's attributes lie under a key of their own."""
    return dict(group.attrs.get("ome", group.attrs))
