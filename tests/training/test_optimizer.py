import jax
import numpy as np

from gsnhv_jax.training.config import OptimizerConfig
from gsnhv_jax.training.optimizer import make_optimizer


def test_muons_first_update_matches_the_iteration_on_singular_values_in_float64():
    rng = np.random.default_rng(0)
    shapes = {"tall": (3, 3, 8, 12), "wide": (1, 1, 12, 40), "square": (1, 1, 12, 12), "other": (3, 3, 4, 5)}
    gradient = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    # Real gradients have a few strong directions, which is the hard case for a Gram matrix.
    gradient["tall"] = (gradient["tall"] * np.logspace(0, -4, 12)) @ np.linalg.qr(rng.normal(size=(12, 12)))[
        0
    ]
    gradient = jax.tree.map(np.float32, gradient)
    optimizer = make_optimizer(OptimizerConfig(learning_rate=1, weight_decay=0, warmup=0, decay=0), 10)
    updates, _ = jax.jit(lambda g: optimizer.update(g, optimizer.init(g), g))(gradient)
    for name, kernel in gradient.items():
        matrix = kernel.reshape(-1, kernel.shape[-1]).astype(np.float64)
        left, values, right = np.linalg.svd(matrix / np.linalg.norm(matrix), full_matrices=False)
        for _ in range(5):
            values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
        expected = -0.2 * max(matrix.shape) ** 0.5 * (left * values) @ right
        assert np.linalg.norm(updates[name].reshape(matrix.shape) - expected) < 0.01 * np.linalg.norm(
            expected
        )
