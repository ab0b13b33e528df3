from itertools import permutations

import numpy as np
import pytest

from gsnhv_jax.results.hotspot import densest_circle


def most_covered(points, radius):
    """By trying every circle through two points."""
    z = points @ [1, 1j]
    centres = list(z)
    for a, b in permutations(z, 2):
        if 0 < abs(b - a) <= 2 * radius:
            centres.append((a + b) / 2 + 1j * (b - a) * np.sqrt(radius**2 / abs(b - a) ** 2 - 0.25))
    return max((abs(z - centre) <= radius + 1e-9).sum() for centre in centres)


@pytest.mark.parametrize("seed", range(25))
def test_matches_an_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    points = rng.uniform(0, 100, (rng.integers(1, 30), 2))
    centre, inside = densest_circle(points, 20)
    assert len(inside) == most_covered(points, 20)
    assert inside.tolist() == np.flatnonzero(np.hypot(*(points - centre).T) <= 20 + 1e-6).tolist()


def test_the_best_centre_need_not_be_a_mitosis():
    centre, inside = densest_circle(np.array([[0.0, 9], [0, -9], [9, 0], [-9, 0], [50, 50], [51, 50]]), 10)
    assert centre == pytest.approx([0, 0], abs=1e-6)
    assert inside.tolist() == [0, 1, 2, 3]


def test_repeated_points_all_count():
    centre, inside = densest_circle(np.array([[5.0, 7]] * 3 + [[90, 90]]), 10)
    assert (centre.tolist(), inside.tolist()) == ([5, 7], [0, 1, 2])
