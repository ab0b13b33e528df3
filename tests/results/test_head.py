import numpy as np
import optax
import pytest

from gsnhv_jax.results.head import cross_validate, fit_head


def clouds(counts, spread=1.0, seed=0):
    rng = np.random.default_rng(seed)
    types = np.arange(len(counts)).repeat(counts)
    return (50 + 3 * np.eye(8)[types] + spread * rng.normal(size=(len(types), 8))).astype(np.float32), types


def test_the_head_is_the_minimum_of_a_balanced_penalised_cross_entropy():
    embeddings, types = clouds([40, 5, 15])
    head = fit_head(embeddings, types, "abc")
    variance = embeddings.var(axis=0).sum()

    def loss(weights, bias):
        logits = (embeddings - 50) @ weights + bias
        each = np.asarray(optax.softmax_cross_entropy_with_integer_labels(logits, types))
        return (
            sum(20 * each[types == index].mean() for index in range(3)) + 0.04 * variance * (weights**2).sum()
        )

    bias, rng = head.bias + 50 * head.weights.sum(axis=0), np.random.default_rng(1)
    nearby = [
        loss(head.weights + rng.normal(0, 0.02, (8, 3)), bias + rng.normal(0, 0.05, 3)) for _ in range(30)
    ]
    assert loss(head.weights, bias) < min(nearby)


def test_the_scale_of_the_embeddings_does_not_matter():
    embeddings, types = clouds([10, 10])
    plain, scaled = (
        fit_head(each, types, "ab").probabilities(each) for each in (embeddings, embeddings / 64)
    )
    np.testing.assert_allclose(plain, scaled, atol=1e-3)


def test_cross_validation_is_not_fooled_by_memory():
    embeddings, types = clouds([20, 20, 1], spread=0.1)
    np.testing.assert_array_equal(cross_validate(embeddings, types, "abc"), [1, 1, np.nan])
    noise = np.random.default_rng(0).normal(size=(200, 256)).astype(np.float32)
    assert cross_validate(noise, np.arange(200) % 2, "ab").mean() == pytest.approx(0.5, abs=0.1)
