"""The bundled model on real tissue."""

import cv2
import numpy as np
import pytest

from gsnhv_jax import Segmenter, sample_image
from gsnhv_jax.nuclei.metrics import segmentation_scores
from gsnhv_jax.nuclei.postprocess import label_nuclei
from gsnhv_jax.slides.images import read_image

GLASS = 242


@pytest.fixture(scope="module")
def segment():
    return Segmenter.load()


@pytest.fixture(scope="module")
def nuclei(segment):
    return segment(sample_image(), mpp=0.5)


@pytest.fixture(scope="module", params=["sample", "consep"])
def tissue(request):
    """1000 × 1000 pixels at 0.25 µm."""
    if request.param == "consep":
        return read_image(min((request.getfixturevalue("real_data") / "consep/Train/Images").iterdir()))
    mirrored = np.pad(sample_image(), [(0, 200), (0, 0), (0, 0)], "symmetric")
    return cv2.resize(mirrored, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)


def agreement(first, second):
    assert len(np.unique(first)) > 30
    return segmentation_scores(first, second)["pq"]


def test_the_tile_size_does_not_matter(segment, tissue):
    assert agreement(segment(tissue, 0.25, tile=1024).labels, segment(tissue, 0.25, tile=512).labels) >= 0.99


def test_glass_beyond_64_micrometres_does_not_matter(segment, tissue):
    kept, reach = 480, round(64 / 0.25)
    beside_glass = np.full_like(tissue, GLASS)
    beside_glass[: kept + reach, : kept + reach] = tissue[: kept + reach, : kept + reach]
    labels = [segment(rgb, 0.25).labels[:kept, :kept] for rgb in (tissue, beside_glass)]
    assert agreement(*labels) >= 0.99


@pytest.mark.parametrize(("colour", "noise"), [(255, 0), (0, 0), (GLASS, 4), ((244, 236, 243), 4)])
def test_glass_white_and_black_hold_no_nuclei(segment, colour, noise):
    rgb = np.add(colour, np.random.default_rng(0).integers(-noise, noise + 1, (256, 256, 3)))
    # The tissue mask would spare the network these pixels, though it sees such in any tile beside tissue.
    assert not label_nuclei(segment.network(rgb.astype(np.uint8)), segment.network.watershed, 0.25).any()
    blank = segment(rgb, 0.25)
    assert (len(blank), blank.labels.shape, blank.labels.max()) == (0, (256, 256), 0)
    assert (
        len(blank.to_arrow())
        == len(blank.centroids)
        == len(blank.probabilities)
        == len(blank.embeddings)
        == 0
    )


@pytest.mark.parametrize("fill", [0, GLASS, 255])
def test_nor_do_they_beside_tissue(segment, fill):
    rgb = sample_image()
    rgb[:, 250:] = fill
    found = segment(rgb, 0.5)
    assert len(found) > 50
    assert found.centroids[:, 0].max() < 255


def test_labels_types_and_rows_describe_the_same_nuclei(nuclei):
    assert nuclei.labels.dtype == np.int32
    assert nuclei.labels.shape == (300, 500)
    np.testing.assert_array_equal(np.unique(nuclei.labels), np.arange(len(nuclei) + 1))
    np.testing.assert_allclose(nuclei.probabilities.sum(axis=1), 1, atol=1e-5)
    table = nuclei.to_arrow()
    assert table["class"].to_pylist() == [nuclei.class_names[index] for index in nuclei.types]
    x, y = nuclei.centroids.astype(int).T
    assert np.mean(nuclei.labels[y, x] == np.arange(1, len(nuclei) + 1)) > 0.95


def test_a_data_frame_is_indexed_by_id(nuclei):
    frame = nuclei.to_pandas()
    assert frame.loc[7, "area_um2"] == pytest.approx(np.sum(nuclei.labels == 7) * 0.25, rel=0.25)
    assert list(frame.index) == list(range(1, len(nuclei) + 1))


def test_a_notebook_shows_outlines_on_the_image_as_it_was_given(segment):
    rgb = sample_image()
    found = segment(rgb, 0.5)
    rgb[:] = 0
    shown = cv2.imdecode(np.frombuffer(found._repr_png_(), np.uint8), cv2.IMREAD_COLOR)[..., ::-1]
    changed = (shown != sample_image()).any(axis=2)
    assert changed.any()
    assert found.labels[changed].all()


def test_raw_maps_and_embeddings(segment):
    rgb = cv2.resize(sample_image()[:125, :125], (250, 250))
    found, maps = segment(rgb, 0.25), segment.maps(rgb, 0.25)
    assert (maps.nucleus.shape, maps.hv.shape) == ((250, 250), (250, 250, 2))
    assert np.mean((maps.nucleus > 0) == (found.labels > 0)) > 0.95
    stride = round(250 / len(maps.features))
    features = maps.features.repeat(stride, 0).repeat(stride, 1)[:250, :250]
    expected = [features[found.labels == index + 1].mean(axis=0) for index in range(len(found))]
    np.testing.assert_allclose(found.embeddings[:, : features.shape[-1]], expected, rtol=1e-3, atol=1e-4)
    tiled = segment.maps(rgb, 0.25, tile=64)
    assert np.mean((tiled.nucleus > 0) == (maps.nucleus > 0)) > 0.99
