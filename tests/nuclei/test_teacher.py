import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest

from gsnhv_jax.data.patches import MARGIN, Patch
from gsnhv_jax.models import NucleiMaps
from gsnhv_jax.nuclei.consistency import two_views
from gsnhv_jax.nuclei.description import NucleiDescription
from gsnhv_jax.nuclei.losses import LossConfig, joint_loss
from gsnhv_jax.nuclei.network import NucleiNetwork
from gsnhv_jax.nuclei.targets import training_example
from gsnhv_jax.nuclei.teacher import Teacher
from gsnhv_jax.training.batches import stacked

CLASSES = ("a", "b")


class ByRed(nn.Module):
    """A pixel's probability of being nucleus, core and class b is its red over 250."""

    has_core: bool = True
    dtype: object = None

    def __call__(self, rgb, train=False):
        share = rgb[..., 0] / 250
        logit, hv = jnp.log(share / (1 - share)), jnp.full((*share.shape, 2), 0.5)
        return NucleiMaps(logit, hv, jnp.stack([0 * logit, logit], -1), logit if self.has_core else None)


def teacher(class_names=CLASSES, **options):
    network = NucleiNetwork(NucleiDescription(None, CLASSES), {}, module=ByRed(**options))
    return Teacher(network, class_names, "float32")


def example(red=200):
    """A nucleus of class a at (4, 4) and a clump at (4, 14). Nothing is known from row 16 on."""
    labels, valid = np.zeros((32, 32), np.int32), np.ones((32, 32), bool)
    labels[1:8, 1:8], labels[1:8, 11:18], valid[16:] = 1, 2, False
    rgb, unsplit = np.full((32, 32, 3), red, np.uint8), np.array([False, False, True])
    return training_example(Patch(rgb, np.pad(labels, MARGIN), np.array([-1, 0, -1]), valid, unsplit))


def test_it_is_mixed_with_labels_and_stands_in_where_there_are_none():
    batch = teacher()(stacked([example()]))
    nucleus, clump, glass, unknown = (0, 4, 4), (0, 4, 14), (0, 12, 28), (0, 24, 24)
    places = (nucleus, clump, glass, unknown)
    assert [batch["nucleus"][at] for at in places] == pytest.approx([0.86, 0.86, 0.56, 0.8])
    assert [batch["core"][at] for at in places] == pytest.approx([0.86, 0.8, 0.56, 0.8])
    assert [batch["hv"][at][0] for at in places] == pytest.approx([0.35, 0.5, 0.35, 0.5])
    assert batch["valid"].all() and batch["shaped"].all()


def test_each_view_gets_the_maps_of_its_own_pixels():
    views = two_views(example(), example(red=50)["rgb"], np.random.default_rng(0))
    assert teacher()(stacked([views]))["soft_types"][0, :, 0, 0, 1].tolist() == pytest.approx([0.8, 0.2])


def test_it_teaches_no_classes_or_cores_that_it_lacks():
    plain = stacked([example()])
    batch = teacher(("a", "c"), has_core=False)(plain)
    assert "soft_types" not in batch
    assert np.array_equal(batch["core"], plain["core"]) and np.array_equal(batch["shaped"], plain["shaped"])


def test_without_class_labels_the_loss_is_least_at_the_teachers_probabilities():
    batch = teacher()(stacked([example()])) | {"types": np.full((1, 32, 32), -1)}

    def type_loss(red):
        return joint_loss(ByRed()(np.full((1, 32, 32, 3), red)), batch, LossConfig())[1]["type_bce"]

    assert min((180, 200, 220), key=type_loss) == 200
