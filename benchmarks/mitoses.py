"""A mitosis detector's scores on the test cases at 20x and 40x, and its time beside nuclei segmentation's.

    python benchmarks/mitoses.py DATA/mitos14 --crops DATA/mitosis_crops

The frames are 20x, and are also enlarged twice, which tests the rescaling and adds no detail. The crops are
40x, and are also halved.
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


def main(data: Path, crops: Path | None = None, model: str = "default", scores: bool = True) -> None:
    """Print the scores and the times.

    Args:
        data: MITOS-ATYPIA-14 frames of one size and scale, with a test folder.
        crops: Crops around mitoses, with a test folder.
        model: A bundled model's name, a run's folder or a model file.
        scores: False for the times alone.
    """
    frames, detector = load_mitosis_set(data), MitosisDetector.load(model)
    for zoom in (1, 2) if scores else ():
        found = _score(detector, frames.test, zoom)
        print(f"frames, {zoom}x:", *(f"{key} {found[key]:.3f}" for key in ("f1", "precision", "recall")))
        if crops:
            found = _score(detector, load_mitosis_set(crops).test, 1 / zoom)["crops"]
            print(f"crops, {1 / zoom}x: recall {found['recall']:.3f}")

    images = [read_image(frame.path) for frame in frames.train[:: len(frames.train) // 16][:16]]
    mosaic = np.vstack([np.hstack(images[start : start + 4]) for start in range(0, 16, 4)])
    for zoom in (1, 2):
        rgb, mpp = _resize(mosaic, zoom), frames.train[0].mpp / zoom
        area_mm2 = rgb.size / 3 * (mpp / 1000) ** 2
        for name, run in (("mitoses", detector), ("nuclei", Segmenter.load())):
            run(rgb, mpp)  # Compiles.
            start = np.array([time.perf_counter(), time.process_time()])
            run(rgb, mpp)
            wall, cpu = ([time.perf_counter(), time.process_time()] - start) / area_mm2
            print(f"{name} at {mpp} µm/px: {wall:.2f} s/mm², {cpu:.2f} of CPU time")


def _resize(rgb: np.ndarray, zoom: float) -> np.ndarray:
    return cv2.resize(
        rgb, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC if zoom > 1 else cv2.INTER_AREA
    )


def _score(detector: MitosisDetector, frames: list[MitosisFrame], zoom: float) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        resized = []
        for number, frame in enumerate(frames):
            path = Path(folder, f"{number}.bmp")
            Image.fromarray(_resize(read_image(frame.path), zoom)).save(path)
            points = {"mitoses": zoom * frame.mitoses, "lookalikes": zoom * frame.lookalikes}
            resized.append(replace(frame, path=path, mpp=frame.mpp / zoom, **points))
        return score_detector(detector, resized)


if __name__ == "__main__":
    auto_cli(main)
