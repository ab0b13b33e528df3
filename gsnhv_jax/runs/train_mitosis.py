"""A mitosis training run: from a folder of labelled frames to a saved detector and its scores."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from gsnhv_jax.atomic import write_json
from gsnhv_jax.data.mitosis_mixture import Cases, case_marks, hold_out, listed_cases, load_mixture
from gsnhv_jax.data.mitosis_sets import MitosisFrame, MitosisSet
from gsnhv_jax.errors import InputError
from gsnhv_jax.mitosis.classifiers import VIEWS
from gsnhv_jax.mitosis.config import MitosisConfig
from gsnhv_jax.mitosis.description import MitosisDescription
from gsnhv_jax.mitosis.detector import MitosisDetector
from gsnhv_jax.mitosis.training.cache import StageCache, setting_names
from gsnhv_jax.mitosis.training.classifier import Classifier
from gsnhv_jax.mitosis.training.proposals import Proposals
from gsnhv_jax.mitosis.training.start import Start, load_start
from gsnhv_jax.mitosis.training.validation import Calibration, HeldOutEvidence, comparisons
from gsnhv_jax.models.saved import MODEL_FILE, save_model
from gsnhv_jax.progress import Progress
from gsnhv_jax.runtime import reuse_freed_memory
from gsnhv_jax.scoring.mitoses import score_detector
from gsnhv_jax.scoring.scores import METRICS_FILE
from gsnhv_jax.training.run_folder import CONFIG_FILE, claim_run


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
        The content of `metrics.json`: "threshold", "validation" or "cross_validation", and perhaps
        "comparisons" and "test". Of several hosts, all but the first return nothing.
    """
    out = Path(out)
    reuse_freed_memory()
    stored = _stored_settings(out)
    config = _as_started(config, stored)
    data, start = _load(config, tell), load_start(config)
    marks = case_marks(data.train)
    held = _held_out(config, data.train, marks, start)
    names = setting_names(config, stored)
    cache = StageCache(out / "stages", progress or (lambda stage, done, total: None), names)
    classifier = Classifier(proposals := Proposals(config, data.train, cache, held, start))
    # Weights that can't be had should stop the run before it has cost anything.
    _ = classifier.backbone, classifier.pretrained

    with claim_run(out, _settings(config, data.train, start)):
        finished = _finished_scores(out)
        metrics = dict(finished) or _train(classifier, marks, out / MODEL_FILE, tell)
        groups = proposals.split(config.comparison_folds) if config.comparison_folds else []
        if groups and len(groups) != len(
            finished.get("comparisons", {}).get("as configured", {}).get("folds", ())
        ):
            metrics["comparisons"] = {}
            for name, variant in comparisons(config).items():
                tell(f"Comparison: {name}")
                other = Classifier(Proposals(variant, data.train, cache))
                metrics["comparisons"][name] = HeldOutEvidence(other, groups).cross_validate()
        if jax.process_index():
            return {}
        detector = MitosisDetector.load(out, backbone=config.deep.backbone)
        validation = [frame for frame in data.train if frame.case in held and frame.kind != "unlabelled"]
        for name, frames in (("validation", validation), ("test", data.test if test else [])):
            if frames and name not in metrics:
                metrics[name] = score_detector(detector, frames, match_um=config.match_um, progress=progress)
        if metrics != finished:
            write_json(out / METRICS_FILE, metrics)
    return metrics


def _finished_scores(out: Path) -> dict[str, Any]:
    """Those of a finished run, which only gains what it lacks: someone may have edited its files."""
    path = out / METRICS_FILE
    if not (path.exists() and (out / MODEL_FILE).exists()):
        return {}
    try:
        return dict(json.loads(path.read_bytes()))
    except ValueError, TypeError:
        raise InputError(f"{path}: not a run's scores; move it away to have them written again") from None


def _train(
    classifier: Classifier, marks: dict[str, set[str]], path: Path, tell: Callable[[str], None]
) -> dict[str, Any]:
    """Train, calibrate and save the detector. Returns its threshold, and any cross-validation's scores."""
    proposals, held = classifier.proposals, classifier.proposals.held
    groups = [held] if held else proposals.split(proposals.config.folds)
    tell(f"Holding out {len(held)} cases" if held else f"Cross-validating on {len(groups)} groups of cases")
    evidence = HeldOutEvidence(classifier, groups)
    calibration = evidence.calibrate()
    _save(classifier, calibration, marks, path)
    return {"threshold": calibration.threshold} | (
        {} if held else {"cross_validation": evidence.cross_validate()}
    )


def _load(config: MitosisConfig, tell: Callable[[str], None]) -> MitosisSet:
    data = load_mixture(config.data)
    for name in config.data.named_sets():
        for side, of_side in (("training", data.train), ("test", data.test)):
            if frames := [frame for frame in of_side if frame.source == name]:
                cases, mitoses = {frame.case for frame in frames}, sum(len(frame.mitoses) for frame in frames)
                labels = "no labels" if frames[0].kind == "unlabelled" else f"{mitoses:,} mitoses"
                tell(f"{name}, {side}: {labels} in {len(frames):,} images of {len(cases)} cases")
    if data.unpaired:
        tell(f"Left out for want of labels: {len(data.unpaired):,} images, such as {data.unpaired[0]}")
    if len({frame.case for frame in data.train if len(frame.mitoses)}) < 2:
        raise InputError(
            f"{config.data.path or 'the data'}: thresholds are set on held-out cases, so two training cases "
            "with mitoses are needed at least; give each patient a folder"
        )
    return data


def _held_out(
    config: MitosisConfig, frames: Sequence[MitosisFrame], marks: dict[str, set[str]], start: Start
) -> Cases:
    learnt, held = listed_cases(marks, start.learnt), listed_cases(marks, start.held_out)
    if not config.folds:
        return hold_out(frames, config.data, held_before=held - learnt, learnt_before=learnt)
    if learnt:
        raise InputError(
            f"{config.init or config.partner}: learnt from case {min(learnt)}, which no fold can score; "
            "use `folds=0`"
        )
    return frozenset()


def _settings(config: MitosisConfig, frames: Sequence[MitosisFrame], start: Start) -> dict[str, Any]:
    """The content of files stands for their place, and more comparisons change nothing that is there."""
    settings = asdict(config)
    del settings["data"]["path"], settings["data"]["root"], settings["comparison_folds"]
    for entry in settings["data"]["sets"]:
        del entry["path"]
    return settings | {
        "init": start.fingerprint,
        "partner": start.partner_fingerprint,
        "training_frames": _digest(frames),
    }


def _stored_settings(out: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((out / CONFIG_FILE).read_bytes())["settings"])
    except OSError, ValueError, KeyError, TypeError:  # A new run, or a folder that `claim_run` will refuse.
        return {}


def _as_started(config: MitosisConfig, stored: dict[str, Any]) -> MitosisConfig:
    """A run from before there were rounds had other defaults. It keeps them wherever `config` has today's."""
    if "roi" not in stored or "rounds" in stored["roi"]:
        return config

    def restored(given: Any, default: Any, old: Any) -> Any:
        if not is_dataclass(given) or isinstance(given, type):
            return given if given != default else tuple(old) if isinstance(old, list) else old
        names = [field.name for field in fields(given) if field.name in old]
        return replace(given, **{n: restored(getattr(given, n), getattr(default, n), old[n]) for n in names})

    added = {"roi": {"rounds": 1, "transplant": 0.0, "mosaic": 1}, "classifier": {"rounds": 1}}
    return restored(
        config, MitosisConfig(), stored | {name: stored[name] | new for name, new in added.items()}
    )


def _save(classifier: Classifier, calibration: Calibration, marks: dict[str, set[str]], path: Path) -> None:
    proposals = classifier.proposals
    config, learnt, start = proposals.config, proposals.learnt, proposals.start
    roi = proposals.network(learnt)
    left_out = [frozenset(), *(proposals.split(config.folds) if config.classifier.ensemble else [])]
    trained = [classifier.member(learnt - held) for held in left_out]
    members = {str(index): member for index, member in enumerate([*trained, *start.partners])}
    description = MitosisDescription(
        mpp=config.mpp,
        preprocess=config.preprocess,
        roi_widths=config.roi.widths if roi else (),
        candidate_threshold=proposals.threshold(),
        classifier=config.classifier.kind,
        classifier_widths=(),
        backbone=classifier.backbone.fingerprint if classifier.backbone else None,
        weights=tuple(calibration.weights.tolist()),
        threshold=calibration.threshold,
        views=VIEWS,
        training={
            "cases": len(learnt),
            "frames": sum(frame.listed.case in learnt for frame in proposals.frames),
            "init": start.fingerprint,
            "partner": start.partner_fingerprint,
            "learnt": sorted({*start.learnt, *(min(marks[case]) for case in learnt)}),
            "held_out": sorted({*start.held_out, *(min(marks[case]) for case in proposals.held)}),
        },
    )
    variables = {"members": members, **({"roi": roi.variables} if roi else {})}
    # Convolution kernels are nearly all of the file, and a batch norm follows each: half precision is ample.
    halved = jax.tree.map(lambda array: np.asarray(array, np.float16 if array.ndim == 4 else None), variables)
    if jax.process_index() == 0:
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
