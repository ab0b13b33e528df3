"""Polygons between flat NumPy arrays and Arrow's well-known binary (WKB), with no object per polygon.

Nearly every nucleus is one ring, whose WKB is a fixed header and then its points. Only the rest go
through shapely, which costs more per polygon than everything else that we do with a nucleus.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_ONE_RING = bytes([1, 3, 0, 0, 0, 1, 0, 0, 0])  # little-endian, a polygon, one ring
_HEADER_BYTES = len(_ONE_RING) + 4  # then the number of points
_POINT_BYTES = 16


class Rings(NamedTuple):
    """Closed rings: ring `i` is `points[offsets[i] : offsets[i + 1]]`, and ends on its first point."""

    points: np.ndarray  # (P, 2) x, y
    offsets: np.ndarray  # (N + 1,)

    def split(self) -> list[np.ndarray]:
        """One array of points for each ring."""
        return [self.points[start:end] for start, end in pairwise(self.offsets.tolist())]


def encode_rings(rings: Rings) -> pa.Array:
    """One WKB polygon for each ring."""
    count = len(rings.offsets) - 1
    sizes = pa.Array.from_buffers(
        pa.binary(4), count, [None, pa.py_buffer(np.diff(rings.offsets).astype("<u4"))]
    )
    starts = pa.py_buffer(rings.offsets.astype(np.int64) * _POINT_BYTES)
    points = pa.py_buffer(np.ascontiguousarray(rings.points, "<f8"))
    bodies = pa.Array.from_buffers(pa.large_binary(), count, [None, starts, points])
    return pc.binary_join_element_wise(_ONE_RING, sizes.cast(pa.binary()), bodies.cast(pa.binary()), b"")


def is_compound(geometry: pa.Array) -> pa.BooleanArray:
    """Which WKB polygons have holes or several pieces."""
    return pc.invert(pc.starts_with(geometry, _ONE_RING))


def outer_rings(geometry: pa.Array) -> Rings:
    """The outer ring of each WKB polygon, or of its largest piece."""
    compound = is_compound(geometry)
    if compound.true_count:
        import shapely

        shapes = shapely.from_wkb(geometry.filter(compound).to_pylist())
        shells = [max(shapely.get_parts(shape), key=shapely.area).exterior for shape in shapes]
        filled = pa.array(shapely.to_wkb(shapely.polygons(shells), byte_order=1), pa.binary())
        geometry = pc.replace_with_mask(geometry, compound, filled)
    _, starts, points = pc.binary_slice(geometry, _HEADER_BYTES, 2**31 - 1).buffers()
    offsets = np.frombuffer(starts, np.int32, len(geometry) + 1) // _POINT_BYTES
    return Rings(np.frombuffer(points, "<f8", 2 * offsets[-1]).reshape(-1, 2), offsets)
