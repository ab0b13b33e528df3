"""The layers and the network behave like any other Linen module in someone else's project."""

import subprocess
import sys
from functools import cache, partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from jax.flatten_util import ravel_pytree

from gsnhv_jax.layers import DenseGhostBlock, FixedNorm, GhostBlock, ResidualGhostBlock, SwitchableNorm
from gsnhv_jax.models import GSNHVNet
from gsnhv_jax.models.bridge import AsNNX
from tests.tiny import TINY

MODULES = {
    "norm": SwitchableNorm(),
    "ghost": GhostBlock(5),
    "residual": ResidualGhostBlock(4, norm=nn.BatchNorm),
    "dense": DenseGhostBlock(2),
    "network": GSNHVNet(TINY, norm=FixedNorm),
}
each_module = pytest.mark.parametrize("name", MODULES)


def assert_close(actual, expected):
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4, strict=True), actual, expected)


def random_variables(module, x):
    """Positive statistics and no zeros, unlike `init`, under which a wrong bias or mean would go unseen."""
    random = np.random.default_rng(0)

    def draw(path, leaf):
        positive = path[-1].key in ("var", "scale")
        values = random.uniform(0.5, 1.5, leaf.shape) if positive else random.normal(0, 0.3, leaf.shape)
        return values.astype(leaf.dtype)

    return jax.tree.map_with_path(draw, jax.eval_shape(module.init, jax.random.key(0), x))


@cache
def example(name):
    """A module, its variables, three batches, and its output for each of them under `jit`."""
    module = MODULES[name]
    side = 32 if name == "network" else 6
    batches = np.random.default_rng(1).random((3, 2, side, side, 3), np.float32)
    variables = random_variables(module, batches[0])
    apply = jax.jit(module.apply)
    outputs = jax.tree.map(lambda *leaves: np.stack(leaves), *(apply(variables, x) for x in batches))
    return module, variables, batches, outputs


def first(outputs):
    return jax.tree.map(lambda leaf: leaf[0], outputs)


@each_module
def test_jit_equals_eager(name):
    module, variables, batches, outputs = example(name)
    assert_close(module.apply(variables, batches[0]), first(outputs))


@each_module
def test_vmap_and_scan_equal_a_loop(name):
    module, variables, batches, outputs = example(name)
    assert_close(jax.jit(jax.vmap(module.apply, (None, 0)))(variables, batches), outputs)
    _, scanned = jax.lax.scan(lambda _, x: (None, module.apply(variables, x)), None, batches)
    assert_close(scanned, outputs)


@each_module
def test_gradients_in_training_equal_finite_differences(name):
    module, variables, batches, _ = example(name)
    point, unravel = ravel_pytree((variables["params"], batches[0]))

    @jax.jit
    @jax.value_and_grad
    def loss(flat):
        params, x = unravel(flat)
        y, _ = module.apply({**variables, "params": params}, x, train=True, mutable=["batch_stats"])
        return sum(jnp.sin(leaf).mean() for leaf in jax.tree.leaves(y))

    gradient = np.asarray(loss(point)[1])
    # Signs give every parameter and pixel the same say, however small its gradient.
    step = 1e-4 * np.sign(gradient)
    rise = loss(point + step)[0] - loss(point - step)[0]
    assert float(rise) == pytest.approx(2 * gradient @ step, rel=0.02)


def test_gradients_of_each_example_under_vmap_sum_to_the_batch_gradient():
    module, variables, batches, _ = example("ghost")

    @jax.grad
    def gradient(params, x):
        return jnp.square(module.apply({**variables, "params": params}, x)).sum()

    each = jax.jit(jax.vmap(gradient, (None, 0)))(variables["params"], batches[0][:, None])
    whole = jax.jit(gradient)(variables["params"], batches[0])
    assert_close(jax.tree.map(lambda leaf: leaf.sum(0), each), whole)


def test_blocks_stack_under_lifted_scan():
    class Step(nn.Module):
        @nn.compact
        def __call__(self, x, _):
            return ResidualGhostBlock(3, name="block")(x), None

    stack = nn.scan(
        Step, variable_axes={"params": 0, "batch_stats": 0}, split_rngs={"params": True}, length=2
    )()
    x = example("ghost")[2][0]
    (scanned, _), variables = jax.jit(stack.init_with_output)(jax.random.key(0), x, None)
    apply = jax.jit(Step().apply)
    for depth in range(2):
        x, _ = apply(jax.tree.map(lambda leaf, depth=depth: leaf[depth], variables), x, None)
    assert_close(scanned, x)


@pytest.mark.parametrize("name", [name for name in MODULES if name != "network"])
def test_layers_compute_in_bfloat16_and_keep_float32_statistics(name):
    module, variables, batches, outputs = example(name)
    x = batches[0].astype(jnp.bfloat16)
    y = jax.jit(module.apply)(variables, x)
    assert y.dtype == jnp.bfloat16
    np.testing.assert_allclose(y.astype(np.float32), outputs[0], atol=0.03 * abs(outputs[0]).max())
    _, updates = jax.eval_shape(partial(module.apply, train=True, mutable=["batch_stats"]), variables, x)
    assert {leaf.dtype.name for leaf in jax.tree.leaves(updates)} == {"float32"}


def test_the_network_computes_in_bfloat16_and_returns_float32():
    module, variables, batches, outputs = example("network")
    maps = jax.jit(module.clone(dtype=jnp.bfloat16).apply)(variables, batches[0])
    for rounded, exact in zip(maps, first(outputs), strict=True):
        assert rounded.dtype == jnp.float32
        assert 1e-4 < abs(rounded - exact).max() / abs(exact).max() < 0.05


@pytest.mark.parametrize("name", ["ghost", "network"])
def test_nnx_bridge_gives_equal_results(name):
    module, variables, batches, outputs = example(name)
    model = nnx.eval_shape(lambda: nnx.bridge.ToNNX(module).lazy_init(batches[0], rngs=nnx.Rngs(0)))
    for collection in variables.values():
        nnx.update(model, collection)
    assert_close(nnx.jit(lambda model, x: model(x))(model, batches[0]), first(outputs))


def test_a_block_trains_in_nnx_and_updates_its_statistics():
    x = example("ghost")[2][0]
    model = nnx.bridge.ToNNX(GhostBlock(4), rngs=nnx.Rngs(0)).lazy_init(x)
    optimizer = nnx.Optimizer(model, optax.sgd(0.1), wrt=nnx.Param)

    @nnx.jit
    def step(model, optimizer):
        loss, gradients = nnx.value_and_grad(
            lambda model: jnp.square(model(x, train=True, mutable=["batch_stats"])).mean()
        )(model)
        optimizer.update(model, gradients)
        return loss

    losses = [step(model, optimizer) for _ in range(10)]
    assert losses[-1] < 0.7 * losses[0]
    assert nnx.state(model, nnx.BatchStat)["primary"]["norm"]["mean"][...].all()


def test_train_and_eval_choose_the_mode_in_nnx():
    module, variables, batches, outputs = example("residual")
    expected, updated = jax.jit(partial(module.apply, train=True, mutable=["batch_stats"]))(
        variables, batches[0]
    )
    model, call = nnx.Sequential(AsNNX(module, variables)), nnx.jit(lambda model: model(batches[0]))
    assert_close(call(model), outputs[0])
    model.train()
    assert_close(call(nnx.view(model, use_running_average=True)), outputs[0])
    assert_close(call(model), expected)
    assert_close(model.layers[0].variables, variables | updated)
    model.eval()
    assert abs(call(model) - outputs[0]).max() > 1e-4
    assert_close(model.layers[0].variables, variables | updated)


def test_the_modules_import_no_library_that_flax_does_not():
    script = """
import sys, flax.linen
before = set(sys.modules)
import gsnhv_jax.layers, gsnhv_jax.models
print(*{name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    added = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert set(added.split()) - {"jax", "flax"} == {"gsnhv_jax"}
