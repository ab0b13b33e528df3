import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gsnhv_jax.data.patches import MARGIN, Patch
from gsnhv_jax.data.synthetic import generate_tissue
from gsnhv_jax.models import NucleiMaps
from gsnhv_jax.nuclei.losses import LossConfig, dice_loss, gradient_error, joint_loss
from gsnhv_jax.nuclei.targets import training_example

loss = jax.jit(joint_loss, static_argnums=2)


@pytest.fixture
def batch():
    rgb, labels, types = generate_tissue(96, 0)
    patch = Patch(rgb, np.pad(labels, MARGIN), np.append([-1], types), np.ones((96, 96), bool))
    return {name: value[None] for name, value in training_example(patch).items()}


def undecided():
    return NucleiMaps(jnp.zeros((1, 96, 96)), jnp.zeros((1, 96, 96, 2)), jnp.zeros((1, 96, 96, 3)))


def test_dice_by_hand():
    truth, ones = jnp.array([1.0, 1, 0, 0]), jnp.ones(4)
    assert dice_loss(truth, truth, ones) == 0
    assert dice_loss(0 * truth, 0 * truth, ones) == 0
    assert dice_loss(1 - truth, truth, ones) == pytest.approx(1 - 1e-4 / 4.0001, abs=1e-7)
    assert dice_loss(jnp.array([0.5, 1, 0.5, 0]), truth, ones) == pytest.approx(1 - 3.0001 / 4.0001)


def test_h_is_differentiated_along_x_and_v_along_y():
    y, x = np.mgrid[:5, :5][:, None] * 0.1
    zero, mask = np.zeros((1, 5, 5, 2)), np.ones((1, 5, 5))
    assert gradient_error(np.stack([x, 2 * y], -1), zero, mask) == pytest.approx(0.2**2 + 0.4**2)
    assert gradient_error(np.stack([y, x], -1), zero, mask) == 0


def test_perfect_maps_cost_nothing(batch):
    maps = NucleiMaps(60.0 * batch["nucleus"] - 30, batch["hv"], 30 * jax.nn.one_hot(batch["types"], 3))
    assert loss(maps, batch, LossConfig())[0] == pytest.approx(0, abs=1e-5)


def test_the_terms_have_the_papers_weights(batch):
    total, terms = loss(
        undecided(), batch, LossConfig(1, 1, 1, 1, 2, 1, contact=0, type_stride=1, by_nucleus=False)
    )
    assert terms["nucleus_bce"] == pytest.approx(np.log(2), rel=1e-4)
    assert terms["hv_mse"] == pytest.approx(np.square(batch["hv"]).mean(), rel=1e-4)
    assert terms["type_bce"] == pytest.approx(np.log(3) * batch["nucleus"].mean(), rel=1e-4)
    assert total == pytest.approx(float(sum(terms.values()) + terms["type_bce"]), rel=1e-5)


def test_unannotated_pixels_and_unknown_types_have_no_gradient(batch):
    batch["valid"][:, :, :48], batch["shaped"][:, :, :48], batch["types"][:] = False, False, -1
    gradient = jax.grad(lambda maps: loss(maps, batch, LossConfig())[0])(undecided())
    assert gradient.nucleus[:, :, 48:].all()
    assert not gradient.nucleus[:, :, :48].any()
    assert not gradient.hv[:, :, :47].any()
    assert not gradient.types.any()


def test_a_label_that_allows_several_classes_takes_their_summed_probability(batch):
    batch["types"] = np.where(batch["nucleus"], 3, -1)
    allowed = np.vstack([np.eye(3, dtype=bool), [True, False, True]])
    maps = undecided()._replace(types=jnp.broadcast_to(jnp.log(jnp.array([0.2, 0.5, 0.3])), (1, 96, 96, 3)))
    terms = joint_loss(maps, batch, LossConfig(type_stride=1, by_nucleus=False), allowed)[1]
    assert terms["type_bce"] == pytest.approx(-np.log(0.2 + 0.3) * batch["nucleus"].mean(), rel=1e-4)
    assert terms["type_dice"] == 0


def test_a_clump_teaches_what_is_nucleus_but_no_shape(batch):
    clumps = batch["nucleus"]
    batch["shaped"] = ~clumps
    maps = undecided()._replace(core=jnp.zeros((1, 96, 96)), hv=jnp.full((1, 96, 96, 2), 0.3))
    gradient = jax.grad(lambda maps: loss(maps, batch, LossConfig())[0])(maps)
    assert (gradient.nucleus[clumps] < 0).all()
    assert not gradient.core[clumps].any() and not gradient.hv[clumps].any()


def two_squares():
    labels = np.zeros((96, 96), np.int32)
    labels[10:24, 10:24], labels[50:78, 50:78] = 1, 2
    patch = Patch(np.zeros((96, 96, 3)), np.pad(labels, MARGIN), np.array([-1, 0, 0]), labels >= 0)
    return labels, {name: value[None] for name, value in training_example(patch).items()}


def test_a_small_nucleus_counts_as_much_as_a_large_one_in_the_types():
    labels, batch = two_squares()
    config = LossConfig(type_stride=1, type_dice=0)
    pull = jax.grad(lambda maps: loss(maps, batch, config)[0])(undecided()).types[0, ..., 0]
    assert pull[labels == 1].sum() == pytest.approx(float(pull[labels == 2].sum()), rel=1e-4)


def test_only_with_a_core_map_does_the_nucleus_map_attend_to_outlines():
    config, batch = LossConfig(nucleus_dice=0), two_squares()[1]
    gradient = jax.grad(lambda maps: loss(maps, batch, config)[0])
    alone, cored = (gradient(undecided()._replace(core=c)).nucleus[0] for c in (None, jnp.zeros((1, 96, 96))))
    beside, far = (15, 25), (15, 80)
    assert alone[beside] == alone[far] > 0
    assert cored[beside] / cored[far] == pytest.approx(2 / 0.3)
