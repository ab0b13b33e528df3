import gc
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gsnhv_jax import Segmenter, sample_image
from gsnhv_jax.formats.geoparquet import write_geoparquet
from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.nuclei.measure import measure_nuclei
from gsnhv_jax.results.nuclei import Nuclei


def measured(labels, scale=1):
    rgb, probabilities = np.zeros((*labels.shape, 3), np.uint8), np.ones((labels.max(), 1))
    return measure_nuclei(
        labels, rgb, probabilities, class_names=["a"], mpp=0.25 * scale, scale=(scale, scale)
    )


@settings(max_examples=60, deadline=None, derandomize=True)
@given(seed=st.integers(0, 999), scale=st.integers(1, 3), edges=st.tuples(*[st.integers(0, 12)] * 4))
def test_any_box_is_painted_as_it_was_though_nuclei_have_holes_and_pieces(analysed, seed, scale, edges):
    rng = np.random.default_rng(seed)
    blobs = rng.integers(0, 9, (3, 4)).repeat(4, 0).repeat(3, 1) * (rng.random((12, 12)) > 0.1)
    labels = np.unique(np.append(blobs, 0), return_inverse=True)[1][:-1].reshape(12, 12)
    nuclei = Nuclei(measured(labels, scale), ["a"], analysed((12 * scale,) * 2, 0.25))
    expected = labels.repeat(scale, 0).repeat(scale, 1)
    np.testing.assert_array_equal(nuclei.labels, expected)
    (left, right), (top, bottom) = scale * np.sort(np.reshape(edges, (2, 2)))
    np.testing.assert_array_equal(
        nuclei.labels_in((left, top, right, bottom)), expected[top:bottom, left:right]
    )


def test_a_stored_table_of_several_groups_answers_as_one_in_memory(analysed, tmp_path):
    table = measured(np.arange(1, 20_001).reshape(100, 200))
    write_geoparquet(tmp_path / "nuclei.parquet", [table], table.schema)
    nuclei = Nuclei(tmp_path / "nuclei.parquet", ["a"], analysed((200, 100), 0.25))
    assert nuclei.within(Box(5, 40, 7, 42)).tolist() == [8005, 8006, 8205, 8206]
    wanted = np.array([19_999, 0, 8192, 8191, 0])
    assert nuclei.take(wanted).drop_columns("id").equals(table.take(wanted))
    assert nuclei.take(wanted, ["id"])["id"].to_pylist() == (wanted + 1).tolist()
    with pytest.raises(IndexError):
        nuclei.take(np.array([20_000]))


def test_a_result_outlives_its_network():
    segmenter = Segmenter.load()
    nuclei, network = segmenter(sample_image()[:100, :100], 0.5), weakref.ref(segmenter.network)
    del segmenter
    gc.collect()
    assert network() is None
    assert len(nuclei.embeddings) == nuclei.labels.max() > 0
