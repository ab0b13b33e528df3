import jax
import numpy as np
import pytest
from scipy import special, stats

from gsnhv_jax.mitosis.training.losses import roi_loss

LOGITS = np.random.default_rng(0).normal(0, 3, (2, 6, 6)).astype(np.float32)
DISCS = (np.random.default_rng(1).random((2, 6, 6)) < 0.3).astype(np.float32)


def test_matches_the_formula_in_float64():
    p = special.expit(LOGITS.astype(float))
    dice = (2 * (p * DISCS).sum() + 1) / (p.sum() + DISCS.sum() + 1)
    expected = (
        1 - dice - 0.3 * stats.bernoulli.entropy(p).mean() - 2 * stats.bernoulli.logpmf(DISCS, p).mean()
    )
    assert roi_loss(LOGITS, DISCS, entropy_weight=0.3, cross_entropy_weight=2) == pytest.approx(
        expected, rel=1e-5
    )


@pytest.mark.parametrize("discs", [DISCS, 0 * DISCS])
def test_a_perfect_and_certain_answer_costs_nothing_and_has_a_gradient(discs):
    loss, gradient = jax.value_and_grad(roi_loss)(
        200 * discs - 100, discs, entropy_weight=1, cross_entropy_weight=1
    )
    assert loss == pytest.approx(0, abs=1e-6)
    assert np.isfinite(gradient).all()
