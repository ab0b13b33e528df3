"""CPU seconds to score one image, by its count of nuclei: `python benchmarks/scoring.py`."""

import time

import numpy as np

from gsnhv_jax.nuclei.metrics import score_image


def crowded(side: int) -> np.ndarray:
    """A grid of side × side square nuclei."""
    return np.kron(np.arange(1, side**2 + 1).reshape(side, side), np.pad(np.ones((12, 12), np.int32), 2))


if __name__ == "__main__":
    for side in (75, 150, 300):
        true = crowded(side)
        for shift in (2, 6):  # At 6 each nucleus overlaps four, which chains them all into one cluster.
            start = time.process_time()
            score_image(true, np.roll(true, shift, (0, 1)), mpp=0.25)
            print(f"{side**2:7,} nuclei, shifted by {shift}: {time.process_time() - start:.2f} s")
