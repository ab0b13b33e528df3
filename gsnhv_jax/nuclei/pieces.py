"""Some nuclei of one window, held as runs of pixels so that most steps never touch the background."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gsnhv_jax.geometry.outlines import RunLengths
from gsnhv_jax.geometry.painting import first_pixel, paint
from gsnhv_jax.geometry.ranges import joined_ranges
from gsnhv_jax.tiling.grid import Tile


@dataclass(frozen=True)
class WindowNuclei:
    """N nuclei that the network found in one call.

    Attributes:
        tile: Where it looked.
        rgb: What it saw: the tile's window, padded to the tile's shape.
        runs: The nuclei's pixels, counted from the window's corner.
        probabilities: (N, C) for each class.
        embeddings: (N, F), if they were asked for.
    """

    tile: Tile
    rgb: np.ndarray
    runs: RunLengths
    probabilities: np.ndarray
    embeddings: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.probabilities)

    def select(self, keep: np.ndarray) -> Self:
        """The nuclei where (N,) `keep` is true, numbered afresh."""
        kept = RunLengths(*(column[keep[self.runs.nucleus]] for column in self.runs))
        runs = kept._replace(nucleus=(np.cumsum(keep) - 1)[kept.nucleus])
        embeddings = None if self.embeddings is None else self.embeddings[keep]
        return replace(self, runs=runs, probabilities=self.probabilities[keep], embeddings=embeddings)

    def embedded(self, features: np.ndarray) -> Self:
        """With the mean, over each nucleus's pixels, of the window's (H / s, W / s, F) `features`."""
        from scipy.sparse import csr_array

        stride = round(self.rgb.shape[1] / features.shape[1])
        nucleus, row, left, right = self.runs
        first = left // stride
        spans = (right - 1) // stride + 1 - first
        run, column = np.arange(len(row)).repeat(spans), joined_ranges(first, spans)
        pixels = np.minimum(right[run], (column + 1) * stride) - np.maximum(left[run], column * stride)
        shares = (pixels / self.total(right - left)[nucleus[run]]).astype(np.float32)
        starts = np.searchsorted(nucleus[run], np.arange(len(self) + 1))
        cells = features.reshape(-1, features.shape[-1])
        cell = row[run] // stride * features.shape[1] + column
        return replace(self, embeddings=csr_array((shares, cell, starts), (len(self), len(cells))) @ cells)

    def total(self, per_run: np.ndarray) -> np.ndarray:
        """(N,) sums over each nucleus of a value for each run."""
        return np.bincount(self.runs.nucleus, per_run, len(self))

    def boxes(self) -> np.ndarray:
        """(4, N) left, top, right and bottom of each nucleus, on the slide and in the model's pixels."""
        nucleus, row, left, right = self.placed_runs()
        first = np.searchsorted(nucleus, np.arange(len(self)))
        lowest, highest = np.minimum.reduceat, np.maximum.reduceat
        return np.array([lowest(left, first), row[first], highest(right, first), highest(row, first) + 1])

    def centroids(self) -> np.ndarray:
        """(2, N) x and y, on the slide and in the model's pixels."""
        _, row, left, right = self.placed_runs()
        length = right - left
        sums = [self.total(length * (left + right) / 2), self.total(length * (row + 0.5))]
        return np.array(sums) / self.total(length)

    def placed_runs(self) -> RunLengths:
        """The runs counted from the slide's corner."""
        return shifted(self.runs, self.tile.window.left, self.tile.window.top)

    def labels(self) -> np.ndarray:
        """int32 ids 1..N, of the tile's shape."""
        labels = np.zeros(self.tile.shape, np.int32)
        paint(labels, self.runs)
        return labels


def shifted(runs: RunLengths, x: int, y: int) -> RunLengths:
    return RunLengths(runs.nucleus, runs.row + y, runs.left + x, runs.right + x)


def rescaled(runs: RunLengths, scale: tuple[float, float]) -> RunLengths:
    """The runs on a grid `scale` times as fine in x and y, where a pixel takes the id under its centre."""
    if scale == (1, 1):
        return runs
    top, bottom = first_pixel(runs.row * scale[1]), first_pixel((runs.row + 1) * scale[1])
    left, right = first_pixel(runs.left * scale[0]), first_pixel(runs.right * scale[0])
    rows = (bottom - top) * (right > left)
    return RunLengths(
        runs.nucleus.repeat(rows), joined_ranges(top, rows), left.repeat(rows), right.repeat(rows)
    )
