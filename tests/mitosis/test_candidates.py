import cv2
import numpy as np
import pytest

from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.mitosis.candidates import cut_crops, find_candidates, find_peaks, tile_grid
from gsnhv_jax.mitosis.preprocess import Preprocessor


def blobs_in(rgb, tile=None):
    tiles = tile_grid(Box(0, 0, *rgb.shape[1::-1]), None, tile).tiles()
    found = [find_candidates(rgb[each.window.slices], each, Preprocessor(), None, 0.3).xy for each in tiles]
    return np.array(sorted(np.concatenate(found).tolist()))


def dotted(background, centres):
    rgb = np.full((301, 403, 3), background, np.uint8)
    for centre in centres:
        cv2.circle(rgb, centre, 7, (60, 20, 90), -1)
    return rgb


def test_close_peaks_give_one_and_so_does_a_plateau():
    scores = np.zeros((40, 40), np.float32)
    scores[5, 5], scores[5, 9], scores[5, 30], scores[20:23, 20:23], scores[35, 5] = 3, 2, 2, 4, 0.5
    assert np.transpose(find_peaks(scores, 1)).tolist() == [[5, 5], [5, 30], [20, 20]]


@pytest.mark.parametrize("tile", [None, 64])
def test_each_dark_nucleus_is_found_once_also_on_seams(tile):
    centres = [(30, 200), (127, 128), (192, 50), (390, 290)]
    np.testing.assert_allclose(blobs_in(dotted((225, 150, 200), centres), tile), centres, atol=3)


def test_a_speck_on_glass_is_no_candidate():
    assert len(blobs_in(dotted(240, [(100, 100)]))) == 0


def test_crops_are_centred_and_white_beyond_the_image():
    rgb = np.random.default_rng(0).integers(0, 200, (20, 30, 3), dtype=np.uint8)
    inner, corner = cut_crops(rgb, np.array([[12, 7], [0, 0]]), 8)
    np.testing.assert_array_equal(inner, rgb[3:11, 8:16])
    np.testing.assert_array_equal(corner, np.pad(rgb[:4, :4], ((4, 0), (4, 0), (0, 0)), constant_values=255))
