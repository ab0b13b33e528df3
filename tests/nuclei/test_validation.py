import numpy as np

from gsnhv_jax.data.samples import LabelledImage, Sample
from gsnhv_jax.nuclei.validation import ValidationSets


def sample(labels, types, valid=None):
    image = LabelledImage(np.zeros((*labels.shape, 3), np.uint8), labels, np.array(types, int), valid, 0.5)
    return Sample("a", "a", lambda: image)


def test_every_annotated_part_of_a_large_image_counts_and_a_set_without_nuclei_does_not():
    labels, valid = np.zeros((1000, 1000), np.int32), np.ones((1000, 1000), bool)
    labels[:5, :5], labels[-4:, -4:], valid[:500, 500:] = 1, 2, False
    sets = ValidationSets({"real": [sample(labels, [2, 1], valid)], "empty": [sample(0 * labels, [])]}, 0.25)
    assert list(sets.images) == ["real"]
    found = [(image.types.tolist(), int((image.labels > 0).sum())) for image in sets.images["real"]]
    assert found == [([2], 100), ([], 0), ([1], 64)]


def test_the_points_of_a_set_count_beside_its_outlines_and_not_under_an_empty_image():
    labels = np.pad(np.ones((4, 4), np.int32), 8)
    image = LabelledImage.of_points(
        np.zeros((20, 20, 3), np.uint8), np.array([[5.0, 5]]), np.array([0]), None, 0.5
    )
    pointed = Sample("b", "b", lambda: image)
    sets = ValidationSets(
        {"both": [sample(labels, [0]), pointed], "clicks": [sample(0 * labels, []), pointed]}, 0.5
    )
    kinds = {name: [image.points is not None for image in images] for name, images in sets.images.items()}
    assert kinds == {"both": [False], "both_points": [True], "clicks": [True]}
