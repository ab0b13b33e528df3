"""From runs and outlines back to label images."""

import numpy as np
import pyarrow as pa

from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.geometry.outlines import RunLengths
from gsnhv_jax.geometry.ranges import joined_ranges
from gsnhv_jax.geometry.wkb import is_compound, outer_rings


def first_pixel(edge: np.ndarray) -> np.ndarray:
    """The first pixel whose centre is at or past each edge, whatever the edge's rounding error."""
    return np.ceil(edge - 0.5 - 1e-6).astype(np.int64)


def pixel_indices(runs: RunLengths, width: int) -> np.ndarray:
    """Where the runs' pixels are, run after run, in a flattened image of this width."""
    return joined_ranges(runs.row.astype(np.int64) * width + runs.left, runs.right - runs.left)


def paint(labels: np.ndarray, runs: RunLengths) -> None:
    """Write the nuclei's ids into contiguous (H, W) `labels`."""
    ids = (runs.nucleus + 1).astype(labels.dtype).repeat(runs.right - runs.left)
    labels.reshape(-1)[pixel_indices(runs, labels.shape[1])] = ids


def runs_inside(geometry: pa.Array, box: Box) -> RunLengths:
    """The pixels of `box`, from its corner, whose centres lie in WKB polygons with upright and level sides.

    Along a row, the upright sides of a polygon pair up into the runs that it covers.
    """
    points, ring, owner = _ring_points(geometry)
    y = (first_pixel(points[:, 1]) - box.top).clip(0, box.height)
    sides = np.flatnonzero((ring[1:] == ring[:-1]) & (y[1:] != y[:-1]))
    x = (first_pixel(points[sides, 0]) - box.left).clip(0, box.width)
    heights = np.abs(y[sides + 1] - y[sides])
    rows = joined_ranges(np.minimum(y[sides], y[sides + 1]), heights)
    grid = (len(geometry) + 1, box.height + 1, box.width + 1)
    crossings = np.ravel_multi_index((owner[ring[sides]].repeat(heights), rows, x.repeat(heights)), grid)
    nucleus, row, column = np.unravel_index(np.sort(crossings), grid)
    return RunLengths(nucleus[::2], row[::2], column[::2], column[1::2])


def _ring_points(geometry: pa.Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The (P, 2) points of all rings, holes too, each point's ring, and each ring's polygon."""
    compound = is_compound(geometry).to_numpy(zero_copy_only=False)
    owner = np.flatnonzero(~compound)
    points, offsets = outer_rings(geometry.take(owner))
    ring = np.arange(len(owner)).repeat(np.diff(offsets))
    if not compound.any():
        return points, ring, owner
    import shapely

    parts, shape = shapely.get_parts(
        shapely.from_wkb(geometry.filter(compound).to_pylist()), return_index=True
    )
    rings, part = shapely.get_rings(parts, return_index=True)
    more, more_ring = shapely.get_coordinates(rings, return_index=True)
    return (
        np.concatenate([points, more]),
        np.concatenate([ring, more_ring + len(owner)]),
        np.concatenate([owner, np.flatnonzero(compound)[shape[part]]]),
    )
