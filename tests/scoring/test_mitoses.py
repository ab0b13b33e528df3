import numpy as np

from gsnhv_jax.scoring.mitoses import set_in_tissue
from gsnhv_jax.slides.base import ArraySlide


def test_a_crop_keeps_its_pixels_but_not_its_padding_at_a_random_place_in_tissue():
    rgb = np.full((60, 80, 3), 200, np.uint8)
    rgb[:, :10], rgb[20, 50] = 0, (0, 255, 0)
    places = set()
    for seed in range(5):
        canvas, place, shift = set_in_tissue(ArraySlide(rgb, 0.25), np.random.default_rng(seed))
        assert np.argwhere((canvas.rgb == (0, 255, 0)).all(axis=2)).tolist() == [
            [20 + shift[1], 50 + shift[0]]
        ]
        assert canvas.rgb.max(axis=2).min() > 0 and canvas.rgb[: place.top].std() > 10
        places.add(place)
    assert len(places) == 5
