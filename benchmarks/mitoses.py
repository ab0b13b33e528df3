"""A mitosis detector's scores on the test cases at two scales, and its time beside nuclei segmentation's.

    python benchmarks/mitoses.py DATA/mitos14

The finer scale is the same frames enlarged twice, so it tests the rescaling and holds no more detail.
"""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from jsonargparse import auto_cli
from PIL import Image

from gsnhv_jax import MitosisDetector, Segmenter
from gsnhv_jax.data.mitosis_sets import MitosisFrame, load_mitosis_set
from gsnhv_jax.scoring.mitoses import score_detector
from gsnhv_jax.slides.images import read_image


def main(data: Path, model: str = "default") -> None:
    """Print the scores and the times.

    Args:
        data: MITOS-ATYPIA-14 frames of one size and scale, with a test folder.
        model: A bundled model's name, a run's folder or a model file.
    """
    frames, detector = load_mitosis_set(data), MitosisDetector.load(model)
    with tempfile.TemporaryDirectory() as folder:
        for test in (frames.test, [_enlarged(frame, Path(folder)) for frame in frames.test]):
            scores = score_detector(detector, test)
            figures = ", ".join(f"{key} {scores[key]:.4f}" for key in ("f1", "precision", "recall"))
            print(f"{test[0].mpp} µm/px: {figures}")

    images = [read_image(frame.path) for frame in frames.train[:: len(frames.train) // 16][:16]]
    mosaic = np.vstack([np.hstack(images[start : start + 4]) for start in range(0, 16, 4)])
    for zoom in (1, 2):
        rgb, mpp = _enlarge(mosaic, zoom), frames.train[0].mpp / zoom
        area_mm2 = rgb.size / 3 * (mpp / 1000) ** 2
        for name, run in (("mitoses", detector), ("nuclei", Segmenter.load())):
            run(rgb, mpp)  # Compiles.
            start = time.perf_counter()
            run(rgb, mpp)
            print(f"{name} at {mpp} µm/px: {(time.perf_counter() - start) / area_mm2:.2f} s/mm²")


def _enlarge(rgb: np.ndarray, zoom: int) -> np.ndarray:
    return cv2.resize(rgb, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC)


def _enlarged(frame: MitosisFrame, folder: Path) -> MitosisFrame:
    path = folder / f"{frame.path.stem}.bmp"
    Image.fromarray(_enlarge(read_image(frame.path), 2)).save(path)
    return replace(
        frame, path=path, mpp=frame.mpp / 2, mitoses=2 * frame.mitoses, lookalikes=2 * frame.lookalikes
    )


if __name__ == "__main__":
    auto_cli(main)
