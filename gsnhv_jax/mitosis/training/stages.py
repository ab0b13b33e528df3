"""The stages of training a mitosis detector. Each result is stored under a hash of all that decides it.

So a stopped run resumes at any stage, and folds and comparisons share whatever they have in common.
"""

import hashlib
import json
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import numpy as np

from gsnhv_jax.data.mitosis_sets import MitosisFrame
from gsnhv_jax.errors import InputError
from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.mitosis.calibration import split_cases
from gsnhv_jax.mitosis.candidates import Candidates, RoiNetwork, cut_crops, find_candidates, tile_grid
from gsnhv_jax.mitosis.classifiers import (
    FEATURE_CROP,
    classifier_module,
    join_features,
    judge_features,
    judge_pixels,
    pick_features,
)
from gsnhv_jax.mitosis.config import MitosisConfig
from gsnhv_jax.mitosis.features.backbone import Backbone
from gsnhv_jax.mitosis.features.describe import describe_crops
from gsnhv_jax.mitosis.features.seagull import select_features
from gsnhv_jax.mitosis.metrics import near
from gsnhv_jax.mitosis.timm_weights import locate_weights
from gsnhv_jax.mitosis.training.frames import read_frames, write_frames
from gsnhv_jax.mitosis.training.tasks import (
    AdditionsTask,
    FeatureTask,
    PixelTask,
    PreparedFrame,
    RoiTask,
    Sampler,
    Spots,
)
from gsnhv_jax.models.crop_classifiers import CropClassifier
from gsnhv_jax.models.inception import BackboneOutputs
from gsnhv_jax.models.roi_fcn import RoiFCN
from gsnhv_jax.models.saved import load_model, save_model
from gsnhv_jax.progress import Progress
from gsnhv_jax.threads import ordered_map
from gsnhv_jax.training.config import LoopConfig
from gsnhv_jax.training.loop import fit
from gsnhv_jax.training.task import Task

Cases = frozenset[str]
_BLOBS_PER_MM2 = 1000  # Dark nuclei around which the ROI network's patches without a mitosis are cut.
_STOPPING_FRAMES = 6  # One training frame in this many chooses the checkpoint of the feature networks.
_CROPS_AT_ONCE = 256


class Stages:
    """One detector's stages on the training `frames`, stored in `folder`."""

    def __init__(
        self,
        config: MitosisConfig,
        frames: Sequence[MitosisFrame],
        folder: Path,
        progress: Progress | None = None,
    ) -> None:
        self.config, self.folder, self._labelled = config, folder, frames
        self._progress = progress or (lambda stage, done, total: None)
        self._mitoses: Counter[str] = Counter()
        for frame in frames:
            self._mitoses[frame.case] += len(frame.mitoses)
        self.cases = frozenset(self._mitoses)
        self.module = classifier_module(config.classifier.kind, config.classifier.widths)

        self._frames_key = [config.mpp, config.preprocess]
        roi = config.roi if config.roi.enabled else None
        self._candidates_key = [*self._frames_key, roi, config.candidates_per_mm2]
        self._features_key = [*self._candidates_key, config.deep.enabled and config.deep.backbone]

    def split(self, folds: int) -> list[Cases]:
        """The training cases in groups."""
        return split_cases(self._mitoses, folds)

    @cached_property
    def frames(self) -> list[PreparedFrame]:
        """Stage 1: the frames, rescaled and preprocessed."""

        def write(folder: Path) -> dict:
            def done(count: int) -> None:
                self._progress("preprocessing", count, len(self._labelled))

            return write_frames(folder, self._labelled, self.config.mpp, self.config.preprocess, done)

        rows = self._stored("frames", self._frames_key, write)
        return read_frames(self._folder("frames", self._frames_key), self._labelled, rows)

    def roi_network(self, cases: Cases) -> RoiNetwork | None:
        """Stage 2: the ROI network, trained on `cases`."""
        config = self.config.roi
        if not config.enabled:
            return None

        def train(folder: Path) -> dict:
            task = RoiTask(config, self.frames, self._patch_centres, self.rows(self._patch_centres, cases))
            return self._fit("ROI network", task, config.loop, folder)

        variables = self._stored("roi", [*self._frames_key, config, sorted(cases)], train)
        return RoiNetwork(RoiFCN(config.widths), jax.device_put(variables))

    @cached_property
    def candidates(self) -> Spots:
        """Every frame's candidates, each from a network that never saw the frame's case."""

        def find(_: Path) -> dict:
            groups = self.split(self.config.roi.folds) if self.config.roi.enabled else [self.cases]
            found = [
                self._peaks(self.roi_network(self.cases - held), held, self.config.candidates_per_mm2)
                for held in groups
            ]
            return _joined(found)

        found = self._stored("candidates", self._candidates_key, find)
        found = {name: array[np.argsort(found["frame"], kind="stable")] for name, array in found.items()}
        labels = [
            near(found["xy"][found["frame"] == index], frame.mitoses, self.config.match_um / frame.mpp)
            for index, frame in enumerate(self.frames)
        ]
        return Spots(label=np.concatenate(labels), **found)

    def candidate_threshold(self) -> float:
        """The score above which the final ROI network gives the wanted density of candidates."""

        def find(_: Path) -> dict:
            found = self._peaks(self.roi_network(self.cases), self.cases, self.config.candidates_per_mm2)
            return {"threshold": found["score"].min()}

        return float(self._stored("threshold", self._candidates_key, find)["threshold"])

    @cached_property
    def backbone(self) -> Backbone | None:
        """The frozen Inception-v4, if this detector uses it."""
        wanted = self.config.deep.enabled and not self.config.classifier.sees_pixels
        return Backbone(self.config.deep.backbone) if wanted else None

    @cached_property
    def pretrained(self) -> Path | None:
        """The file of ImageNet weights that the classifier starts from, if it does."""
        config = self.config.classifier
        return locate_weights(config.pretrained) if config.kind == "resnet" else None

    @cached_property
    def described(self) -> dict:
        """Stages 3 and 4: each candidate's hand-made features, and the backbone's outputs."""

        def describe(_: Path) -> dict:
            rows = np.arange(len(self.candidates.frame))
            return _joined(
                [describe_crops(*crops, self.backbone) for crops in self._crops(rows, FEATURE_CROP)]
            )

        return self._stored("features", self._features_key, describe)

    def classifier(self, cases: Cases) -> dict:
        """Stages 5 and 6: all that is fitted to the candidates of `cases`."""
        config, spots = self.config, self.candidates
        rows = self.rows(spots, cases)
        if spots.label[rows].all() or not spots.label[rows].any():
            raise InputError(
                f"the candidates in cases {sorted(cases)} are all of one kind; add cases with mitoses, "
                "or raise roi.loop.steps and candidates_per_mm2"
            )
        fitted_on = [sorted(cases), config.match_um]
        if isinstance(self.module, CropClassifier):
            task = PixelTask(self.module, config.classifier, self.frames, spots, rows, self.pretrained)
            return self._stored(
                "classifier",
                [*self._candidates_key, *fitted_on, config.classifier],
                lambda out: self._fit("classifier", task, config.classifier.loop, out),
            )

        stopping = spots.frame[rows] % _STOPPING_FRAMES == _STOPPING_FRAMES - 1
        sampler, held = Sampler(self.frames, spots, rows[~stopping]), rows[stopping]
        member, key = {}, [*self._features_key, *fitted_on]
        if config.deep.enabled:
            outputs = BackboneOutputs(**self.described["backbone"])
            additions = AdditionsTask(outputs, spots.label, sampler, held, config.deep.auxiliary_weight)
            key.append(config.deep)
            member["additions"] = self._stored(
                "additions",
                key,
                lambda out: self._fit("Inception additions", additions, config.deep.loop, out),
            )
        features = join_features(self.described, member.get("additions"))
        key += [config.selection, config.classifier.loop.seed]
        member["selection"] = self._stored(
            "selection", key, lambda _: self._select(features, rows[~stopping])
        )
        last = FeatureTask(
            self.module, pick_features(features, member["selection"]), spots.label, sampler, held
        )
        member["classifier"] = self._stored(
            "classifier",
            [*key, config.classifier.kind, config.classifier.loop],
            lambda out: self._fit("classifier", last, config.classifier.loop, out),
        )
        return member

    def held_out_odds(self, held: Cases) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the candidates in `held`, and their log-odds from the other cases' classifier."""
        members, rows = [self.classifier(self.cases - held)], self.rows(self.candidates, held)
        if not len(rows):
            return rows, np.empty(0)
        if isinstance(self.module, CropClassifier):
            crops = self._crops(rows, self.module.side)
            return rows, np.concatenate([judge_pixels(self.module, members, pixels) for _, pixels in crops])
        return rows, judge_features(
            self.module, members, jax.tree.map(lambda array: array[rows], self.described)
        )

    @cached_property
    def _patch_centres(self) -> Spots:
        """The mitoses, the labelled look-alikes as the hardest negatives, and the darkest other nuclei."""
        parts = [
            self._stored("blobs", self._frames_key, lambda _: self._peaks(None, self.cases, _BLOBS_PER_MM2))
        ]
        parts[0]["label"] = np.zeros(len(parts[0]["frame"]), bool)
        for index, frame in enumerate(self.frames):
            xy = np.vstack([frame.mitoses, frame.lookalikes])
            label = np.arange(len(xy)) < len(frame.mitoses)
            parts.append(
                {
                    "frame": np.full(len(xy), index),
                    "xy": xy,
                    "score": np.full(len(xy), np.inf),
                    "label": label,
                }
            )
        return Spots(**_joined(parts))

    def _peaks(self, network: RoiNetwork | None, cases: Cases, per_mm2: float) -> dict[str, np.ndarray]:
        """The highest peaks in the frames of `cases`, `per_mm2` of them on average."""
        frames = {index: frame for index, frame in enumerate(self.frames) if frame.case in cases}

        def search(frame: PreparedFrame) -> Candidates:
            tiles = tile_grid(Box(0, 0, *frame.rgb.shape[1::-1]), network).tiles()
            return _joined(
                [find_candidates(frame.rgb[t.window.slices], t, frame.preprocessor, network) for t in tiles]
            )

        parts = []
        for index, (xy, scores) in zip(frames, ordered_map(search, frames.values()), strict=True):
            parts.append({"frame": np.full(len(xy), index), "xy": xy, "score": scores})
            self._progress("finding candidates", len(parts), len(frames))
        found = _joined(parts)
        area_mm2 = sum(frame.rgb.size / 3 * (frame.mpp / 1000) ** 2 for frame in frames.values())
        highest = np.sort(np.argsort(-found["score"], kind="stable")[: int(np.ceil(per_mm2 * area_mm2))])
        return {name: array[highest] for name, array in found.items()}

    def _crops(self, rows: np.ndarray, side: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The crops of the candidates in `rows`, in batches: as uint8, and standardised."""
        for start in range(0, len(rows), _CROPS_AT_ONCE):
            batch, parts = rows[start : start + _CROPS_AT_ONCE], []
            for index in np.unique(self.candidates.frame[batch]):
                frame = self.frames[index]
                crops = cut_crops(
                    frame.rgb, self.candidates.xy[batch[self.candidates.frame[batch] == index]], side
                )
                parts.append((crops, frame.preprocessor.standardise(crops)))
            yield _joined(parts)
            self._progress("reading candidates", start + len(batch), len(rows))

    def _select(self, features: np.ndarray, rows: np.ndarray) -> dict[str, np.ndarray]:
        mean, deviation = features[rows].mean(axis=0), features[rows].std(axis=0) + np.float32(1e-6)
        cases = np.array([frame.case for frame in self.frames])[self.candidates.frame[rows]]
        # The search validates across cases, or across frames where there is only one case.
        folds = cases if len(set(cases)) > 1 else self.candidates.frame[rows] % 2
        standardised = ((features[rows] - mean) / deviation).clip(-5, 5)
        seed = self.config.classifier.loop.seed
        columns = select_features(
            standardised, self.candidates.label[rows], folds, self.config.selection, seed
        )
        # Repeating some up to a round number fills the last token, and lets folds share compiled code.
        columns = np.resize(columns, max(-(-len(columns) // 64), 1) * 64)
        return {"columns": columns, "mean": mean[columns], "deviation": deviation[columns]}

    def rows(self, spots: Spots, cases: Cases) -> np.ndarray:
        """The indices of the `spots` that lie in `cases`."""
        return np.flatnonzero(np.array([frame.case in cases for frame in self.frames])[spots.frame])

    def _fit(self, name: str, task: Task, loop: LoopConfig, folder: Path) -> dict:
        return fit(
            task, loop, folder, lambda state, done, total: self._progress(f"{name}: {state}", done, total)
        )

    def _folder(self, stage: str, key: list) -> Path:
        return (
            self.folder
            / f"{stage}-{hashlib.sha256(json.dumps(key, default=asdict).encode()).hexdigest()[:10]}"
        )

    def _stored(self, stage: str, key: list, compute: Callable[[Path], dict]) -> dict:
        """The arrays that `compute` returns, given a folder to work in. It runs only if they are absent."""
        folder = self._folder(stage, key)
        path = folder / "result.safetensors"
        if not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            save_model(path, "stage", {"key": json.loads(json.dumps(key, default=asdict))}, compute(folder))
            shutil.rmtree(folder / "checkpoints", ignore_errors=True)
        return load_model(path, "stage").variables


def _joined(parts: Sequence[Any]) -> Any:
    """Concatenate like trees of arrays."""
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)
