import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gsnhv_jax import InputError
from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.tiling.grid import WINDOWS, Grid


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(1, 1500), st.integers(1, 1500), st.none() | st.integers(32, 700), st.integers(0, 70))
def test_cores_cover_the_image_once_and_windows_give_them_their_halo(width, height, tile, halo):
    bounds = Box(0, 0, width, height)
    covered = np.zeros((height, width), np.uint8)
    for core, window, shape in Grid(bounds, tile=tile, halo=halo, multiple=16).tiles():
        covered[core.slices] += 1
        needed = core.grown(halo).clipped(bounds)
        assert needed.clipped(window) == needed
        assert window.clipped(bounds) == window
        assert window.height <= shape[0] and window.width <= shape[1]
        assert not any(value % 16 for value in (window.left, window.top, *shape))
    assert (covered == 1).all()


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(1, 300))
def test_scattered_tissue_is_covered_once_by_windows_that_fit_their_shapes(seed, specks):
    rng, cell = np.random.default_rng(seed), 20
    tissue = np.zeros((300, 400), np.uint8)
    for x, y, radius in rng.integers(1, (400, 300, 3 + 600 // specks), (specks, 3)).tolist():
        cv2.circle(tissue, (x, y), radius, 1, -1)

    def trim(box):
        cells = box.reduced(cell)
        x, y, width, height = cv2.boundingRect(tissue[cells.slices])
        x, y = x + cells.left, y + cells.top
        return Box(x * cell, y * cell, (x + width) * cell, (y + height) * cell).clipped(box)

    bounds = Box(0, 0, 400 * cell, 300 * cell)
    tiles = Grid(bounds, tile=None, halo=64, multiple=16).tiles(trim)
    y, x = np.multiply(np.nonzero(tissue), cell) + rng.integers(cell)
    holders = np.zeros(len(x), int)
    for core, window, shape in tiles:
        holders += (core.left <= x) & (x < core.right) & (core.top <= y) & (y < core.bottom)
        assert (needed := core.grown(64).clipped(bounds)).clipped(window) == needed
        assert window.height <= shape[0] and window.width <= shape[1]
    assert (holders == 1).all()


def test_any_number_of_sizes_share_few_shapes_and_a_large_image_wastes_little():
    def tiles(width, height):
        return Grid(Box(0, 0, width, height), tile=None, halo=64, multiple=16).tiles()

    sizes = np.random.default_rng(0).integers(1, 3000, (500, 2)).tolist()
    assert {tile.shape for size in sizes for tile in tiles(*size)} <= {(side, side) for side in WINDOWS}
    assert [tile.shape for tile in tiles(4096, 4096)] == [(1120, 1120)] * 16


def test_specks_in_two_corners_of_a_tile_get_a_small_window_each():
    specks = [Box(1100, 1100, 1150, 1150), Box(1950, 1950, 2000, 2000)]

    def trim(box):
        held = [speck for speck in specks if not speck.clipped(box).empty] or [Box(0, 0, 0, 0)]
        return Box(*held[0][:2], *held[-1][2:])

    tiles = Grid(Box(0, 0, 4096, 4096), tile=None, halo=64, multiple=16).tiles(trim)
    assert [(tile.core, tile.shape) for tile in tiles] == [(speck, (256, 256)) for speck in specks]


def test_tiles_shrink_to_the_tissue_or_go():
    speck = Box(1200, 1200, 1300, 1300)
    (tile,) = Grid(Box(0, 0, 5000, 5000), tile=None, halo=48, multiple=16).tiles(speck.clipped)
    assert (tile.core, tile.shape) == (speck, (256, 256))


@pytest.mark.parametrize("tile", [0, -512, 100_000])
def test_an_absurd_tile_is_refused(tile):
    with pytest.raises(InputError, match="`tile="):
        Grid(Box(0, 0, 10, 10), tile=tile, halo=48, multiple=16)
