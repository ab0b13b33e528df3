"""Outlines along pixel edges, for all the nuclei of a label image at once.

The image is read once, into runs: stretches of one nucleus along one row. The ends of the runs stack
into the upright sides of the outlines, and sorting the sides' ends links them into rings.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gsnhv_jax.geometry.wkb import Rings, encode_rings


class RunLengths(NamedTuple):
    """Run `i` is the pixels `left[i] <= x < right[i]` of `row[i]`. Sorted by nucleus, row and x."""

    nucleus: np.ndarray  # id - 1
    row: np.ndarray
    left: np.ndarray
    right: np.ndarray


def find_runs(labels: np.ndarray) -> RunLengths:
    """The runs of an (H, W) label image."""
    height, width = labels.shape
    # One column more than the image, so that every run ends on a change within its own row.
    changes = np.ones((height, width + 1), bool)
    np.not_equal(labels[:, 1:], labels[:, :-1], out=changes[:, 1:-1])
    row, column = np.divmod(np.flatnonzero(changes), width + 1)
    ids = np.where(column < width, labels[row, np.minimum(column, width - 1)], 0).astype(np.int64)
    starts = np.flatnonzero(ids)
    starts = starts[np.argsort(ids[starts] * len(ids) + starts)]
    return RunLengths(ids[starts] - 1, row[starts], column[starts], column[starts + 1])


class Outlines:
    """The outlines of nuclei 0 to N - 1, each of which has at least one run. Lengths are in pixels."""

    def __init__(self, runs: RunLengths) -> None:
        self._runs = runs
        self._nucleus, self._x, self._from_y, self._to_y = _upright_sides(runs)
        self._count = len(np.bincount(runs.nucleus))

        self._grid = (self._count + 1, runs.row.max(initial=0) + 2, runs.right.max(initial=0) + 1)
        departures = np.ravel_multi_index((self._nucleus, self._from_y, self._x), self._grid)
        arrivals = np.ravel_multi_index((self._nucleus, self._to_y, self._x), self._grid)
        # A nucleus's level sides don't overlap, and each leads from an arrival to a departure. So in
        # reading order the k-th arrival belongs with the k-th departure.
        self._following = np.empty_like(arrivals)
        self._following[np.argsort(arrivals)] = np.argsort(departures)

        self._corners = np.sort(np.concatenate([departures, arrivals]))
        # Where two pixels of a nucleus meet only diagonally, its outline passes one corner twice.
        repeated = self._corners[1:][np.diff(self._corners) == 0]
        self._pinches = self._total(np.unravel_index(repeated, self._grid)[0])

    def perimeters(self) -> np.ndarray:
        """(N,) Crofton's estimate from four directions, which is free of the staircase's excess length."""
        steps = np.abs(self._to_y - self._from_y) + np.abs(self._x[self._following] - self._x)
        straight_crossings = self._total(self._nucleus, steps)
        # Both diagonals cross an outline where it runs straight, one at a corner and none at a pinch.
        diagonal_crossings = 2 * (straight_crossings - self._total(self._nucleus) - self._pinches)
        return np.pi / 8 * (straight_crossings + diagonal_crossings / np.sqrt(2))

    def convex_areas(self) -> np.ndarray:
        """(N,) areas of the outlines' convex hulls."""
        line, x = np.divmod(self._corners, self._grid[2])
        leftmost = np.flatnonzero(np.diff(line, prepend=-1))
        rightmost = np.flatnonzero(np.diff(line, append=-1))
        nucleus, y = np.divmod(line[leftmost], self._grid[1])
        return self._under_hull(nucleus, y, x[rightmost]) + self._under_hull(nucleus, y, -x[leftmost])

    def polygons(self, origin: tuple[float, float], scale: tuple[float, float]) -> pa.Array:
        """(N,) valid WKB polygons at `origin + scale * pixel`; a nucleus in pieces is a multipolygon.

        Every side is upright or level, so validity rests only on the order of the x values and of the
        y values. Scaling keeps that order, and so does rounding to a step finer than `scale`.
        """
        sizes = self._total(self._nucleus)
        position, in_one_ring = self._ring_positions(sizes)
        offsets = np.concatenate([[0], np.cumsum(2 * sizes + 1)])
        slots = offsets[self._nucleus] + 2 * position
        points = np.zeros((offsets[-1], 2))
        x, y = points.T
        x[slots] = x[slots + 1] = origin[0] + scale[0] * self._x
        y[slots] = origin[1] + scale[1] * self._from_y
        y[slots + 1] = origin[1] + scale[1] * self._to_y
        points[offsets[1:] - 1] = points[offsets[:-1]]
        polygons = encode_rings(Rings(points, offsets))

        compound = ~in_one_ring | (self._pinches > 0)
        if compound.any():
            merged = _merge_runs(self._runs, np.flatnonzero(compound), origin, scale)
            polygons = pc.replace_with_mask(polygons, pa.array(compound), merged)
        return polygons

    def _total(self, nucleus: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(nucleus, values, minlength=self._count)

    def _ring_positions(self, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each side's place on the ring through its nucleus's first side, and whether that ring has all."""
        first = np.cumsum(sizes) - sizes
        ahead, distance = self._following.copy(), np.ones_like(self._following)
        ahead[first], distance[first] = first, 0
        for _ in range(int(sizes.max(initial=0)).bit_length()):  # Each round doubles how far a side sees.
            distance += distance[ahead]
            ahead = ahead[ahead]
        in_one_ring = self._total(self._nucleus[ahead != first[self._nucleus]]) == 0
        return -distance % sizes[self._nucleus], in_one_ring

    def _under_hull(self, nucleus: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        """For each nucleus, the integral over y of the lowest concave function above its points x(y)."""
        while True:
            dy, dx, joined = np.diff(y), np.diff(x), nucleus[1:] == nucleus[:-1]
            keep = np.ones(len(y), bool)
            keep[1:-1] = (dx[:-1] * dy[1:] > dx[1:] * dy[:-1]) | ~(joined[:-1] & joined[1:])
            kept = np.flatnonzero(keep)
            if len(kept) == len(y):
                return self._total(nucleus[1:], joined * dy * (x[1:] + x[:-1]) / 2)
            nucleus, y, x = nucleus[kept], y[kept], x[kept]


def _upright_sides(runs: RunLengths) -> tuple[np.ndarray, ...]:
    """Nucleus, x, first y and last y of each upright side. Right sides run down and left sides up."""
    grid = (runs.nucleus.max(initial=0) + 1, 2, runs.right.max(initial=0) + 1, runs.row.max(initial=0) + 2)
    lefts = np.ravel_multi_index((runs.nucleus, 0, runs.left, runs.row), grid)
    rights = np.ravel_multi_index((runs.nucleus, 1, runs.right, runs.row), grid)
    edges = np.sort(np.concatenate([lefts, rights]))
    tops = np.flatnonzero(np.diff(edges, prepend=-2) != 1)
    nucleus, is_right, x, top = (np.ascontiguousarray(axis) for axis in np.unravel_index(edges[tops], grid))
    length = np.diff(tops, append=len(edges))
    return nucleus, x, top + length * (1 - is_right), top + length * is_right


def _merge_runs(
    runs: RunLengths, nuclei: np.ndarray, origin: tuple[float, float], scale: tuple[float, float]
) -> pa.Array:
    """WKB for the rare nuclei with holes or in pieces, as the union of their runs."""
    import shapely

    shapes = []
    for start, stop in np.searchsorted(runs.nucleus, np.stack([nuclei, nuclei + 1], axis=1)):
        _, row, left, right = (field[start:stop] for field in runs)
        shapes.append(shapely.union_all(shapely.box(left, row, right, row + 1)))
    placed = shapely.transform(shapely.simplify(shapes, 0), lambda points: origin + points * scale)
    return pa.array(shapely.to_wkb(shapely.orient_polygons(placed), byte_order=1), pa.binary())
