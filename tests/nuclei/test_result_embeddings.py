import numpy as np
import pytest
from PIL import Image

from gsnhv_jax import load_nuclei, sample_image, segment
from gsnhv_jax.nuclei import result_embeddings
from gsnhv_jax.nuclei.network import NucleiNetwork
from gsnhv_jax.nuclei.result_embeddings import Embeddings


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    """Nuclei in three squares side by side, and the embeddings that segmenting gave them."""
    folder = tmp_path_factory.mktemp("embedded")
    Image.fromarray(sample_image()[:120, :380]).save(folder / "a.png")
    segment(folder / "a.png", folder, mpp=0.5, formats=["embeddings"])
    stored = np.load(folder / "a/embeddings.npy")
    (folder / "a/embeddings.npy").unlink()
    return load_nuclei(folder / "a"), stored


def test_embeddings_from_the_pixels_are_those_of_segmenting_in_any_order(result):
    nuclei, stored = result
    rows = np.random.default_rng(0).permutation(len(nuclei))
    found = Embeddings(nuclei, NucleiNetwork.load()).of(rows)
    # Other tiles show the network other surroundings, so each is only far nearer its own than any other.
    gaps = np.linalg.norm(found[:, None] - stored, axis=2)
    np.testing.assert_array_equal(gaps.argmin(axis=1), rows)
    assert np.median(gaps.min(axis=1)) < 0.1 * np.median(gaps)


def test_reading_ahead_goes_in_steps_from_the_first_rows_and_forgets_the_oldest(result, monkeypatch):
    monkeypatch.setattr(result_embeddings, "_SQUARES_A_STEP", 1)
    monkeypatch.setattr(result_embeddings, "_MOST_SQUARES", 2)
    nuclei, _ = result
    embeddings, x = Embeddings(nuclei, NucleiNetwork.load()), nuclei.centroids[:, 0]
    from_the_right = np.argsort(-x)
    for left, known in ((2, x >= 256), (1, x >= 128), (0, x < 256)):
        assert embeddings.read_ahead(from_the_right) == (1, left)
        np.testing.assert_array_equal(~np.isnan(embeddings.at_hand(np.arange(len(x)))[:, 0]), known)
    assert embeddings.read_ahead(from_the_right[:0]) == (0, 0)
    assert not np.isnan(embeddings.of(from_the_right)).any()
