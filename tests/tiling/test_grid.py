import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gsnhv_jax import InputError
from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.tiling.grid import Grid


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


def test_any_number_of_sizes_share_four_shapes_and_the_common_image_wastes_little():
    def tiles(width, height):
        return Grid(Box(0, 0, width, height), tile=None, halo=64, multiple=16).tiles()

    sizes = np.random.default_rng(0).integers(1, 3000, (500, 2)).tolist()
    assert len({tile.shape for size in sizes for tile in tiles(*size)}) <= 4
    assert [tile.shape for tile in tiles(1000, 1000)] == [(576, 576)] * 4


def test_tiles_shrink_to_the_tissue_or_go():
    speck = Box(1200, 1200, 1300, 1300)
    (tile,) = Grid(Box(0, 0, 5000, 5000), tile=None, halo=48, multiple=16).tiles(speck.clipped)
    assert (tile.core, tile.shape) == (speck, (256, 256))


@pytest.mark.parametrize("tile", [0, -512, 100_000])
def test_an_absurd_tile_is_refused(tile):
    with pytest.raises(InputError, match="`tile="):
        Grid(Box(0, 0, 10, 10), tile=tile, halo=48, multiple=16)
