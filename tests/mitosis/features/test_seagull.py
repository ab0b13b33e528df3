import numpy as np
import pytest

from gsnhv_jax import InputError
from gsnhv_jax.mitosis.features.seagull import (
    SeagullConfig,
    seagull_search,
    select_features,
    validation_fitness,
)

PLANTED = [3, 17, 41, 58, 77, 90]


def planted_problem(seed):
    rng = np.random.default_rng(seed)
    labels = rng.random(400) < 0.3
    features = rng.normal(size=(400, 100))
    features[:, PLANTED] += 0.8 * labels[:, None]
    return (features - features.mean(axis=0)) / features.std(axis=0), labels, np.arange(400) % 4


@pytest.mark.parametrize("seed", range(3))
def test_finds_planted_features_and_drops_most_others(seed):
    chosen = select_features(*planted_problem(seed), SeagullConfig(feature_cost=0.1), seed)
    assert len(set(PLANTED) & set(chosen)) >= 5
    assert len(chosen) <= 15


@pytest.mark.parametrize("seed", range(3))
def test_beats_random_search_on_an_equal_budget(seed):
    fitness = validation_fitness(*planted_problem(seed), feature_cost=0.1)
    tried = []

    def counting(masks):
        tried.append(len(masks))
        return fitness(masks)

    found = seagull_search(counting, 100, SeagullConfig(), seed)
    at_random = np.random.default_rng(seed).random((sum(tried), 100)) > 0.5
    assert fitness(found[None])[0] < fitness(at_random).min()


def test_a_feature_that_helps_in_one_case_only_does_not_lower_the_error():
    features, labels, folds = planted_problem(0)
    features[:, 0] += 3 * np.where(folds == 0, labels - labels.mean(), 0)
    alone = np.eye(100, dtype=bool)[[0, PLANTED[0]]]
    local, planted = validation_fitness(features, labels, folds, 0)(alone)
    assert planted < 0.42 < local


def test_the_seed_decides_the_result():
    config = SeagullConfig(iterations=5)
    first, again, other = (select_features(*planted_problem(0), config, seed).tolist() for seed in (1, 1, 2))
    assert first == again != other


def test_switched_off_it_keeps_everything():
    assert select_features(*planted_problem(0), SeagullConfig(enabled=False), 0).tolist() == list(range(100))


def test_refuses_an_inertia_outside_the_unit_interval():
    with pytest.raises(InputError, match="inertia"):
        SeagullConfig(inertia=1.5)
