"""Scoring a network on held-out images, and tuning its thresholds there."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain, pairwise, product, starmap
from typing import Any

import cv2
import numpy as np

from gsnhv_jax.data.samples import LabelledImage, Sample
from gsnhv_jax.formats.labels import compact_ids
from gsnhv_jax.formats.overlay import draw_outlines
from gsnhv_jax.nuclei.metrics import score_image, summarise
from gsnhv_jax.nuclei.network import NucleiNetwork
from gsnhv_jax.nuclei.postprocess import TileMaps, WatershedConfig, class_probabilities, label_nuclei
from gsnhv_jax.progress import Progress

_MAX_SIDE = 1024
_MAX_PIXELS = 20_000_000  # For each set: the maps of all its images are held at once while tuning.
_CANDIDATES: dict[str, tuple[float, ...]] = {
    "marker_threshold": (0.2, 0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6, 0.7, 0.8),
    "peak_threshold": (0.3, 0.4, 0.5, 0.55, 0.6, 0.65, 0.7, 0.8),
    "edge_weight": (0.0, 0.5, 1.0, 2.0, 4.0),
    "nucleus_threshold": (0.3, 0.4, 0.45, 0.5, 0.55, 0.6, 0.7),
    "min_marker_um2": (0.0, 0.5, 1.0, 2.0, 3.0),
    "opening_um": (0.0, 0.5, 1.0),
    "paper_k": (0.02, 0.05, 0.1, 0.2, 0.4),
}
_WORTHWHILE = 0.001  # A smaller gain is more likely chance than not.


def _windows(image: LabelledImage, mpp: float) -> Iterator[LabelledImage]:
    """An image at `mpp`, in equal pieces of at most 1024² pixels, without those that were not annotated."""
    zoom = image.mpp / mpp
    cuts = [
        np.linspace(0, side, math.ceil(side * zoom / _MAX_SIDE) + 1).astype(int)
        for side in image.labels.shape
    ]
    for rows, columns in product(*(starmap(slice, pairwise(edges)) for edges in cuts)):
        if image.valid is not None and not image.valid[rows, columns].any():
            continue
        size = [max(round(side * zoom), 1) for side in image.labels[rows, columns].shape[::-1]]
        nearest = partial(cv2.resize, dsize=size, interpolation=cv2.INTER_NEAREST_EXACT)
        labels, former = compact_ids(nearest(image.labels[rows, columns].astype(np.float32)).astype(np.int32))
        valid = None if image.valid is None else nearest(image.valid[rows, columns].astype(np.uint8)) > 0
        rgb = cv2.resize(
            image.rgb[rows, columns], size, interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_LINEAR
        )
        yield LabelledImage(rgb, labels, image.types[former - 1], valid, mpp)


class ValidationSets:
    """Named sets of held-out images at a model's scale. Each set counts the same, whatever its size.

    Attributes:
        images: By set. A set without a nucleus is left out, since a model that finds nothing would win on it.
    """

    def __init__(self, sets: dict[str, Sequence[Sample]], mpp: float) -> None:
        self.images: dict[str, list[LabelledImage]] = {}
        for name, samples in sets.items():
            order = np.random.default_rng(0).permutation(len(samples))
            images, pixels = [], 0
            for image in chain.from_iterable(_windows(samples[index].load(), mpp) for index in order):
                images.append(image)
                if (pixels := pixels + image.labels.size) > _MAX_PIXELS:
                    break
            if any(len(image.types) for image in images):
                self.images[name] = images

    def predict(self, network: NucleiNetwork) -> dict[str, list[TileMaps]]:
        """The maps of every image."""

        def maps(rgb: np.ndarray) -> TileMaps:
            height, width = rgb.shape[:2]
            margins = [(0, -height % 256), (0, -width % 256), (0, 0)]  # Few shapes, few compilations.
            return network(np.pad(rgb, margins, constant_values=255)).crop(slice(height), slice(width))

        return {name: [maps(image.rgb) for image in images] for name, images in self.images.items()}

    def score(
        self, maps: dict[str, list[TileMaps]], watershed: WatershedConfig, class_names: Sequence[str] = ()
    ) -> dict[str, dict[str, Any]]:
        """Each set's `summarise`d scores. Types are scored only where `class_names` are given."""

        def one(image: LabelledImage, predicted: TileMaps) -> Any:
            labels = label_nuclei(predicted, watershed, image.mpp)
            types = (
                (image.types, class_probabilities(predicted, labels).argmax(1))
                if class_names
                else (None, None)
            )
            return score_image(image.labels, labels, *types, mpp=image.mpp, valid=image.valid)

        return {
            name: summarise(list(map(one, images, maps[name])), class_names)
            for name, images in self.images.items()
        }

    def pictures(self, maps: dict[str, list[TileMaps]], network: NucleiNetwork) -> dict[str, np.ndarray]:
        """For each set, the truth beside the prediction in the corner of one image."""
        pictures, corner = {}, (slice(512),) * 2
        for name, (image, *_) in self.images.items():
            labels = label_nuclei(maps[name][0], network.watershed, image.mpp)
            types = class_probabilities(maps[name][0], labels).argmax(1)
            true = draw_outlines(image.rgb, image.labels, image.types, network.class_names)
            predicted = draw_outlines(image.rgb, labels, types, network.class_names)
            pictures[name] = np.hstack([true[corner], predicted[corner]])
        return pictures

    def tune(self, network: NucleiNetwork, progress: Progress | None = None) -> WatershedConfig:
        """The best thresholds, found by moving each in turn up or down for as long as that helps."""
        maps, best = self.predict(network), network.watershed
        unused = (
            ("paper_k",) if best.paper_k is None else ("marker_threshold", "peak_threshold", "edge_weight")
        )
        names = 2 * [name for name in _CANDIDATES if name not in unused]

        @cache
        def quality(config: WatershedConfig) -> float:
            # PQ alone would rather lose a faint nucleus than outline it loosely, and users count nuclei.
            scores = self.score(maps, config).values()
            return float(np.mean([summary[key] for summary in scores for key in ("pq", "aji", "f_d")]))

        for done, name in enumerate(names, 1):
            now = getattr(best, name)
            higher = [value for value in _CANDIDATES[name] if value > now]
            lower = [value for value in _CANDIDATES[name][::-1] if value < now]
            for values in (higher, lower):
                for value in values:
                    candidate = replace(best, **{name: value})  # type: ignore[arg-type]
                    if quality(candidate) <= quality(best) + _WORTHWHILE:
                        break
                    best = candidate
            if progress:
                progress("tuning thresholds", done, len(names))
        return best


def mean_pq(scores: dict[str, dict[str, Any]]) -> float:
    """The mean over sets of `ValidationSets.score`'s PQ."""
    return float(np.mean([summary["pq"] for summary in scores.values()]))
