"""CPU seconds to score one image, by its count of nuclei: `python benchmarks/scoring.py`."""

import time

import numpy as np

from gsnhv_jax.nuclei.metrics import score_image


def crowded(side: int, width: int) -> np.ndarray:
    """A grid of side × side square nuclei, `width` pixels apart."""
    return np.kron(
        np.arange(1, side**2 + 1).reshape(side, side), np.pad(np.ones((width - 4,) * 2, np.int32), 2)
    )


if __name__ == "__main__":
    for side in (75, 150, 300):
        # Shifted by 6 each nucleus overlaps four, and 10 pixels apart each centroid is within 3 µm of others.
        for width, shift in ((16, 2), (16, 6), (16, 8), (10, 1), (10, 5)):
            true, start = crowded(side, width), time.process_time()
            score_image(true, np.roll(true, shift, (0, 1)), mpp=0.25)
            seconds = time.process_time() - start
            print(f"{side**2:7,} nuclei, {width} pixels apart, shifted by {shift}: {seconds:.2f} s")
