"""Label images as 32-bit TIFF."""

from pathlib import Path

import numpy as np
import tifffile

from gsnhv_jax.atomic import atomic_path


def write_label_tiff(path: Path, labels: np.ndarray, mpp: float) -> None:
    """Write (H, W) ids as deflated int32, with the scale in the resolution tags."""
    pixels_per_cm = 1e4 / mpp
    with atomic_path(path) as partial:
        tifffile.imwrite(
            partial,
            labels.astype(np.int32, copy=False),
            photometric="minisblack",
            compression="zlib",
            compressionargs={"level": 1},
            resolution=(pixels_per_cm, pixels_per_cm),
            resolutionunit="centimeter",
        )
