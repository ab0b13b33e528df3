"""From an image or a slide to its mitoses."""

from collections.abc import Generator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax.typing import DTypeLike

from gsnhv_jax.errors import InputError
from gsnhv_jax.mitosis.calibration import probabilities
from gsnhv_jax.mitosis.candidates import RoiNetwork, cut_crops, find_candidates, fit_to_slide, tile_grid
from gsnhv_jax.mitosis.classifiers import (
    FEATURE_CROP,
    classifier_module,
    judge_features,
    judge_pixels,
)
from gsnhv_jax.mitosis.config import INCEPTION
from gsnhv_jax.mitosis.description import MitosisDescription
from gsnhv_jax.mitosis.features.backbone import Backbone
from gsnhv_jax.mitosis.preprocess import Preprocessor
from gsnhv_jax.models.crop_classifiers import CropClassifier
from gsnhv_jax.models.roi_fcn import RoiFCN
from gsnhv_jax.models.runner import Precision, Runner, feeding_threads
from gsnhv_jax.models.saved import SavedModel, load_model
from gsnhv_jax.results.analysing import analyse
from gsnhv_jax.results.mitoses import Mitoses, candidate_table, check_counting
from gsnhv_jax.slides.base import Slide
from gsnhv_jax.slides.scaled import ScaledSlide
from gsnhv_jax.threads import ordered_map
from gsnhv_jax.tiling.grid import Tile
from gsnhv_jax.tiling.tissue import AnalysedArea

_COARSEST = 1.5  # Times the model's µm per pixel. Past it chromosomes blur away, and a count would be false.


class ScoredPoints(NamedTuple):
    """(N, 2) x, y in the input's pixels, and (N,) probabilities."""

    points: np.ndarray
    probabilities: np.ndarray

    @classmethod
    def join(cls, parts: list[ScoredPoints]) -> ScoredPoints:
        """All of `parts` in one."""
        empty = cls(np.empty((0, 2)), np.empty(0))
        return cls(*(np.concatenate(arrays) for arrays in zip(empty, *parts, strict=True)))


class MitosisDetector:
    """Finds mitoses in H&E. It writes nothing; `gsnhv_jax.detect_mitoses` stores results and can resume.

    Attributes:
        name, fingerprint: Of the saved model.
        description: Its scale, stages and thresholds.
        roi: The ROI network's Linen module and variables, if it has one.
        classifier, members: The second stage's Linen module, and each set of its variables that is averaged.

    Example:
        >>> from gsnhv_jax import sample_image
        >>> found = MitosisDetector.load()(sample_image(), mpp=0.5, threshold=0.5)
        >>> bool((found.probabilities >= 0.5).all())
        True
    """

    def __init__(
        self,
        model: SavedModel,
        backbone: str | Path | None = None,
        *,
        dtype: DTypeLike = "float32",
        precision: Precision | None = None,
    ) -> None:
        self.runner = Runner(dtype, precision)
        self.name, self.fingerprint = model.name, model.fingerprint
        self.description = about = MitosisDescription.from_json(model.description)
        variables = jax.tree.map(
            lambda x: x.astype(np.float32) if x.dtype == np.float16 else x, model.variables
        )
        self.roi = (
            RoiNetwork(RoiFCN(about.roi_widths), jax.device_put(variables["roi"]))
            if about.roi_widths
            else None
        )
        self.classifier = classifier_module(about.classifier, about.classifier_widths)
        self.members = list(jax.device_put(variables["members"]).values())
        self._backbone = Backbone(str(backbone or INCEPTION), self.runner) if about.backbone else None
        if self._backbone and self._backbone.fingerprint != about.backbone:
            raise InputError(
                f"{backbone or INCEPTION}: not the Inception-v4 weights that {model.name} was trained on; "
                "give those as `backbone=`"
            )

    @classmethod
    def load(
        cls,
        model: str | Path = "default",
        *,
        backbone: str | Path | None = None,
        dtype: DTypeLike = "float32",
        precision: Precision | None = None,
    ) -> Self:
        """`model` is a bundled model's name, a run's folder or a model file.

        A model with deep features also needs Inception-v4's weights: from Hugging Face, or from the
        folder `backbone`. The bundled model needs none. `dtype` and `precision` are as in `Segmenter.load`.
        """
        return cls(load_model(model, "mitosis"), backbone, dtype=dtype, precision=precision)

    def __call__(
        self,
        image: Any,
        mpp: float | None = None,
        *,
        roi: Any = None,
        tile: int | None = None,
        threshold: float | None = None,
        any_stain: bool = False,
    ) -> Any:
        """Find the `Mitoses`, the most certain first.

        Args:
            image, mpp, roi: As `Segmenter` takes them. A list or a batch gives a list.
            tile: The side of the kept part of each tile, in the model's pixels. Smaller needs less memory.
            threshold: The least probability, in place of the model's own. 0 gives every candidate.
            any_stain: Go on with what does not look like H&E, which is otherwise refused.
        """
        check_counting(threshold, None)
        least = self.description.threshold if threshold is None else threshold

        def search(slide: Slide, area: AnalysedArea) -> tuple[dict[str, Any], partial[Mitoses]]:
            found = ScoredPoints.join(list(TiledDetection(self, slide, area, tile).candidates()))
            return {"threshold": least, **self.runner.settings}, partial(
                Mitoses, candidate_table(*found, slide.width), least
            )

        return analyse(image, mpp, roi, any_stain=any_stain, model=self, search=search)

    def judge(self, rgb: np.ndarray, xy: np.ndarray, preprocessor: Preprocessor) -> np.ndarray:
        """The second stage's (N,) log-odds for N ≥ 1 positions in a recoloured image at the model's scale."""
        if isinstance(self.classifier, CropClassifier):
            crops = preprocessor.standardise(cut_crops(rgb, xy, self.classifier.side))
            return judge_pixels(self.classifier, self.members, crops, self.runner, self.description.views)

        from gsnhv_jax.mitosis.features.describe import describe_crops

        crops = cut_crops(rgb, xy, FEATURE_CROP)
        described = describe_crops(crops, preprocessor.standardise(crops), self._backbone)
        return judge_features(self.classifier, self.members, described, self.runner)


class TiledDetection:
    """One pass of a detector over the part of `slide` in `coverage`: for images and slides alike."""

    def __init__(
        self, detector: MitosisDetector, slide: Slide, coverage: AnalysedArea, tile: int | None = None
    ) -> None:
        about = detector.description
        if slide.mpp > _COARSEST * about.mpp:
            raise InputError(
                f"{slide.name}: at {slide.mpp:g} µm per pixel mitoses can't be told from dark nuclei; "
                f"use a scan of {_COARSEST * about.mpp:.2f} or finer (20x or 40x)"
            )
        self._detector, self._coverage = detector, coverage
        self.view = ScaledSlide(slide, about.mpp)

        def tiles(side: int | None) -> list[Tile]:
            grid = tile_grid(self.view.bounds, detector.roi, side)
            return grid.tiles(lambda core: coverage.trim(core, self.view.scale_xy))

        self.tiles = tiles(tile)
        # Always on the default tiles, so that their size cannot change the result.
        self._preprocessor = fit_to_slide(self.view, tiles(None) if tile else self.tiles, about.preprocess)

    def candidates(self, start: int = 0) -> Generator[ScoredPoints]:
        """Every candidate of each tile from number `start` on, with its probability."""
        with closing(ordered_map(self._search, self.tiles[start:], feeding_threads())) as found:
            yield from found

    def _search(self, tile: Tile) -> ScoredPoints:
        about = self._detector.description
        rgb = self._preprocessor.recolour(self.view.read(tile.window))
        xy, scores = find_candidates(
            rgb,
            tile,
            self._preprocessor,
            self._detector.roi,
            about.candidate_threshold,
            self._detector.runner,
        )
        points = xy * self.view.scale_xy
        counted = self._coverage.contains(*points.T)
        if not counted.any():
            return ScoredPoints.join([])
        odds = self._detector.judge(rgb, xy[counted] - tile.window[:2], self._preprocessor)
        evidence = np.column_stack([odds, scores[counted]])
        return ScoredPoints(points[counted], probabilities(evidence, np.array(about.weights)))
