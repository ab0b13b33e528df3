"""Each nucleus once and whole, wherever the seams fall.

Two tiles see a nucleus on their seam a little differently, so neither a rule about its centre nor any other
that a tile applies alone can be relied on. Instead:

1. `offer`: a tile offers each nucleus centred in or near its core, so one on a seam is offered at least once.
2. One that runs out of the tile's window is looked at again, in a window centred on it.
3. `Claims`: in reading order, an offer is accepted unless its pixels already belong to a nucleus.

The first two steps run in parallel. Only the third, which is cheap, depends on earlier tiles.
"""

from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np

from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.geometry.outlines import RunLengths, find_runs
from gsnhv_jax.geometry.painting import pixel_indices
from gsnhv_jax.nuclei.pieces import WindowNuclei, shifted
from gsnhv_jax.tiling.grid import SMALL_WINDOW, Grid, Tile

_SLACK = 8  # Pixels by which a tile may misjudge the centre of a nucleus without losing it.
_RIM = 2  # A nucleus this close to where the window was cut may go on beyond it.
_SECOND_LOOKS = (SMALL_WINDOW, 2 * SMALL_WINDOW, 4 * SMALL_WINDOW)  # What fits in none is not a nucleus.
_MOST_CLAIMED = 0.6  # Above a half, so that of two nuclei that the later tile saw as one, both come out.


def offer(tile: Tile, grid: Grid, look: Callable[[Tile], WindowNuclei]) -> list[WindowNuclei]:
    """The whole nuclei that `tile` could own. `look` finds all the nuclei in a window."""
    seen = look(tile)
    left, top, right, bottom = boxes = seen.boxes()
    cut = _is_cut(boxes, tile.window, grid.bounds)
    near = tile.core.grown(_SLACK)
    x, y = (left + right) / 2, (top + bottom) / 2
    centred = (near.left <= x) & (x < near.right) & (near.top <= y) & (y < near.bottom)
    pieces = [seen.select(centred & ~cut)]

    # A shorter one is whole in the window of the tile that holds its centre.
    long = np.maximum(right - left, bottom - top) >= 2 * (grid.halo - _RIM - _SLACK)
    in_reach = (left < near.right) & (right > near.left) & (top < near.bottom) & (bottom > near.top)
    for index in np.flatnonzero(cut & long & in_reach):
        pieces += _look_again(seen.select(np.arange(len(seen)) == index), grid, look)
    return pieces


def _look_again(stump: WindowNuclei, grid: Grid, look: Callable[[Tile], WindowNuclei]) -> list[WindowNuclei]:
    """What lies on the pixels of one cut nucleus, from the smallest window that holds all of it."""
    pixels = stump.placed_runs()
    left, top, right, bottom = stump.boxes()[:, 0]
    for side in _SECOND_LOOKS:
        if max(right - left, bottom - top) + grid.halo > side and side != _SECOND_LOOKS[-1]:
            continue
        seen = look(grid.centred((left + right) / 2, (top + bottom) / 2, side))
        found = seen.select(_overlaps(seen, seen.labels(), [pixels])[0] > 0)
        boxes = found.boxes()
        cut = _is_cut(boxes, found.tile.window, grid.bounds)
        if not cut.any():
            break
        (left, top), (right, bottom) = boxes[:2].min(axis=1), boxes[2:].max(axis=1)
    return [found.select(~cut)]


def _is_cut(boxes: np.ndarray, window: Box, bounds: Box) -> np.ndarray:
    """Whether each box reaches a side of `window` that is not the slide's own border."""
    inner = np.array(window) != bounds
    return (np.abs(boxes.T - window) <= _RIM)[:, inner].any(axis=1)


class Claims:
    """The pixels of the nuclei accepted so far, as far back as a later tile can reach."""

    def __init__(self, grid: Grid) -> None:
        self._reach = grid.tile + 2 * grid.halo + _SECOND_LOOKS[-1]  # More than the side of any window.
        # By the column, `_reach` wide, of the window's left side, so that a wide slide costs no more a tile.
        self._columns: defaultdict[int, deque[tuple[Box, RunLengths]]] = defaultdict(deque)

    def advance(self, tile: Tile) -> None:
        """Forget what neither `tile` nor any later one can touch."""
        for column in self._columns.values():
            while column and column[0][0].bottom < tile.window.top - self._reach:
                column.popleft()

    def unclaimed(self, piece: WindowNuclei) -> WindowNuclei:
        """`piece` without the nuclei and the pixels that are taken."""
        window = piece.tile.window
        columns = range(window.left // self._reach - 1, window.right // self._reach + 1)
        near = (entry for column in columns for entry in self._columns[column])
        earlier = [runs for box, runs in near if not box.clipped(window).empty]
        return _without(piece, earlier) if earlier and len(piece) else piece

    def claim(self, window: Box, runs: RunLengths) -> None:
        """Take the pixels of `runs`, which lie in `window` and count from the slide's corner."""
        compact = RunLengths(*(values.astype(np.int32) for values in runs))
        self._columns[window.left // self._reach].append((window, compact))


def _overlaps(
    piece: WindowNuclei, labels: np.ndarray, others: list[RunLengths]
) -> tuple[np.ndarray, np.ndarray]:
    """How many pixels of each nucleus lie under the runs `others`, and the flat indices of those runs."""
    window = piece.tile.window
    nucleus, row, left, right = shifted(
        RunLengths(*np.concatenate(others, axis=1)), -window.left, -window.top
    )
    inside = (row >= 0) & (row < window.height) & (left < window.width) & (right > 0)
    clipped = RunLengths(
        nucleus[inside], row[inside], left[inside].clip(min=0), right[inside].clip(max=window.width)
    )
    indices = pixel_indices(clipped, labels.shape[1])
    return np.bincount(labels.take(indices), minlength=len(piece) + 1)[1:], indices


def _without(piece: WindowNuclei, earlier: list[RunLengths]) -> WindowNuclei:
    """Drop the nuclei that are mostly taken. Those that only graze a taken one give up the shared pixels."""
    labels = piece.labels()
    taken, indices = _overlaps(piece, labels, earlier)
    keep = taken <= _MOST_CLAIMED * piece.total(piece.runs.right - piece.runs.left)
    grazed = np.flatnonzero(keep & (taken > 0))
    if not len(grazed):
        return piece.select(keep)
    labels.put(indices, 0)
    for index, box in zip(grazed, piece.boxes().T[grazed], strict=True):
        around = labels[Box(*box).within(piece.tile.window).slices]
        _, parts, stats, _ = cv2.connectedComponentsWithStats(
            (around == index + 1).view(np.uint8), connectivity=4
        )
        around[(parts > 0) & (parts != 1 + stats[1:, cv2.CC_STAT_AREA].argmax())] = 0
    return replace(piece, runs=find_runs(labels)).select(keep)
