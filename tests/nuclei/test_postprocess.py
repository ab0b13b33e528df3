import numpy as np
import pytest
from scipy import ndimage
from skimage.segmentation import watershed

from gsnhv_jax.data.datasets import load_dataset
from gsnhv_jax.data.synthetic import generate_tissue
from gsnhv_jax.nuclei.metrics import segmentation_scores
from gsnhv_jax.nuclei.postprocess import WatershedConfig, class_probabilities, edge_strength, label_nuclei
from gsnhv_jax.nuclei.watershed import flood
from tests.perfect import true_maps

ROUTES = {
    "core": (WatershedConfig(), False),
    "hv alone": (WatershedConfig(edge_weight=2.0), True),
    "paper": (WatershedConfig(paper_k=0.1), True),
}


def recovered(labels, route):
    config, without_core = ROUTES[route]
    maps = true_maps(labels)
    return label_nuclei(maps._replace(core=maps.nucleus) if without_core else maps, config, 0.25)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("seed", range(3))
def test_true_maps_give_back_the_true_nuclei(route, seed):
    labels = np.pad(generate_tissue(256, seed)[1], 4)
    assert ndimage.label(labels)[1] < labels.max(), "some nuclei must touch"
    scores = segmentation_scores(labels, recovered(labels, route))
    assert scores["dq"] == 1
    assert scores["sq"] > 0.99


@pytest.mark.parametrize("route", ROUTES)
def test_true_maps_of_real_tissue_give_back_its_nuclei(real_data, route):
    labels = load_dataset(real_data / "consep").train[0].load().labels
    assert segmentation_scores(labels, recovered(labels, route))["pq"] > 0.93


def test_edges_are_the_falls_of_h_and_v_per_micron():
    maps = true_maps(np.zeros((5, 5), np.int32))
    ramp = np.tile(np.arange(5, dtype=np.float32), (5, 1))
    assert edge_strength(maps._replace(horizontal=-0.1 * ramp), 0.25)[2, 2] == pytest.approx(0.4)
    assert edge_strength(maps._replace(vertical=-0.1 * ramp.T), 0.5)[2, 2] == pytest.approx(0.2)
    assert not edge_strength(maps._replace(horizontal=ramp, vertical=-ramp), 0.25).any()


def test_a_pale_centre_is_filled_but_a_gap_between_nuclei_is_not():
    labels = np.zeros((40, 90), np.int32)
    labels[5:35, 5:35], labels[5:35, 45:65], labels[5:35, 65:85] = 1, 2, 3
    labels[18:22, 18:22] = labels[18:22, 63:67] = 0
    found = recovered(labels, "core")
    assert (found[5:35, 5:35] == found[6, 6]).all()
    assert not found[18:22, 63:67].any()


@pytest.mark.parametrize("seed", range(5))
def test_noisy_maps_give_connected_nuclei_numbered_from_one(seed):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(4, 90, 70)), (0, 3, 3)) * 4 + 0.5
    maps = true_maps(np.zeros((90, 70), np.int32))
    labels = label_nuclei(type(maps)(*noise.astype(np.float32), maps.types), WatershedConfig(), 0.25)
    assert labels.max() > 3
    assert [ndimage.label(labels == i)[1] for i in range(1, labels.max() + 1)] == [1] * labels.max()


@pytest.mark.parametrize("seed", range(5))
def test_flooding_agrees_with_scikit_image(seed):
    rng = np.random.default_rng(seed)
    markers = np.zeros((80, 90), np.int32)
    markers[rng.integers(80, size=12), rng.integers(90, size=12)] = np.arange(1, 13)
    distance = ndimage.distance_transform_edt(markers == 0)
    mask, energy = distance < 14, distance.astype(np.uint8)
    pixels = np.flatnonzero(mask & (markers == 0))
    ours, theirs = flood(markers, pixels, energy.ravel()[pixels]), watershed(energy, markers, mask=mask)
    np.testing.assert_array_equal(ours > 0, theirs > 0)
    assert (ours == theirs)[mask].mean() > 0.97  # They break ties differently.


def test_the_boundary_falls_on_the_ridge_and_not_halfway():
    markers = np.array([[1, 0, 0, 0, 0, 0, 0, 2]], np.int32)
    assert flood(markers, np.arange(1, 7), np.array([0, 0, 0, 0, 3, 0])).tolist() == [[1] * 6 + [2, 2]]


def test_class_probabilities_are_means_over_each_nucleus():
    labels = np.array([[1, 1, 1, 1, 1, 0, 2]] * 2, np.int32)
    maps = true_maps(labels)._replace(types=np.array([[[1, 0], [0.5, 0.5]]], np.float32))
    np.testing.assert_allclose(class_probabilities(maps, labels), [[0.9, 0.1], [0.5, 0.5]])
    assert class_probabilities(maps, 0 * labels).shape == (0, 2)
