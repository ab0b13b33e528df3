"""The bundled detector. Real frames come from its training cases: the test cases are kept for its scores."""

import cv2
import numpy as np
import pytest

from gsnhv_jax import InputError, MitosisDetector, sample_image
from gsnhv_jax.data.mitosis_sets import load_mitosis_set
from gsnhv_jax.mitosis.metrics import count_matches, detection_scores
from gsnhv_jax.slides.images import read_image

MPP = 0.4546


@pytest.fixture(scope="module")
def detector():
    return MitosisDetector.load()


@pytest.mark.parametrize("zoom", [1, 2])
def test_finds_mitoses_at_20x_and_40x(detector, real_data, zoom):
    counts = []
    for frame in load_mitosis_set(real_data / "mitos14").train[::20]:
        rgb = cv2.resize(read_image(frame.path), None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC)
        found = detector(rgb, MPP / zoom)
        assert (np.diff(found.probabilities) <= 0).all()
        counts.append(count_matches(frame.mitoses * MPP, found.points * MPP / zoom))
    assert detection_scores(np.array(counts))["f1"] > 0.65


def test_tiles_and_glass_around_change_nothing(detector, real_data):
    rgb = np.pad(
        read_image(real_data / "mitos14/train/H04/H04_00Ab.jpg"), [(80,), (80,), (0,)], constant_values=255
    )
    whole = detector(rgb, MPP, threshold=0.02)
    tiled = detector(rgb, MPP, threshold=0.02, tile=128)
    framed = detector(np.pad(rgb, [(320,), (320,), (0,)], constant_values=255), MPP, threshold=0.02)
    assert len(whole.points) >= 2
    np.testing.assert_array_equal([tiled.points, framed.points - 320], [whole.points] * 2)
    np.testing.assert_allclose(
        [tiled.probabilities, framed.probabilities], [whole.probabilities] * 2, atol=0.01
    )


@pytest.mark.parametrize("level", [0, 225, 255])
def test_finds_nothing_on_glass_even_with_dust(detector, level):
    rgb = np.random.default_rng(0).normal(level, 2, (250, 250, 3)).clip(0, 255).astype(np.uint8)
    cv2.ellipse(rgb, (120, 120), (11, 5), 30, 0, 360, (60, 20, 80), -1)
    assert detector(rgb, MPP, threshold=0).points.shape == (0, 2)


@pytest.mark.parametrize("size", [(37, 53), (64, 41), (45, 200)])
def test_a_candidate_in_the_far_corner_of_a_small_image_lies_within_it(detector, size):
    found = []
    for x, y in detector(sample_image(), 0.5, threshold=0).points.astype(int):
        rgb = sample_image()[: y + 9, : x + 9][-size[0] :, -size[1] :]
        points = detector(rgb, 0.5, threshold=0).points
        assert ((points >= 0) & (points < rgb.shape[1::-1])).all()
        found += points.tolist()
    assert found


@pytest.mark.parametrize("size", [(1, 1), (3, 200)])
def test_an_image_thinner_than_a_nucleus_has_no_mitoses(detector, size):
    assert detector(sample_image()[: size[0], : size[1]], 0.25).points.shape == (0, 2)


def test_refuses_a_scale_at_which_mitoses_cannot_be_seen(detector):
    with pytest.raises(InputError, match="20x or 40x"):
        detector(sample_image(), 1.0)
