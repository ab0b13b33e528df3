"""A mitosis training run: from a folder of labelled frames to a saved detector and its scores."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

import jax
import numpy as np

from gsnhv_jax.atomic import write_json
from gsnhv_jax.data.mitosis_sets import MitosisFrame, MitosisSet, load_mitosis_set
from gsnhv_jax.errors import InputError
from gsnhv_jax.mitosis.config import MitosisConfig
from gsnhv_jax.mitosis.description import MitosisDescription
from gsnhv_jax.mitosis.detector import MitosisDetector
from gsnhv_jax.mitosis.training.stages import Stages
from gsnhv_jax.mitosis.training.validation import CrossValidation, comparisons, cross_validate
from gsnhv_jax.models.saved import MODEL_FILE, save_model
from gsnhv_jax.progress import Progress
from gsnhv_jax.runtime import reuse_freed_memory
from gsnhv_jax.scoring.mitoses import score_detector
from gsnhv_jax.scoring.scores import METRICS_FILE
from gsnhv_jax.training.run_folder import claim_run


def train_mitosis(
    config: MitosisConfig,
    out: str | Path,
    *,
    test: bool = True,
    progress: Progress | None = None,
    tell: Callable[[str], None] = lambda message: None,
) -> dict:
    """Train every stage in the folder `out`, or resume there. Leaves `model.safetensors` and `metrics.json`.

    Args:
        config: The settings.
        out: A new or empty folder, or a run with the same settings and data.
        test: Score the test cases at the end. Leave it off while you are still choosing settings.
        progress: Called with a description, the work done and the total.
        tell: Called with what was found in the data, and as each part starts.

    Returns:
        The content of `metrics.json`: "cross_validation", and perhaps "comparisons" and "test".
    """
    out = Path(out)
    reuse_freed_memory()
    data = _load(config, tell)
    settings = asdict(config)
    # The frames' content stands for their place, and more comparisons change nothing that is there.
    del settings["data"]["path"], settings["comparison_folds"]
    stages = Stages(config, data.train, out / "stages", progress)
    # Weights that can't be had should stop the run before it has cost anything.
    _ = stages.backbone, stages.pretrained

    with claim_run(out, settings | {"training_frames": _digest(data.train)}):
        tell(f"Cross-validating on {len(stages.split(config.folds))} groups of cases")
        validation = cross_validate(stages, config.folds)
        tell("Training on all cases")
        _save(stages, validation, out / MODEL_FILE)
        metrics = {"threshold": validation.threshold, "cross_validation": validation.scores}
        for name, variant in comparisons(config).items() if config.comparison_folds else ():
            tell(f"Comparison: {name}")
            compared = cross_validate(
                Stages(variant, data.train, stages.folder, progress), config.comparison_folds
            )
            metrics.setdefault("comparisons", {})[name] = compared.scores  # type: ignore[index]
        if test and data.test:
            detector = MitosisDetector.load(out, backbone=config.deep.backbone)
            metrics["test"] = score_detector(detector, data.test, match_um=config.match_um, progress=progress)
        write_json(out / METRICS_FILE, metrics)
    return metrics


def _load(config: MitosisConfig, tell: Callable[[str], None]) -> MitosisSet:
    if config.data.path is None:
        raise InputError("no frames to train on; give their folder with --data.path")
    data = load_mitosis_set(config.data.path, mpp=config.data.mpp, test_cases=config.data.test_cases)
    for name, frames in (("Training", data.train), ("Test", data.test)):
        cases, mitoses = {frame.case for frame in frames}, sum(len(frame.mitoses) for frame in frames)
        tell(f"{name}: {mitoses:,} mitoses in {len(frames):,} frames of {len(cases)} cases")
    if data.unpaired:
        tell(f"Left out for want of labels: {len(data.unpaired):,} images, such as {data.unpaired[0]}")
    if len({frame.case for frame in data.train if len(frame.mitoses)}) < 2:
        raise InputError(
            f"{config.data.path}: thresholds are set on held-out cases, so two training cases with mitoses "
            "are needed at least; give each patient a folder"
        )
    return data


def _save(stages: Stages, validation: CrossValidation, path: Path) -> None:
    config, roi = stages.config, stages.roi_network(stages.cases)
    left_out = [frozenset(), *(stages.split(config.folds) if config.classifier.ensemble else [])]
    members = {str(index): stages.classifier(stages.cases - held) for index, held in enumerate(left_out)}
    description = MitosisDescription(
        mpp=config.mpp,
        preprocess=config.preprocess,
        roi_widths=config.roi.widths if roi else (),
        candidate_threshold=stages.candidate_threshold(),
        classifier=config.classifier.kind,
        classifier_widths=config.classifier.widths,
        backbone=stages.backbone.fingerprint if stages.backbone else None,
        weights=tuple(validation.weights.tolist()),
        threshold=validation.threshold,
        training={"cases": len(stages.cases), "frames": len(stages.frames)},
    )
    variables = {"members": members, **({"roi": roi.variables} if roi else {})}
    # Convolution kernels are nearly all of the file, and a batch norm follows each: half precision is ample.
    halved = jax.tree.map(lambda array: np.asarray(array, np.float16 if array.ndim == 4 else None), variables)
    save_model(path, "mitosis", description.to_json(), halved)


def _digest(frames: Sequence[MitosisFrame]) -> str:
    digest = hashlib.sha256()
    for frame in frames:
        digest.update(
            repr(
                (frame.name, frame.case, frame.mpp, frame.mitoses.tolist(), frame.lookalikes.tolist())
            ).encode()
        )
        digest.update(frame.path.read_bytes())
    return digest.hexdigest()[:16]
