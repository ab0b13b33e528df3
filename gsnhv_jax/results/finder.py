"""Which nucleus a person meant by a point."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import shapely
from scipy.spatial import KDTree

from gsnhv_jax.results.nuclei import Nuclei

MISS_UM = 3.0
"""How far outside its outline a point still means a nucleus."""
_NEAREST, _FURTHEST_CENTRE_UM = 4, 40.0


@dataclass(frozen=True)
class NucleusFinder:
    """The nuclei of one slide, by position in level-0 pixels.

    Attributes:
        centroids: (N, 2) x, y.
        outlines: Gives the WKB polygons of some rows.
        mpp: µm per pixel.
    """

    centroids: np.ndarray
    outlines: Callable[[np.ndarray], pa.Array]
    mpp: float

    @classmethod
    def of(cls, nuclei: Nuclei) -> Self:
        return cls(nuclei.centroids, nuclei.outlines, nuclei.slide.mpp)

    def at(self, xy: np.ndarray) -> np.ndarray:
        """For (M, 2) points, the row of the nucleus that holds each, else of the nearest, else -1."""
        _, rows = self._tree.query(xy, _NEAREST, distance_upper_bound=_FURTHEST_CENTRE_UM / self.mpp)
        points, ranks = np.nonzero(rows < len(self.centroids))
        shapes = shapely.from_wkb(self.outlines(rows[points, ranks]).to_numpy(zero_copy_only=False))
        gaps = np.full(rows.shape, np.inf)
        gaps[points, ranks] = shapely.distance(shapes, shapely.points(xy[points]))
        nearest = rows[np.arange(len(xy)), gaps.argmin(axis=1)]
        return np.where(gaps.min(axis=1) * self.mpp <= MISS_UM, nearest, -1)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.centroids, balanced_tree=False)
