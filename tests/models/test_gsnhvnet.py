from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import pytest

from gsnhv_jax.cli.settings import parse_settings, settings_parser
from gsnhv_jax.data.mixture import Mixture
from gsnhv_jax.layers import FixedNorm
from gsnhv_jax.models import Architecture, GSNHVNet
from gsnhv_jax.models.gsnhvnet import _running_mean
from gsnhv_jax.nuclei.recipe import NucleiRecipe
from gsnhv_jax.runs.train_nuclei import make_task

CONFIGS = Path(__file__).parents[2] / "configs"
SMALL = Architecture(4, 4, 2, (4, 8, 8, 8), (1, 1, 1, 1), 1.0, 1, (8, 8, 4), (1, 1), 4)


def random_variables(module):
    """Drawn on the host, which spares compiling the initialisers."""
    rng = np.random.default_rng(0)

    def draw(shape):
        if shape.ndim == 1:
            return rng.uniform(0.5, 1, shape.shape).astype(np.float32)
        return rng.standard_normal(shape.shape, np.float32) / np.float32(np.prod(shape.shape[:-1]) ** 0.5)

    return jax.tree.map(draw, jax.eval_shape(module.init, jax.random.key(0), np.zeros((1, 16, 16, 3))))


@pytest.mark.parametrize(("name", "published"), [("segmentation", 15.03), ("classification", 32.52)])
def test_a_paper_size_model_has_its_parameters_and_takes_a_step(name, published):
    recipe = parse_settings(
        NucleiRecipe,
        settings_parser(NucleiRecipe, "train", ""),
        ["--config", str(CONFIGS / f"paper_{name}.yaml")],
    )[1]
    task, _ = make_task(recipe, Mixture(recipe.data, 0))
    variables = random_variables(task.description.module())
    params = variables["params"]
    assert sum(leaf.size for leaf in jax.tree.leaves(params)) / 2**20 == pytest.approx(published, rel=0.03)
    assert ("type_decoder" in params) == (name == "classification")
    assert [len(params["decoder"][f"dense{i}"]) for i in (0, 1)] == [8, 4]

    batch = {key: value[None, :32, :32] for key, value in task.example(np.random.default_rng(1)).items()}
    batch["types"][:] = 0

    def loss(params):
        return task.loss({**variables, "params": params}, batch, 0, jax.random.key(0), task.phase(0))[0]

    step = jax.jit(jax.value_and_grad(loss), compiler_options={"xla_backend_optimization_level": 0})
    before, gradient = jax.device_get(step(params))
    assert all(leaf.any() for leaf in jax.tree.leaves(gradient) if leaf.ndim == 4)
    assert step(jax.tree.map(lambda p, g: p - 1e-5 * np.sign(g), params, gradient))[0] < before


@pytest.mark.parametrize("classes", [0, 5])
def test_maps_have_the_inputs_size_whatever_it_is(classes):
    module = GSNHVNet(SMALL, classes)
    maps = jax.eval_shape(module.apply, random_variables(module), np.zeros((2, 37, 50, 3), np.uint8))
    assert maps.nucleus.shape == maps.core.shape == (2, 37, 50)
    assert maps.hv.shape == (2, 37, 50, 2)
    assert maps.types is None if classes == 0 else maps.types.shape == (2, 37, 50, 5)


def test_each_image_gives_the_same_maps_on_either_scale_of_floats_and_without_a_batch_axis():
    module = GSNHVNet(SMALL, norm=FixedNorm)
    apply, variables = jax.jit(module.apply), random_variables(module)
    rgb = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
    lone, floats = apply(variables, rgb), apply(variables, np.float32([rgb, rgb / 255]))
    assert lone.hv.shape == (16, 16, 2)
    for one, both in zip(lone, floats, strict=True):
        np.testing.assert_allclose(both, [one, one], rtol=1e-4, atol=1e-4)


def test_the_precision_reaches_every_convolution_of_an_accelerator():
    module = GSNHVNet(SMALL, precision="highest")
    exported = jax.export.export(jax.jit(module.apply), platforms=["cuda"])
    text = exported(random_variables(module), np.zeros((1, 16, 16, 3), np.float32)).mlir_module()
    products = [
        line for line in text.splitlines() if "stablehlo.convolution" in line or "dot_general %" in line
    ]
    assert len(products) > 10 and all("HIGHEST" in line for line in products)


@pytest.mark.parametrize(("side", "axis"), [(3, 1), (4, 2), (9, 1)])
def test_the_context_is_the_mean_of_the_neighbours_inside_the_image(side, axis):
    x = np.random.default_rng(0).random((1, 5, 6, 2), np.float32)
    expected = nn.avg_pool(x, (side, 1) if axis == 1 else (1, side), padding="SAME", count_include_pad=False)
    np.testing.assert_allclose(
        jax.jit(_running_mean, static_argnums=(1, 2))(x, side, axis), expected, rtol=1e-5
    )


def test_only_fixed_statistics_make_a_pixel_independent_of_distant_ones():
    rgb = np.random.default_rng(0).integers(0, 256, (1, 32, 320, 3), np.uint8)
    beside_glass = rgb.copy()
    beside_glass[:, :, 160:] = 255
    variables = random_variables(GSNHVNet(SMALL))

    def change(module):
        apply = jax.jit(module.apply)
        return np.abs(apply(variables, rgb).nucleus - apply(variables, beside_glass).nucleus)[..., :32].max()

    assert change(GSNHVNet(SMALL, norm=FixedNorm)) == 0
    assert change(GSNHVNet(SMALL)) > 0.01


def test_rematerialisation_leaves_the_gradient_unchanged():
    variables = random_variables(GSNHVNet(SMALL))
    rgb = np.random.default_rng(0).random((1, 16, 16, 3), np.float32)

    def gradient(remat):
        module = GSNHVNet(SMALL, norm=FixedNorm, remat=remat)
        return jax.jit(jax.grad(lambda x: module.apply(variables, x, train=True).hv.sum()))(rgb)

    np.testing.assert_allclose(gradient(True), gradient(False), atol=1e-5)
