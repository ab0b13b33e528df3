"""The second stage in training: a ResNet on the candidates' pixels, or the paper's path through features."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import jax
import numpy as np

from gsnhv_jax.data.mitosis_mixture import Cases
from gsnhv_jax.errors import InputError
from gsnhv_jax.mitosis.classifiers import (
    FEATURE_CROP,
    classifier_module,
    join_features,
    judge_features,
    judge_pixels,
    log_odds,
    pick_features,
    predict,
)
from gsnhv_jax.mitosis.features.backbone import Backbone
from gsnhv_jax.mitosis.features.describe import describe_crops
from gsnhv_jax.mitosis.features.seagull import select_features
from gsnhv_jax.mitosis.timm_weights import locate_weights
from gsnhv_jax.mitosis.training.cache import Arrays, Key, joined
from gsnhv_jax.mitosis.training.proposals import Proposals
from gsnhv_jax.mitosis.training.spots import Sampler
from gsnhv_jax.mitosis.training.tasks import AdditionsTask, FeatureTask, PixelTask
from gsnhv_jax.models.crop_classifiers import CropResNet
from gsnhv_jax.models.inception import BackboneOutputs
from gsnhv_jax.models.runner import Runner
from gsnhv_jax.training.task import Variables

_STOPPING_FRAMES = 6  # One training frame in this many chooses the checkpoint of the feature networks.
_CROPS_AT_ONCE = 256


class Classifier:
    """Fits the configured classifier to the candidates of any group of cases."""

    def __init__(self, proposals: Proposals) -> None:
        self.proposals, self._config, self._cache = proposals, proposals.config, proposals.cache
        self._module = classifier_module(self._config.classifier.kind, ())
        deep = self._config.deep
        self._features_key: Key = [*proposals.key, deep.enabled and deep.backbone]

    @cached_property
    def backbone(self) -> Backbone | None:
        """The frozen Inception-v4, if this detector uses it."""
        wanted = self._config.deep.enabled and not self._config.classifier.sees_pixels
        return Backbone(self._config.deep.backbone) if wanted else None

    @cached_property
    def pretrained(self) -> Path | None:
        """The file of ImageNet weights that the classifier starts from, if it does."""
        config = self._config.classifier
        return locate_weights(config.pretrained) if config.sees_pixels and not self._config.init else None

    @cached_property
    def described(self) -> Arrays:
        """Each candidate's hand-made features, and the backbone's outputs."""

        def describe(_: Path) -> Arrays:
            rows = np.arange(len(self.proposals.candidates.frame))
            return joined(
                [describe_crops(*crops, self.backbone) for crops in self._crops(rows, FEATURE_CROP)]
            )

        return self._cache.stored("features", self._features_key, describe)

    def member(self, cases: Cases) -> Variables:
        """All that is fitted to the candidates of `cases`."""
        spots = self.proposals.candidates
        rows = spots.rows(self.proposals.frames, cases)
        if spots.label[rows].all() or not spots.label[rows].any():
            raise InputError(
                f"the candidates in cases {sorted(cases)[:12]} are all of one kind; add cases with mitoses, "
                "or raise roi.loop.steps and candidates_per_mm2"
            )
        fitted_on = [sorted(cases), self._config.match_um]
        if not self._config.classifier.sees_pixels:
            return self._on_features(rows, [*self._features_key, *fitted_on])
        key = [*self.proposals.key, *fitted_on, self._config.classifier]
        variables = self._round(0, self.proposals.start.classifier, rows, key)
        for number in range(1, self._config.classifier.rounds):
            variables = self._round(number, variables, rows, [*key, number])
        return variables

    def held_out_odds(self, held: Cases) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the candidates in `held`, and their log-odds from the other cases' classifier."""
        members = [self.member(self.proposals.cases - held), *self.proposals.start.partners]
        rows = self.proposals.candidates.rows(self.proposals.frames, held)
        if not len(rows):
            return rows, np.empty(0)
        if self._config.classifier.sees_pixels:
            crops, runner = self._crops(rows, CropResNet.side), Runner()
            odds = [judge_pixels(self._module, members, pixels, runner) for _, pixels in crops]
            return rows, np.concatenate(odds)
        described = jax.tree.map(lambda array: array[rows], self.described)
        return rows, judge_features(self._module, members, described)

    def _round(self, number: int, last: Variables | None, rows: np.ndarray, key: Key) -> Variables:
        """Train the ResNet on from `last`, most on the negatives that it scores highest."""
        config, frames, spots = self._config.classifier, self.proposals.frames, self.proposals.candidates

        def rescore(variables: Variables) -> Arrays:
            score, negatives = spots.score.copy(), rows[~spots.label[rows]]
            crops, runner = self._crops(negatives, CropResNet.side), Runner()
            logits = [predict(self._module, variables, pixels, size=32, runner=runner) for _, pixels in crops]
            score[negatives] = log_odds(np.concatenate(logits))
            return {"score": score}

        def task() -> PixelTask:
            ranked = (
                replace(spots, **self._cache.stored("mined", key, lambda _: rescore(last))) if last else spots
            )
            sampler = Sampler(
                frames, ranked, rows, mined=last is not None, frame_negatives=config.frame_negatives
            )
            return PixelTask(config, frames, spots, sampler, last or self.pretrained)

        loop = self.proposals.start.loop(config.loop, number)
        return self._cache.trained("classifier", key, f"classifier, round {number + 1}", task, loop)

    def _on_features(self, rows: np.ndarray, key: Key) -> Variables:
        config, spots = self._config, self.proposals.candidates
        stopping = spots.frame[rows] % _STOPPING_FRAMES == _STOPPING_FRAMES - 1
        sampler, held = Sampler(self.proposals.frames, spots, rows[~stopping]), rows[stopping]
        member = {}
        if config.deep.enabled:
            outputs, key = BackboneOutputs(**self.described["backbone"]), [*key, config.deep]
            member["additions"] = self._cache.trained(
                "additions",
                key,
                "Inception additions",
                lambda: AdditionsTask(outputs, spots.label, sampler, held, config.deep.auxiliary_weight),
                config.deep.loop,
            )
        features = join_features(self.described, member.get("additions"))
        key = [*key, config.selection, config.classifier.loop.seed]
        member["selection"] = self._cache.stored(
            "selection", key, lambda _: self._select(features, rows[~stopping])
        )
        picked = pick_features(features, member["selection"])
        member["classifier"] = self._cache.trained(
            "classifier",
            [*key, config.classifier.kind, config.classifier.loop],
            "classifier",
            lambda: FeatureTask(self._module, picked, spots.label, sampler, held),
            config.classifier.loop,
        )
        return member

    def _crops(self, rows: np.ndarray, side: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The crops of the candidates in `rows`, in batches: as uint8, and standardised."""
        spots = self.proposals.candidates
        for start in range(0, len(rows), _CROPS_AT_ONCE):
            batch = rows[start : start + _CROPS_AT_ONCE]
            frames = [self.proposals.frames[index] for index in spots.frame[batch]]
            crops = [frame.around(xy, side) for frame, xy in zip(frames, spots.xy[batch], strict=True)]
            pixels = [frame.preprocessor.standardise(crop) for frame, crop in zip(frames, crops, strict=True)]
            yield np.stack(crops), np.stack(pixels)
            self._cache.progress("reading candidates", start + len(batch), len(rows))

    def _select(self, features: np.ndarray, rows: np.ndarray) -> Arrays:
        spots, config = self.proposals.candidates, self._config
        mean, deviation = features[rows].mean(axis=0), features[rows].std(axis=0) + np.float32(1e-6)
        cases = np.array([frame.listed.case for frame in self.proposals.frames])[spots.frame[rows]]
        # The search validates across cases, or across frames where there is only one case.
        folds = cases if len(set(cases)) > 1 else spots.frame[rows] % 2
        standardised = ((features[rows] - mean) / deviation).clip(-5, 5)
        columns = select_features(
            standardised, spots.label[rows], folds, config.selection, config.classifier.loop.seed
        )
        # Repeating some up to a round number fills the last token, and lets folds share compiled code.
        columns = np.resize(columns, max(-(-len(columns) // 64), 1) * 64)
        return {"columns": columns, "mean": mean[columns], "deviation": deviation[columns]}
