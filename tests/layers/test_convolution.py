import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gsnhv_jax.layers import convolve, depth_to_space, upsample
from gsnhv_jax.layers.convolution import _lax_convolution, convolve_joined


def plain(x, kernel, cotangent, stride, depthwise):
    """The value and both gradients in float64, an output pixel at a time."""
    side = len(kernel)
    before = (side - 1) // 2
    padded = np.pad(x, [(0, 0), (before, side), (before, side), (0, 0)])
    full = kernel * np.eye(x.shape[-1]) if depthwise else kernel
    y, dx, dk = np.zeros_like(cotangent), np.zeros_like(padded), np.zeros_like(full)
    for i, j in np.ndindex(y.shape[1:3]):
        window = np.s_[:, i * stride : i * stride + side, j * stride : j * stride + side]
        y[:, i, j] = np.einsum("nabc,abcf->nf", padded[window], full)
        dx[window] += np.einsum("nf,abcf->nabc", cotangent[:, i, j], full)
        dk += np.einsum("nabc,nf->abcf", padded[window], cotangent[:, i, j])
    dk = np.einsum("abcc->abc", dk)[:, :, None] if depthwise else dk
    return y, dx[:, before:-side, before:-side], dk


def case(side, stride, depthwise, shape=(7, 10, 3), features=5):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, *shape))
    kernel = rng.normal(size=(side, side, 1, shape[2]) if depthwise else (side, side, shape[2], features))
    return x, kernel, rng.normal(size=(2, -(-shape[0] // stride), -(-shape[1] // stride), kernel.shape[-1]))


CASES = {
    "widening 1×1": (1, 1, False, (7, 9, 3), 5),
    "narrowing 1×1": (1, 1, False, (7, 9, 6), 2),
    "strided 1×1": (1, 2, False, (7, 12, 3), 5),
    "odd width": (3, 1, False, (7, 9, 3), 5),
    "pixels in pairs": (3, 1, False, (7, 10, 6), 2),
    "strided": (3, 2, False, (7, 9, 3), 5),
    "strided pairs": (3, 2, False, (7, 12, 4), 5),
    "even kernel": (2, 1, False, (7, 10, 4), 5),
    "flat rows in pairs": (4, 2, False, (8, 12, 3), 16),
    "flat rows": (7, 1, False, (7, 9, 3), 20),
    "Winograd": (3, 1, False, (8, 5, 34), 40),
    "depthwise": (3, 1, True, (7, 10, 3), 3),
    "large depthwise": (5, 1, True, (7, 10, 3), 3),
}


@pytest.mark.parametrize(("side", "stride", "depthwise", "shape", "features"), CASES.values(), ids=CASES)
def test_values_and_gradients_match_float64(side, stride, depthwise, shape, features):
    x, kernel, cotangent = case(side, stride, depthwise, shape, features)

    @jax.jit
    def fast(x, kernel, cotangent):
        y, back = jax.vjp(lambda x, k: convolve(x, k, stride=stride, depthwise=depthwise), x, kernel)
        return y, *back(cotangent)

    for got, expected in zip(
        fast(x, kernel, cotangent), plain(x, kernel, cotangent, stride, depthwise), strict=True
    ):
        np.testing.assert_allclose(got, expected, atol=1e-5 * abs(expected).max())


@pytest.mark.parametrize(("side", "height", "width"), [(3, 6, 8), (3, 5, 8), (1, 5, 7)])
def test_convolving_before_upsampling_matches_float64(side, height, width):
    x, kernel, cotangent = case(side, 1, False, (height, width, 5))
    coarse = x[:, ::2, ::2, :3].copy()
    x[..., :3] = coarse.repeat(2, 1).repeat(2, 2)[:, :height, :width]
    expected = plain(x, kernel, cotangent, 1, False)[0]
    np.testing.assert_allclose(jax.jit(convolve_joined)(coarse, x[..., 3:], kernel), expected, atol=1e-4)


def test_the_accelerators_depthwise_form_matches_float64():
    x, kernel, cotangent = case(3, 1, True)
    y, _, dk = plain(x, kernel, cotangent, 1, True)
    x, kernel, cotangent = map(jnp.asarray, (x, kernel, cotangent))
    np.testing.assert_allclose(_lax_convolution(x, kernel), y, atol=1e-4)
    np.testing.assert_allclose(
        jax.vjp(lambda k: _lax_convolution(x, k), kernel)[1](cotangent)[0], dk, atol=1e-4
    )


@pytest.mark.parametrize(("platform", "grouped"), [("cpu", False), ("cuda", True), ("tpu", True)])
def test_the_form_is_chosen_when_lowering(platform, grouped):
    function = jax.jit(lambda x, kernel: convolve(x, kernel, depthwise=True))
    exported = jax.export.export(function, platforms=[platform])(
        jnp.ones((1, 4, 4, 3)), jnp.ones((3, 3, 1, 3))
    )
    assert ("feature_group_count = 3" in exported.mlir_module()) == grouped


@pytest.mark.parametrize("name", ["pixels in pairs", "strided", "even kernel", "Winograd"])
def test_a_cpus_gradients_keep_to_the_one_layout_that_xla_is_fast_at_everywhere(name):
    x, kernel, _ = case(*CASES[name])
    gradients = jax.grad(lambda x, kernel: convolve(x, kernel, stride=CASES[name][1]).sum(), (0, 1))
    text = jax.jit(gradients).trace(x, kernel).lower(lowering_platforms=("cpu",)).as_text()
    assert set(re.findall(r"dim_numbers = (\[.*?->\[.*?\])", text)) == {
        "[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]"
    }


def test_every_form_exports_with_a_batch_and_a_size_chosen_later():
    def layers(x):
        wide = convolve(x, jnp.ones((4, 4, 3, 16)), stride=2)
        wide = convolve(wide, jnp.ones((1, 1, 16, 40)))
        coarse = convolve(wide[:, ::2, ::2], jnp.ones((3, 3, 1, 40)), depthwise=True)
        return convolve_joined(coarse, wide, jnp.ones((3, 3, 80, 40)))

    shape = jax.export.symbolic_shape("batch, 8 * rows, 8 * columns, 3")
    exported = jax.export.export(jax.jit(layers))(jax.ShapeDtypeStruct(shape, np.float32))
    x = np.random.default_rng(0).random((2, 8, 16, 3), np.float32)
    np.testing.assert_allclose(exported.call(x), jax.jit(layers)(x), rtol=1e-4)


def test_a_kernel_that_does_not_fit_names_both_shapes():
    with pytest.raises(ValueError, match=r"\(3, 3, 2, 5\).*\(1, 4, 4, 3\)"):
        convolve(jnp.ones((1, 4, 4, 3)), jnp.ones((3, 3, 2, 5)))


def test_resampling_by_hand():
    np.testing.assert_array_equal(
        upsample(jnp.array([1, 2]).reshape(1, 1, 2, 1), 2)[0, ..., 0], [[1, 1, 2, 2]] * 2
    )
    spread = depth_to_space(jnp.arange(8).reshape(1, 1, 1, 8), 2)[0]
    np.testing.assert_array_equal(np.moveaxis(spread, -1, 0), [[[0, 1], [2, 3]], [[4, 5], [6, 7]]])
