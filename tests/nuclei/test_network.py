import cv2
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gsnhv_jax.data.synthetic import generate_tissue
from gsnhv_jax.models import NucleiMaps
from gsnhv_jax.nuclei.description import NucleiDescription
from gsnhv_jax.nuclei.engine import NucleiEngine, average_over_symmetries
from gsnhv_jax.nuclei.network import NucleiNetwork
from gsnhv_jax.nuclei.postprocess import WatershedConfig
from tests.perfect import true_maps


class Echo(nn.Module):
    """Gives back its input's channels, and the side of what it was shown."""

    def __call__(self, rgb, train):
        x = rgb.astype(jnp.float32)
        return NucleiMaps(jnp.full(x.shape[:3], float(x.shape[1])), x[..., :2], types=x / 100)


class Soft(nn.Module):
    """Logits and offsets of the usual sizes, from its input's channels."""

    def __call__(self, rgb, train):
        x = rgb.astype(jnp.float32) / 128 - 1
        return NucleiMaps(4 * x[..., 0], x[..., 1:], types=x, core=4 * x[..., 0] + x[..., 1])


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


@pytest.mark.parametrize("watershed", [WatershedConfig(), WatershedConfig(0.4, 0.3, 0.6, 2.0, paper_k=0.1)])
def test_the_device_and_numpy_give_the_same_levels(watershed):
    network = NucleiNetwork(NucleiDescription(None, ("a", "b", "c"), watershed=watershed), {}, module=Soft())
    rgb = cv2.resize(np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8), (128, 96))
    ours, plain = network.levels(rgb, 0.253)[0], NucleiEngine.levels(network, rgb, 0.253)[0]
    assert ours.levels.dtype == np.uint8 and len(np.unique(ours.levels)) > 2
    assert np.mean(ours.levels != plain.levels) < 1e-3
    np.testing.assert_allclose(ours.types, plain.types, atol=1e-6)


def test_other_thresholds_need_no_other_program():
    rgb, configs = np.zeros((32, 32, 3), np.uint8), (WatershedConfig(), WatershedConfig(0.3, 0.2, 0.7, 2))
    networks = [NucleiNetwork(NucleiDescription(None, (), watershed=c), {}, module=Soft()) for c in configs]
    assert len({network.lowered(rgb).as_text() for network in networks}) == 1


def test_a_saved_network_loads_as_it_was(tmp_path):
    bundled = NucleiNetwork.load()
    bundled.save(tmp_path / "mine.safetensors")
    mine = NucleiNetwork.load(tmp_path / "mine.safetensors")
    assert mine.description == bundled.description
    jax.tree.map(np.testing.assert_array_equal, mine.variables, bundled.variables)
