import numpy as np
import pytest
from skimage import draw, measure

from gsnhv_jax.mitosis.features import shape

CORNERS = np.array([-9 - 4j, 2 - 8j, 10 - 1j, 5 + 3j, 6 + 9j, -4 + 5j])


def drawn(corners, side=96):
    return draw.polygon2mask((side, side), np.stack([corners.imag, corners.real], axis=1) + side / 2)[None]


def test_moments_match_scikit_image():
    mask = drawn(CORNERS)
    expected = measure.moments_normalized(measure.moments_central(mask[0].astype(float)))
    orders = ([2, 1, 0, 3, 2, 1, 0], [0, 1, 2, 0, 1, 2, 3])
    np.testing.assert_allclose(shape.normalised_moments(mask)[0], expected[orders], atol=1e-12)


def test_moments_ignore_translation_and_scale():
    moved = shape.normalised_moments(drawn(3 * CORNERS + 7 - 5j))
    np.testing.assert_allclose(moved, shape.normalised_moments(drawn(2 * CORNERS)), atol=1.5e-3)


def test_the_outline_of_a_disc_is_its_circle():
    outline = shape.trace_outlines(drawn(12 * np.exp(1j * np.linspace(0, 2 * np.pi, 90)) + 9))
    np.testing.assert_allclose(np.abs(outline), 12, atol=0.75)


@pytest.mark.parametrize("describe", [shape.shape_context, shape.fourier_descriptors])
def test_descriptors_ignore_translation_scale_rotation_and_starting_point(describe):
    rng = np.random.default_rng(0)
    outlines = rng.uniform(5, 9, (4, 32)) * np.exp(2j * np.pi * np.arange(32) / 32)
    moved = np.roll(outlines, 5, axis=1) * 2.7 * np.exp(0.9j) + (30 - 11j)
    np.testing.assert_allclose(describe(moved), describe(outlines), atol=1e-9)


@pytest.mark.parametrize("describe", [shape.shape_context, shape.fourier_descriptors])
def test_a_drawn_shape_is_nearer_its_turned_copy_than_a_stretched_one(describe):
    shapes = (2 * CORNERS, 3 * CORNERS * np.exp(0.7j) + 4, 3.5 * CORNERS.real + 1j * CORNERS.imag)
    first, turned, stretched = describe(shape.trace_outlines(np.concatenate([drawn(c) for c in shapes])))
    assert np.linalg.norm(first - turned) < np.linalg.norm(first - stretched) / 3


def test_fourier_descriptors_of_an_ellipse():
    angles = 2 * np.pi * np.arange(32) / 32
    descriptors = shape.fourier_descriptors((3 * np.cos(angles) + 1j * np.sin(angles))[None])
    np.testing.assert_allclose(descriptors[0], [0] * 14 + [(3 - 1) / (3 + 1)], atol=1e-12)


def test_each_crop_gets_its_own_central_object():
    density = np.full((2, 48, 48), 0.2)
    density[0, 18:30, 18:30] = density[0, 2:10, 2:10] = density[1, 21:27, 8:40] = 1
    objects = shape.dense_objects(density)
    assert objects.sum(axis=(1, 2)) == pytest.approx([144, 192], abs=8)
    assert not objects[0, :12].any()


def test_blank_crops_give_finite_features():
    assert np.isfinite(shape.shape_features(shape.dense_objects(np.zeros((2, 48, 48))))).all()
