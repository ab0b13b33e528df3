import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from gsnhv_jax.data.synthetic import generate_tissue
from gsnhv_jax.models import NucleiMaps
from gsnhv_jax.nuclei.description import NucleiDescription
from gsnhv_jax.nuclei.network import NucleiNetwork, average_over_symmetries
from tests.perfect import true_maps


class Echo(nn.Module):
    """Gives back its input's channels, and the side of what it was shown."""

    def __call__(self, rgb, train):
        x = rgb.astype(jnp.float32)
        return NucleiMaps(jnp.full(x.shape[:3], float(x.shape[1])), x[..., :2], types=x / 100)


def test_averaging_a_perfect_network_over_flips_and_turns_changes_nothing():
    labels = generate_tissue(128, 0)[1][:96]
    averaged = average_over_symmetries(lambda view: true_maps(view[..., 0]), labels[..., None])
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), averaged, true_maps(labels))


def test_a_switchable_model_sees_only_patches_of_its_size_and_they_join_up():
    network = NucleiNetwork(
        NucleiDescription(None, ("a", "b", "c"), "switchable", patch=80), {}, module=Echo()
    )
    rgb = np.random.default_rng(0).integers(0, 256, (100, 150, 3), np.uint8)
    maps = network.raw(rgb)
    assert (maps.nucleus == 80).all()
    np.testing.assert_array_equal(maps.hv, rgb[..., :2])


def test_tile_maps_of_an_odd_size_hold_the_modules_outputs():
    network = NucleiNetwork(NucleiDescription(None, ("a", "b", "c")), {}, module=Echo())
    rgb = np.random.default_rng(0).integers(0, 256, (11, 15, 3), np.uint8)
    maps = network(rgb)
    np.testing.assert_array_equal(np.dstack([maps.horizontal, maps.vertical]), rgb[..., :2])
    np.testing.assert_allclose(maps.types, jax.nn.softmax(rgb[2::4, 2::4] / 100), atol=1e-6)
