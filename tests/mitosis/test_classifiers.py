import flax.linen as nn
import jax.numpy as jnp
import numpy as np

from gsnhv_jax.mitosis.classifiers import judge_pixels


class Corner(nn.Module):
    """Its log-odds are the top-left pixel plus its bias, so each view gives one of the four corners."""

    @nn.compact
    def __call__(self, x, *, train):
        odds = x[:, 0, 0, 0] + self.param("bias", nn.initializers.zeros, ())
        return jnp.stack([jnp.zeros_like(odds), odds], axis=1)


def crops(*corners):
    return np.array(corners, np.float32).reshape(-1, 2, 2, 1)


def test_hopeful_candidates_get_every_view_and_hopeless_ones_the_first():
    members = [{"params": {"bias": 0.0}}]
    assert judge_pixels(Corner(), members, crops([0, 1, 2, 9], [-3, 5, 5, 5])).tolist() == [3, -3]
    assert judge_pixels(Corner(), members, crops([-4, 5, 5, 5])).tolist() == [-4]


def test_members_count_equally_though_their_shares_of_the_views_differ():
    members = [{"params": {"bias": bias}} for bias in (0.0, 0.0, 6.0)]
    assert judge_pixels(Corner(), members, crops([1, 1, 1, 1])).tolist() == [3]
