import numpy as np
import pytest

from gsnhv_jax.data.patches import MARGIN, Patch
from gsnhv_jax.data.synthetic import generate_tissue
from gsnhv_jax.models import NucleiMaps
from gsnhv_jax.nuclei.consistency import SHIFT, disagreement, two_views
from gsnhv_jax.nuclei.targets import hv_maps, training_example


def views(seed):
    rgb, labels, types = generate_tissue(64 + SHIFT, seed)
    labels = np.pad(labels, MARGIN)
    example = training_example(Patch(rgb, labels, np.append([-1], types), np.ones(rgb.shape[:2], bool)))
    return labels, two_views(example, 255 - rgb, np.random.default_rng(seed))


@pytest.mark.parametrize("seed", range(3))
def test_the_second_view_has_the_targets_of_the_turned_labels(seed):
    labels, both = views(seed)
    top, left = both["shift"] + MARGIN
    right = len(labels) - left - 64
    np.testing.assert_allclose(
        both["hv"][1], hv_maps(np.rot90(labels))[right : right + 64, top : top + 64], atol=1e-5
    )


@pytest.mark.parametrize("seed", range(3))
def test_perfect_maps_agree_only_at_the_true_shift(seed):
    _, both = views(seed)
    types = 9 * np.eye(4, dtype=np.float32)[both["types"]]
    maps = NucleiMaps(20.0 * both["nucleus"] - 10, both["hv"], types, both["core"])
    assert disagreement(maps, both["shift"][None], 4) == pytest.approx(0, abs=1e-8)
    assert disagreement(maps, (both["shift"][None] + 3) % SHIFT, 4) > 0.01
