import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import binary_erosion

from gsnhv_jax.classes import UNCLASSIFIED, class_colours
from gsnhv_jax.formats.overlay import draw_outlines, write_png

CLASSES = ("a", "b")


def test_borders_take_their_class_colour_and_all_else_is_untouched():
    labels = np.zeros((8, 16), np.int32)
    labels[1:6, 1:6], labels[2:7, 6:10], labels[:4, 12:] = 1, 2, 3
    rgb = np.full((8, 16, 3), 7, np.uint8)
    expected = rgb.copy()
    for nucleus, colour in enumerate([*class_colours(CLASSES)[::-1], UNCLASSIFIED], 1):
        expected[(labels == nucleus) & ~binary_erosion(labels == nucleus, iterations=2, border_value=1)] = (
            colour
        )
    np.testing.assert_array_equal(draw_outlines(rgb, labels, np.array([1, 0, -1]), CLASSES), expected)
    assert tuple(draw_outlines(rgb, labels)[1, 1]) == UNCLASSIFIED
    assert (rgb == 7).all()


def test_mismatched_sizes_are_both_named():
    with pytest.raises(ValueError, match=r"\(2, 3\).*\(3, 2\)"):
        draw_outlines(np.zeros((2, 3, 3), np.uint8), np.zeros((3, 2), np.int32))


def test_png_keeps_red_green_and_blue_in_order(tmp_path):
    rgb = np.arange(18, dtype=np.uint8).reshape(2, 3, 3)
    write_png(tmp_path / "é.png", rgb)
    with Image.open(tmp_path / "é.png") as image:
        np.testing.assert_array_equal(image, rgb)
