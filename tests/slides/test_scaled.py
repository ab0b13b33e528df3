import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gsnhv_jax import sample_image
from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.slides.base import ArraySlide, Slide
from gsnhv_jax.slides.scaled import ScaledSlide

RGB = sample_image()[:90, :120]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(mpp=st.floats(0.05, 2), corner=st.tuples(st.floats(0, 0.9), st.floats(0, 0.9)))
def test_a_pixel_is_the_same_in_any_box(mpp, corner):
    view = ScaledSlide(ArraySlide(RGB, mpp), 0.25)
    assert view.mpp == pytest.approx(0.25, rel=0.026)
    left, top = int(corner[0] * view.bounds.width), int(corner[1] * view.bounds.height)
    box = Box(left, top, left + 37, top + 20).clipped(view.bounds)
    np.testing.assert_allclose(view.read(box).astype(int), view.read(view.bounds)[box.slices], atol=1)


class FarSquare(Slide):
    """A white slide, of a size that no level divides, with one black square near its far corner."""

    def __init__(self, mpp):
        super().__init__("far", [(200_003, 100_001), (50_000, 25_000), (12_500, 6_250)], mpp)
        self.levels_read = set()

    def read(self, x, y, width, height, level=0):
        self.levels_read.add(level)
        xs, ys = (4**level * np.arange(start, start + size) for start, size in ((x, width), (y, height)))
        dark = np.outer((ys >= 99_200) & (ys < 99_264), (xs >= 199_200) & (xs < 199_264))
        return np.where(dark, 0, 255).astype(np.uint8)[..., None].repeat(3, axis=2)


@pytest.mark.parametrize(
    ("mpp", "level"), [(0.05, 1), (0.0631, 1), (0.11, 0), (0.2273, 0), (0.4546, 0), (0.97, 0)]
)
def test_positions_do_not_drift_and_the_coarsest_sufficient_level_is_read(mpp, level):
    slide = FarSquare(mpp)
    view = ScaledSlide(slide, 0.25)
    box = Box(199_100, 99_100, 199_400, 99_400).reduced(view.scale)
    darkness = 255.0 - view.read(box)[..., 0]
    y, x = (np.average(index, weights=darkness) + 0.5 for index in np.indices(darkness.shape))
    assert (box.left + x) * view.scale == pytest.approx(199_232, abs=0.15)
    assert (box.top + y) * view.scale == pytest.approx(99_232, abs=0.15)
    assert slide.levels_read == {level}


@settings(max_examples=30, deadline=None, derandomize=True)
@given(across=st.floats(0.1, 1), down=st.floats(0.1, 1))
def test_a_disc_in_oblong_pixels_is_round_and_stays_in_its_place(across, down):
    y, x = np.indices((round(60 / down), round(60 / across))) + 0.5
    disc = np.hypot(x * across - 35, y * down - 25) < 15
    slide = ArraySlide(
        np.where(disc, 255, 0).astype(np.uint8)[..., None].repeat(3, 2), None, stated=(across, down)
    )
    view = ScaledSlide(slide, 0.25)
    whole = view.read(view.bounds)
    rows, columns = np.nonzero(whole[..., 0] > 127)
    assert columns.std() / rows.std() == pytest.approx(1, abs=0.06)
    assert len(rows) * view.mpp**2 == pytest.approx(np.pi * 15**2, rel=0.02)
    centre = (np.array([columns.mean(), rows.mean()]) + 0.5) * view.scale_xy
    assert centre * (across, down) == pytest.approx((35, 25), abs=0.2)
    np.testing.assert_allclose(view.read(Box(71, 33, 150, 90)).astype(int), whole[33:90, 71:150], atol=1)
