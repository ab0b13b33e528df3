from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gsnhv_jax import layers
from gsnhv_jax.layers.convolution import _lax_convolution

X = np.random.default_rng(0).normal(size=(2, 4, 6, 4)).astype(np.float32)
BLOCKS = [
    partial(layers.ResidualGhostModule, 2, 1),
    partial(layers.ResidualGhostBlock, 2, plain=True),
    partial(layers.DenseGhostModule, 2, 1),
]
close = partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-4)


def applied(module):
    """The module as a function of its input, with positive random variables."""
    rng, shapes = np.random.default_rng(1), jax.eval_shape(module.init, jax.random.key(0), X)
    return partial(module.apply, jax.tree.map(lambda its: rng.uniform(0.1, 1, its.shape).astype("f"), shapes))


@pytest.mark.parametrize("argnums", [0, 1, (0, 1)])
def test_the_depthwise_filter_has_the_second_derivatives_of_laxs(argnums):
    def hessian(filtered):
        loss = jax.hessian(lambda x, kernel: jnp.sin(filtered(x, kernel)).sum(), argnums)
        return jax.jit(loss)(X[:, :3, :3, :2], X[0, :3, :3, None, 2:])

    jax.tree.map(close, hessian(partial(layers.convolve, depthwise=True)), hessian(_lax_convolution))


@pytest.mark.parametrize("block", BLOCKS)
def test_forward_and_reverse_mode_agree(block):
    apply = applied(block())
    forward, reverse = jax.jit(lambda x: (jax.jacfwd(apply)(x), jax.jacrev(apply)(x)))(X[:1])
    assert np.abs(reverse).max() > 0.01
    close(forward, reverse)


@pytest.mark.parametrize("layer", [*BLOCKS, layers.SwitchableNorm, layers.FixedNorm])
def test_lone_images_under_vmap_equal_the_batch(layer):
    apply = applied(layer())
    close(*jax.jit(lambda x: (jax.vmap(apply)(x), apply(x)))(X), strict=True)


@pytest.mark.parametrize("resample", [layers.upsample, layers.depth_to_space])
def test_a_lone_image_is_resampled_as_in_a_batch(resample):
    np.testing.assert_array_equal(resample(X[1], 2), resample(X, 2)[1], strict=True)


@pytest.mark.parametrize("block", BLOCKS)
def test_dtype_and_precision_reach_every_convolution(block):
    apply = jax.jit(applied(block(dtype=jnp.bfloat16, precision="highest")))
    exported = jax.export.export(apply, platforms=["cuda"])(X)
    products = [
        line for line in exported.mlir_module().splitlines() if "hlo.convolution" in line or "hlo.dot" in line
    ]
    assert products and all("HIGHEST" in line and "bf16" in line for line in products)
    assert exported.out_avals[0].dtype == jnp.bfloat16


@pytest.mark.parametrize(
    ("norm", "axes"),
    [
        (nn.BatchNorm, (0, 1, 2)),
        (nn.InstanceNorm, (1, 2)),
        (nn.LayerNorm, (3,)),
        (nn.RMSNorm, (3,)),
        (partial(nn.GroupNorm, num_groups=1), (1, 2, 3)),
    ],
)
def test_any_linen_norm_normalises_over_its_own_axes(norm, axes):
    block = layers.ConvNormReLU(6, relu=False, initial_scale=2, norm=norm)
    y, _ = jax.jit(partial(block.init_with_output, train=True))(jax.random.key(0), X)
    close(np.square(y).mean(axes), 4)
