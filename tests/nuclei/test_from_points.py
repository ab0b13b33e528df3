import cv2
import numpy as np

from gsnhv_jax.data.samples import LabelledImage
from gsnhv_jax.nuclei.from_points import outline_points
from gsnhv_jax.nuclei.postprocess import WatershedConfig
from tests.perfect import true_maps


def discs(*centres):
    labels = np.zeros((100, 300), np.int32)
    for number, centre in enumerate(centres, 1):
        cv2.circle(labels, centre, 14, number, -1)
    return labels


def outlined(maps, points):
    points = np.reshape(points, (-1, 2)).astype(float)
    image = LabelledImage.of_points(
        np.zeros((100, 300, 3), np.uint8), points, np.arange(len(points)), None, 0.25
    )
    return outline_points(image, maps, WatershedConfig())


def test_a_marked_nucleus_keeps_its_outline_and_an_unmarked_one_is_left_out():
    seen = discs((50, 50), (150, 50))
    found = outlined(true_maps(seen), [(55, 45)])
    np.testing.assert_array_equal(found.labels, seen == 1)
    assert not found.valid[seen == 2].any()
    assert found.valid[seen == 1].all() and found.valid[:, 200:].all()
    assert not found.unsplit.any()


def test_two_points_split_what_the_model_merged():
    found = outlined(true_maps(np.sign(discs((50, 50), (72, 50)))), [(72, 50), (50, 50)])
    assert found.types[found.labels[50, [40, 56, 66, 82]] - 1].tolist() == [1, 1, 0, 0]


def test_a_faint_nucleus_is_completed_and_an_unseen_one_teaches_no_shape():
    faint = discs((50, 50)) > 0
    maps = true_maps(discs())._replace(nucleus=np.float32(0.4) * faint)
    found = outlined(maps, [(50, 50), (200, 50)])
    np.testing.assert_array_equal(found.labels == 1, faint)
    assert found.unsplit.tolist() == [False, True]
    assert (found.labels[50, [200, 215, 240]].tolist(), found.valid[50, [200, 215, 240]].tolist()) == (
        [2, 0, 0],
        [True, False, True],
    )


def test_an_image_without_a_point_teaches_only_its_background():
    seen = discs((50, 50))
    found = outlined(true_maps(seen), [])
    assert not found.labels.any() and not found.valid[seen > 0].any() and found.valid[:, 100:].all()


def test_one_point_rejoins_the_halves_of_a_nucleus_but_not_a_neighbour_that_touches_it():
    seen = discs((50, 50), (150, 50), (177, 50))
    seen[:, :50] *= 4
    found = outlined(true_maps(seen), [(55, 50), (150, 50)])
    assert found.labels[50, [42, 58, 150, 177]].tolist() == [1, 1, 2, 0]
    assert not found.unsplit.any()
