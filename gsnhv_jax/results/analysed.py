"""What a job looked at, for its summary and its report."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from gsnhv_jax import __version__

if TYPE_CHECKING:
    import shapely


@dataclass(frozen=True)
class AnalysedSlide:
    """One image or slide. Positions are in level-0 pixels.

    Attributes:
        name: The input's name, as shown.
        size: Width and height.
        mpp: µm per pixel.
        area_mm2: The area analysed.
        thumbnail: RGB of the whole input, at most about 2,000 pixels a side.
        read: Gives the RGB of a box `(x, y, width, height)` that lies inside the input.
        mask: What was analysed, as booleans of any resolution over the whole input. `None` is all of it.
        offset: Where the scanned bounds start, which is QuPath's origin.
        regions: Named regions to count in. They may overlap, and names may repeat.
        provenance: The model and settings, as JSON values.
    """

    name: str
    size: tuple[int, int]
    mpp: float
    area_mm2: float
    thumbnail: np.ndarray
    read: Callable[[int, int, int, int], np.ndarray]
    mask: np.ndarray | None = None
    offset: tuple[float, float] = (0, 0)
    regions: Sequence[tuple[str, "shapely.Geometry"]] = ()
    provenance: Mapping[str, Any] = field(default_factory=dict)

    def record(self) -> dict[str, Any]:
        """What every job's summary says of the input, the release and the settings."""
        return {
            "width": int(self.size[0]),
            "height": int(self.size[1]),
            "mpp": float(self.mpp),
            "geojson_offset": [float(value) for value in self.offset],
            "version": __version__,
            **self.provenance,
        }

    def analysed_share(self, shape: tuple[int, ...]) -> np.ndarray:
        """How much, from 0 to 1, was analysed of each cell of a (rows, columns) grid over the whole input."""
        levels = np.uint8(255) * (np.ones((1, 1), bool) if self.mask is None else self.mask)
        return cv2.resize(levels, (shape[1], shape[0]), interpolation=cv2.INTER_AREA) / np.float32(255)


def points_within(shape: "shapely.Geometry", x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The indices of the points that a region holds. One on the border of two regions is in just one."""
    import shapely

    x, y = x + 1e-6, y + 0.7e-6
    left, top, right, bottom = shape.bounds
    near = np.flatnonzero((x >= left) & (x <= right) & (y >= top) & (y <= bottom))
    return near[shapely.contains_xy(shape, x[near], y[near])]
