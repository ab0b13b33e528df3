"""Generated tissue, for trying the code without data. It resembles H&E only roughly."""

from functools import partial

import cv2
import numpy as np

from gsnhv_jax.data.samples import Dataset, LabelledImage, Sample
from gsnhv_jax.slides.stains import STAIN_VECTORS, from_optical_density

MPP = 0.25
# For each class: the long and short radius in µm, and the density of hematoxylin.
_KINDS = {"normal": (4.5, 1.7, 1.0), "inflammatory": (2.3, 2.1, 2.0), "malignant": (5.0, 3.8, 0.8)}


def generate_tissue(size: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Elliptical nuclei, some touching, on a pink ground, at 0.25 µm/px.

    Returns:
        (size, size, 3) uint8 RGB, (size, size) int32 labels with ids 1..N, and (N,) types from 0 to 2.
    """
    rng = np.random.default_rng(seed)
    labels = np.zeros((size, size), np.int32)
    kinds = np.array(list(_KINDS.values()))
    types: list[int] = []
    for _ in range(max(size * size // 1500, 1)):
        kind = int(rng.integers(len(kinds)))
        radii = kinds[kind, :2] * rng.uniform(0.85, 1.15, 2) / MPP
        x, y = rng.integers(size, size=2).tolist()
        rows, columns = slice(max(y - 25, 0), y + 26), slice(max(x - 25, 0), x + 26)
        window = labels[rows, columns]
        ellipse = ((float(x - columns.start), float(y - rows.start)), tuple(2 * radii), rng.uniform(0, 180))
        shape = cv2.ellipse(np.zeros(window.shape, np.uint8), ellipse, 1, -1) > 0  # type: ignore[call-overload]
        free = shape & (window == 0)
        if (
            free.sum() > 0.9 * shape.sum()
            and cv2.connectedComponents(free.view(np.uint8), connectivity=4)[0] == 2
        ):
            types.append(kind)
            window[free] = len(types)

    def texture(scale: float) -> np.ndarray:
        noise = cv2.GaussianBlur(rng.standard_normal((size, size), np.float32), (0, 0), scale)
        return noise / max(noise.std(), 1e-6)

    ids = labels.astype(np.float32)
    membrane = (cv2.morphologyEx(ids, cv2.MORPH_GRADIENT, np.ones((3, 3))) > 0) & (labels > 0)
    hematoxylin = np.append(0.12, kinds[types, 2])[labels] * (1 + 0.2 * texture(1.2)) + 0.5 * membrane
    eosin = np.maximum(0.35 + 0.12 * texture(6) + 0.05 * texture(1.5), 0)
    density = (np.dstack([hematoxylin, eosin]) @ STAIN_VECTORS[:2]).astype(np.float32)
    return from_optical_density(cv2.GaussianBlur(density, (0, 0), 0.8)), labels, np.array(types, np.int64)


def generated_dataset(images: int = 12, size: int = 384) -> Dataset:
    """A small data set of generated tissue, the same every time."""

    def load(seed: int) -> LabelledImage:
        return LabelledImage(*generate_tissue(size, seed), valid=None, mpp=MPP)

    samples = [Sample(f"generated_{seed}", str(seed), partial(load, seed)) for seed in range(images)]
    return Dataset("generated tissue", samples, [], tuple(_KINDS))
