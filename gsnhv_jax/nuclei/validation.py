"""Scoring a network on held-out images, and tuning its thresholds there."""

import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, pairwise, product, starmap
from typing import Any

import numpy as np

from gsnhv_jax.classes import UNKNOWN_TYPE
from gsnhv_jax.data.merged import without_clumps
from gsnhv_jax.data.samples import LabelledImage, Sample
from gsnhv_jax.formats.overlay import draw_outlines
from gsnhv_jax.nuclei.metrics import score_image, summarise
from gsnhv_jax.nuclei.network import NucleiNetwork
from gsnhv_jax.nuclei.point_metrics import pair_points, summarise_points
from gsnhv_jax.nuclei.postprocess import TileMaps, WatershedConfig, class_probabilities, label_nuclei
from gsnhv_jax.progress import Progress
from gsnhv_jax.threads import ordered_map
from gsnhv_jax.tiling.grid import pad_with_glass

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
        if image.valid is None or image.valid[rows, columns].any():
            yield without_clumps(image.window(rows, columns)).at_scale(mpp)


def image_maps(network: NucleiNetwork, rgb: np.ndarray) -> TileMaps:
    """The maps of a small image at the network's scale, in one piece."""
    height, width = rgb.shape[:2]
    shape = (height + -height % 128, width + -width % 128)  # Few shapes, few compilations.
    return network(pad_with_glass(rgb, shape)).crop(slice(height), slice(width))


class ValidationSets:
    """Named sets of held-out images at a model's scale. Each set counts the same, whatever its size.

    Attributes:
        images: By set. A set without a nucleus is left out, since a model that finds nothing would win on it.
            One with both outlines and points counts as two, the second called NAME_points.
        fingerprint: A checksum of those images and their labels.
    """

    def __init__(
        self, sets: Mapping[str, Sequence[Sample]], mpp: float, allowed: np.ndarray | None = None
    ) -> None:
        """`allowed`, (K, C) bool, has the classes that each type allows. Without it a type is a class."""
        self._allowed = allowed
        self.images: dict[str, list[LabelledImage]] = {}
        for name, samples in sets.items():
            order = np.random.default_rng(0).permutation(len(samples)).tolist()
            images, pixels = [], 0
            for image in chain.from_iterable(_windows(samples[index].load(), mpp) for index in order):
                images.append(image)
                if (pixels := pixels + image.labels.size) > _MAX_PIXELS:
                    break
            outlined, pointed = ([one for one in images if (one.points is None) == kind] for kind in (1, 0))
            kinds = [some for some in (outlined, pointed) if any(len(image.types) for image in some)]
            self.images.update(zip((name, f"{name}_points"), kinds, strict=False))
        self.fingerprint = 0
        for image in chain.from_iterable(self.images.values()):
            for array in (
                image.rgb,
                image.labels,
                image.types,
                *([] if image.valid is None else [image.valid]),
            ):
                self.fingerprint = zlib.crc32(array.tobytes(), self.fingerprint)

    def predict(self, network: NucleiNetwork) -> dict[str, list[TileMaps]]:
        """The maps of every image."""
        return {name: [image_maps(network, image.rgb) for image in its] for name, its in self.images.items()}

    def score(
        self, maps: dict[str, list[TileMaps]], watershed: WatershedConfig, class_names: Sequence[str] = ()
    ) -> dict[str, dict[str, Any]]:
        """The scores of each set in `maps`. Types are scored only where `class_names` are given.

        They are those of `summarise`, or of `summarise_points` for a set of points.
        """

        def one(image: LabelledImage, predicted: TileMaps) -> Any:
            labels = label_nuclei(predicted, watershed, image.mpp)
            types = class_probabilities(predicted, labels).argmax(1) if class_names else None
            if image.points is not None:
                pairs = pair_points(
                    image.points, labels, image.types, types, mpp=image.mpp, valid=image.valid
                )
                return self._decided(pairs)
            score = score_image(image.labels, labels, image.types, types, mpp=image.mpp, valid=image.valid)
            return replace(score, type_pairs=self._decided(score.type_pairs))

        scores = {}
        for name, its_maps in maps.items():
            each = list(ordered_map(lambda pair: one(*pair), zip(self.images[name], its_maps, strict=True)))
            scores[name] = (
                summarise(each, class_names)
                if self.images[name][0].points is None
                else summarise_points(np.vstack(each), class_names)
            )
        return scores

    def _decided(self, type_pairs: np.ndarray) -> np.ndarray:
        """A label that allows several classes counts as the predicted one if it can, else as its first."""
        if self._allowed is None or not self._allowed.size:
            return type_pairs
        true, predicted = type_pairs.T
        allowed = self._allowed[true.clip(0)]
        right = allowed[np.arange(len(true)), predicted.clip(0)] & (predicted >= 0)
        return np.column_stack(
            [np.where(true < 0, true, np.where(right, predicted, allowed.argmax(1))), predicted]
        )

    def pictures(self, maps: dict[str, list[TileMaps]], network: NucleiNetwork) -> dict[str, np.ndarray]:
        """For each set, the truth beside the prediction in the corner of one image."""
        pictures, corner = {}, (slice(512),) * 2
        for name, (image, *_) in self.images.items():
            labels = label_nuclei(maps[name][0], network.watershed, image.mpp)
            types = class_probabilities(maps[name][0], labels).argmax(1)
            single = np.where(image.types < len(network.class_names), image.types, UNKNOWN_TYPE)
            true = draw_outlines(image.rgb, image.labels, single, network.class_names)
            predicted = draw_outlines(image.rgb, labels, types, network.class_names)
            pictures[name] = np.hstack([true[corner], predicted[corner]])
        return pictures

    def tune(self, network: NucleiNetwork, progress: Progress | None = None) -> WatershedConfig:
        """The best thresholds, found by moving each in turn up or down for as long as that helps."""
        # Not every nucleus has a point, so points would teach it to find too few.
        maps = {
            name: [image_maps(network, image.rgb) for image in images]
            for name, images in self.images.items()
            if images[0].points is None
        }
        best = network.watershed
        if not maps:
            return best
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


def outline_score(scores: dict[str, dict[str, Any]]) -> float:
    """The mean over sets of `ValidationSets.score`'s PQ, or of F_d where all the sets are of points."""
    key = "pq" if any("pq" in summary for summary in scores.values()) else "f_d"
    return float(np.mean([summary[key] for summary in scores.values() if key in summary]))
