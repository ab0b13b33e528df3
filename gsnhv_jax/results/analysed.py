"""A result's record of its slide: what was looked at, at which scale, and by which model."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from gsnhv_jax import __version__
from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.slides.base import Slide
from gsnhv_jax.slides.files import stem_of
from gsnhv_jax.slides.inputs import Source
from gsnhv_jax.tiling.focus import Focus
from gsnhv_jax.tiling.tissue import THUMBNAIL_SIDE, AnalysedArea
from gsnhv_jax.tiling.tissue_area import Tissue

if TYPE_CHECKING:
    import shapely

    from gsnhv_jax.formats.regions import Region

RESULTS_VERSION = 2
"""Goes up only when the same input, model and settings give other results. Release 0.1.0 gave version 1."""


@dataclass(eq=False, repr=False)
class AnalysedSlide:
    """One image or slide. Positions are in level-0 pixels.

    Attributes:
        name: The input's name, as shown.
        size: Width and height.
        mpp: µm per pixel. For oblong pixels it is the geometric mean of `mpp_xy`, which keeps areas right.
        area_mm2: The area analysed: that of the tissue, or of the regions with their glass.
        thumbnail: RGB of the whole input, at most about 2,000 pixels a side.
        read: Gives the RGB of a `Box` that lies inside the input.
        mask: What was analysed, as booleans of any resolution over the whole input.
        tissue: Where there is tissue, analysed or not, on the grid of `mask`; and the corrupt tiles.
        offset: Where the scanned bounds start, which is QuPath's origin.
        regions: Those that it was analysed in, if any were drawn. They may overlap, and names may repeat.
        provenance: The model and settings, as JSON values.
        path: The input's file, if it has one.
        scene: Which of that file's scenes, from 0.
        scene_name: What the file calls it, if it has several.
        aspect: A pixel's width over its height.
        focus: The map of what is out of focus, which is made for files but not for arrays.
        notes: What the user should know of how the input was read.
    """

    name: str
    size: tuple[int, int]
    mpp: float
    area_mm2: float
    thumbnail: np.ndarray
    read: Callable[[Box], np.ndarray]
    mask: np.ndarray
    tissue: Tissue
    offset: tuple[float, float] = (0, 0)
    regions: Sequence[Region] = ()
    provenance: Mapping[str, Any] = field(default_factory=dict)
    path: Path | None = None
    scene: int = 0
    scene_name: str = ""
    aspect: float = 1
    focus: Focus | None = None
    notes: Sequence[str] = ()

    def __repr__(self) -> str:
        return f"<{self.name}: {self.size[0]} × {self.size[1]} pixels of {self.mpp:g} µm>"

    @property
    def bounds(self) -> Box:
        """All of the input."""
        return Box(0, 0, *self.size)

    @property
    def mpp_xy(self) -> tuple[float, float]:
        """µm per pixel across and down."""
        return self.mpp * self.aspect**0.5, self.mpp / self.aspect**0.5

    @property
    def out_of_focus(self) -> float | None:
        """The share of the analysed tissue that is, or None if that was not judged."""
        return None if self.focus is None or self.focus.share is None else round(self.focus.share, 4)

    @property
    def lost(self) -> Sequence[Box]:
        """The corrupt tiles, which are left out of every area."""
        return self.tissue.lost

    @property
    def stem(self) -> str:
        """What tables call it: the name of its folder of results."""
        return stem_of(Path(self.name))

    @property
    def is_first_release(self) -> bool:
        """Release 0.1.0 stored no masks, no thumbnail and no outlines of regions."""
        return False

    @cached_property
    def drawn(self) -> shapely.Geometry | None:
        """All of `regions` in one, or None where all the tissue was analysed."""
        if not self.regions:
            return None
        import shapely

        return shapely.union_all([region.shape for region in self.regions])

    def tissue_mm2(self, shape: shapely.Geometry | None = None) -> float | None:
        """Of the tissue that was analysed, or of that within `shape`. None where that was not stored."""
        if self.drawn is None:
            return self.area_mm2 if shape is None else self.tissue.area_mm2(shape)
        return self.tissue.area_mm2(self.drawn if shape is None else shape & self.drawn)

    def record(self) -> dict[str, Any]:
        """What every job's summary says of the input, the release and the settings."""
        return {
            "path": self.path and str(self.path),
            "scene": self.scene,
            "scene_name": self.scene_name or None,
            "width": int(self.size[0]),
            "height": int(self.size[1]),
            "mpp": float(self.mpp),
            "mpp_xy": [float(f"{side:.12g}") for side in self.mpp_xy],
            "out_of_focus": self.out_of_focus,
            "lost_tiles": [list(map(int, tile)) for tile in self.lost],
            "notes": list(self.notes),
            "geojson_offset": [float(value) for value in self.offset],
            "version": __version__,
            "results_version": RESULTS_VERSION,
            **self.provenance,
        }

    def analysed_share(self, shape: tuple[int, ...], *, tissue_only: bool = False) -> np.ndarray:
        """How much, from 0 to 1, was analysed of each cell of a (rows, columns) grid over the whole input."""
        levels = np.uint8(255) * (self.mask & self.tissue.mask if tissue_only else self.mask)
        return cv2.resize(levels, (shape[1], shape[0]), interpolation=cv2.INTER_AREA) / np.float32(255)

    def cells(self, x: np.ndarray, y: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
        """The row of each y and the column of each x, on a (rows, columns) grid over the whole input."""
        return tuple(
            np.clip(position * cells / whole, 0, cells - 1).astype(int)
            for position, cells, whole in zip((y, x), shape, self.size[::-1], strict=True)
        )


def describe_slide(
    slide: Slide,
    area: AnalysedArea,
    *,
    model: Mapping[str, Any],
    settings: Mapping[str, Any],
    source: Source | None = None,
) -> AnalysedSlide:
    """The record of a slide that has been searched. It reads pixels for as long as `slide` stays open."""
    focus = area.focus if source else None  # First, as its samples may meet corrupt tiles.
    thumbnail = area.thumbnail
    if (factor := THUMBNAIL_SIDE / max(thumbnail.shape)) < 1:
        size = [max(round(side * factor), 1) for side in thumbnail.shape[1::-1]]
        thumbnail = cv2.resize(thumbnail, size, interpolation=cv2.INTER_AREA)
    return AnalysedSlide(
        name=source.label if source else slide.name,
        size=(slide.width, slide.height),
        mpp=slide.mpp,
        area_mm2=area.area_mm2,
        thumbnail=thumbnail,
        read=partial(read_box, slide),
        mask=area.mask,
        tissue=area.tissue,
        offset=slide.offset,
        regions=area.drawn,
        provenance={
            "model": dict(model),
            "settings": {"mpp": slide.mpp, **settings},
            "stated_mpp": slide.stated_mpp,
        },
        path=source.path.absolute() if source else None,
        scene=source.scene if source else 0,
        scene_name=source.scene_name if source else "",
        aspect=slide.mpp_xy[0] / slide.mpp_xy[1],
        focus=focus,
        notes=tuple(area.notes),
    )


def model_record(model: Any) -> dict[str, str]:
    """What a result says of a nuclei network or a mitosis detector: with its terms, if they limit its use."""
    extras = {
        "terms": getattr(model.description, "terms", ""),
        "embeddings_of": getattr(model.description, "training", {}).get("embeddings_of"),
    }
    known = {key: value for key, value in extras.items() if value}
    return {"name": model.name, "fingerprint": model.fingerprint} | known


def read_box(slide: Slide, box: Box) -> np.ndarray:
    """The RGB of `box` at level 0."""
    return slide.read(box.left, box.top, box.width, box.height)
