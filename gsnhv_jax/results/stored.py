"""The record of a slide in its folder of results: the summary, and a file of what was analysed."""

from __future__ import annotations

import json
import weakref
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from gsnhv_jax.atomic import atomic_path
from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.overlay import encode_image
from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.results.analysed import AnalysedSlide, read_box
from gsnhv_jax.results.rows import named_if_damaged
from gsnhv_jax.slides.base import Slide
from gsnhv_jax.tiling.focus import Focus
from gsnhv_jax.tiling.tissue_area import Tissue

if TYPE_CHECKING:
    import shapely

    from gsnhv_jax.formats.regions import Region

_SUMMARY_KEYS = {
    "input",
    "count",
    "area_mm2",
    "density_per_mm2",
    "regions",
    "width",
    "height",
    "mpp",
    "model",
}
_PROVENANCE_KEYS = ("model", "settings", "stated_mpp")


def read_summary(path: Path) -> dict[str, Any]:
    """The content of either job's summary file."""
    with named_if_damaged(path):
        summary = json.loads(path.read_bytes())
        if absent := _SUMMARY_KEYS - set(summary):
            raise KeyError(absent)
        return summary


def write_area(path: Path, slide: AnalysedSlide) -> None:
    """Write the masks, the map of focus, the regions and the thumbnail as one NumPy archive."""
    regions = [[*names, shape.wkb_hex] for *names, shape in slide.regions]
    with atomic_path(path) as partial:
        np.savez_compressed(
            partial,
            mask=slide.mask,
            tissue=slide.tissue.mask,
            tissue_cell=slide.tissue.cell,
            blurred=slide.focus.blurred if slide.focus else np.empty((0, 0), np.float32),
            blurred_cell=slide.focus.cell if slide.focus else 0,
            regions=np.frombuffer(json.dumps(regions).encode(), np.uint8),
            thumbnail=np.frombuffer(encode_image(slide.thumbnail, ".jpg"), np.uint8),
        )


class StoredSlide(AnalysedSlide):
    """The record as a folder has it. Its arrays are read, and its slide opened, when first asked for.

    Args:
        summary: The job's summary.
        area_file: What `write_area` wrote, which release 0.1.0 did not.
        slide: Where the slide is now, if not where it was; or the slide itself, open.
    """

    def __init__(
        self, summary: Mapping[str, Any], area_file: Path, slide: str | Path | Slide | None = None
    ) -> None:
        self._summary, self._area_file, self.folder = summary, area_file, area_file.parent
        self.name, self.size = summary["input"], (summary["width"], summary["height"])
        self.mpp, self.area_mm2 = summary["mpp"], summary["area_mm2"]
        self.offset = tuple(summary.get("geojson_offset", (0, 0)))
        self.provenance = {key: summary[key] for key in _PROVENANCE_KEYS if key in summary}
        self.scene, self.scene_name = summary.get("scene", 0), summary.get("scene_name") or ""
        across, down = summary.get("mpp_xy", (1, 1))
        self.aspect, self.notes = across / down, tuple(summary.get("notes", ()))
        if isinstance(slide, Slide):
            self.opened, slide = slide, None
        place = slide or summary.get("path")
        self.path = Path(place) if place else None

    def record(self) -> dict[str, Any]:
        made_by = {key: self._summary.get(key, 1) for key in ("version", "results_version")}
        return super().record() | made_by

    @cached_property
    def mask(self) -> np.ndarray:  # type: ignore[override]
        return self._stored("mask", "mask of what was analysed")

    @cached_property
    def tissue(self) -> Tissue:  # type: ignore[override]
        mask, cell = (self._stored(key, "tissue mask") for key in ("tissue", "tissue_cell"))
        return Tissue(mask, float(cell), self.size, self.mpp, self.lost)

    @cached_property
    def focus(self) -> Focus:  # type: ignore[override]
        blurred, cell = (self._stored(key, "map of focus") for key in ("blurred", "blurred_cell"))
        return Focus(blurred, float(cell), self.out_of_focus)

    @property
    def out_of_focus(self) -> float | None:
        return self._summary.get("out_of_focus")

    @property
    def lost(self) -> list[Box]:
        return [Box(*tile) for tile in self._summary.get("lost_tiles", ())]

    @cached_property
    def thumbnail(self) -> np.ndarray:  # type: ignore[override]
        return self._decoded(cv2.IMREAD_COLOR)

    def preview(self) -> np.ndarray:
        """The thumbnail at a quarter of its size, which is far quicker to decode."""
        return self._decoded(cv2.IMREAD_REDUCED_COLOR_4)

    @cached_property
    def regions(self) -> list[Region]:  # type: ignore[override]
        if not self._summary["regions"]:
            return []
        import shapely

        from gsnhv_jax.formats.regions import Region

        stored = json.loads(self._stored("regions", "outlines of its regions").tobytes())
        return [Region(key, name, kind, shapely.from_wkb(outline)) for key, name, kind, outline in stored]

    @property
    def stem(self) -> str:
        return self.folder.name

    @property
    def is_first_release(self) -> bool:
        return "results_version" not in self._summary

    def is_of_the_same_input(self, other: StoredSlide) -> bool:
        """Whether two jobs' records are of one picture, as far as they tell."""
        digests = {one._summary.get("made_from", {}).get("input") for one in (self, other)} - {None}
        return (self.size, self.scene) == (other.size, other.scene) and len(digests) < 2

    def tissue_mm2(self, shape: shapely.Geometry | None = None) -> float | None:
        if self.is_first_release and (shape is not None or self._summary["regions"]):
            return None
        return super().tissue_mm2(shape)

    def read(self, box: Box) -> np.ndarray:  # type: ignore[override]
        return read_box(self.opened, box)

    @cached_property
    def opened(self) -> Slide:
        """The slide itself, at any of its levels. It stays open for as long as this record lives."""
        from gsnhv_jax.slides.open import is_one_canvas, open_slide, scenes_of

        if self.path is None or not self.path.exists():
            cause = f"is no longer at {self.path}" if self.path else "has no recorded place"
            raise InputError(f"{self.folder}: {self.name} {cause}; give it as `slide=`")
        scene: int | None = self.scene
        if "scene" not in self._summary:  # Release 0.1.0 took OpenSlide's canvas, or else the largest.
            self.scene = int(np.argmax([each.pixels for each in scenes_of(self.path)]))
            scene = None if is_one_canvas(self.path) else self.scene
        slide = open_slide(self.path, self.mpp if self.aspect == 1 else None, scene=scene)
        weakref.finalize(self, slide.close)
        if (slide.width, slide.height) != self.size:
            raise InputError(
                f"{self.path} is {slide.width} × {slide.height} pixels and {self.name} was "
                f"{self.size[0]} × {self.size[1]}; give the slide that was analysed as `slide=`"
            )
        return slide

    def _decoded(self, mode: int) -> np.ndarray:
        bgr = cv2.imdecode(self._stored("thumbnail", "thumbnail"), mode)
        return np.ascontiguousarray(np.asarray(bgr)[..., ::-1])

    def _stored(self, key: str, what: str) -> np.ndarray:
        if not self._area_file.exists():
            cause = (
                "release 0.1.0 stored none" if self.is_first_release else f"{self._area_file.name} is missing"
            )
            remedy = "run its input again" + " with `overwrite=`" * self.is_first_release
            raise InputError(f"{self.folder} has no {what}: {cause}; {remedy}")
        with named_if_damaged(self._area_file), self._area_file.open("rb") as file, np.load(file) as archive:
            return archive[key]
