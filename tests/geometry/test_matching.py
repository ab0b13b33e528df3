import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from gsnhv_jax.geometry import matching


@pytest.mark.parametrize("levels", [1, 3, 10_000], ids=["all tied", "many ties", "few ties"])
@pytest.mark.parametrize("most_steps", [0, 1000])
def test_the_sum_is_that_of_scipys_dense_solver(monkeypatch, levels, most_steps):
    monkeypatch.setattr(matching, "_MOST_STEPS", most_steps)
    rng = np.random.default_rng(levels)
    for _ in range(100):
        shape = rng.integers(1, 30, 2)
        table = rng.integers(1, levels + 1, shape) / levels + rng.integers(2)
        table *= rng.random(shape) < rng.uniform(0.02, 0.5)
        rows, columns = rng.permutation(np.argwhere(table)).T
        chosen = matching.best_matching(3 * rows, 2 * columns, table[rows, columns])
        assert len({*rows[chosen]}) == len({*columns[chosen]}) == len(chosen)
        best = table[linear_sum_assignment(table, maximize=True)].sum()
        assert table[rows[chosen], columns[chosen]].sum() == pytest.approx(best)
