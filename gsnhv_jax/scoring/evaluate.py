"""Scores a model on labelled images."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import cv2
import numpy as np

from gsnhv_jax.classes import CONSEP_CLASSES, UNKNOWN_TYPE, class_mapping, common_classes
from gsnhv_jax.data.datasets import load_dataset
from gsnhv_jax.data.degradations import DEGRADATIONS
from gsnhv_jax.data.merged import without_clumps
from gsnhv_jax.data.samples import LabelledImage, Sample
from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.labels import compact_ids
from gsnhv_jax.nuclei.metrics import ImageScore, score_image
from gsnhv_jax.nuclei.point_metrics import pair_points
from gsnhv_jax.nuclei.segmenter import Segmenter
from gsnhv_jax.progress import Progress
from gsnhv_jax.scoring.output import check_replaceable, replacing
from gsnhv_jax.scoring.report import REPORT_FILE, write_score_report
from gsnhv_jax.scoring.scores import METRICS_FILE, Scores, class_notes
from gsnhv_jax.scoring.seen import seen_images


class Examiner:
    """Runs a model on labelled images, and expresses both sides in the classes that they have in common."""

    def __init__(self, segmenter: Segmenter, true_classes: tuple[str, ...], *, tta: bool = False) -> None:
        self._segmenter, self._tta = segmenter, tta
        predicted_classes = segmenter.network.description.class_names
        self.class_names = common_classes(true_classes, predicted_classes)
        self._notes = class_notes(true_classes, predicted_classes, self.class_names)
        self._true_type = np.append(class_mapping(true_classes, self.class_names), [UNKNOWN_TYPE])
        merged = class_mapping(segmenter.network.class_names, self.class_names)
        self._merge = merged[:, None] == np.arange(len(self.class_names))

    def compare(self, sample: Sample, degradation: str | None = None) -> tuple[LabelledImage, LabelledImage]:
        """The sample's truth, and the same image with the model's nuclei."""
        truth = without_clumps(sample.load())
        rgb, mpp = DEGRADATIONS[degradation](truth.rgb, truth.mpp) if degradation else (truth.rgb, truth.mpp)
        nuclei = self._segmenter(rgb, mpp, tta=self._tta, embeddings=False, any_stain=True)
        labels, types = nuclei.labels, np.full(len(nuclei), UNKNOWN_TYPE)
        if self.class_names:
            types = (nuclei.probabilities @ self._merge).argmax(axis=1)
        if labels.shape != truth.labels.shape:
            labels = cv2.resize(labels, truth.labels.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        labels, kept = compact_ids(labels)
        truth = replace(truth, types=self._true_type[truth.types])
        return truth, replace(truth, labels=labels, types=types[kept - 1], points=None, unsplit=None)

    def score(
        self, samples: Sequence[Sample], degradation: str | None = None, progress: Progress | None = None
    ) -> Scores:
        """Score the samples, as they are or after one of `DEGRADATIONS`."""
        images, notes = {}, list(self._notes)
        for sample in samples:
            true, found = self.compare(sample, degradation)
            sides = (found.labels, true.types, found.types)
            if true.points is None:
                images[sample.name] = score_image(true.labels, *sides, mpp=true.mpp, valid=true.valid)
            else:
                pairs = pair_points(true.points, *sides, mpp=true.mpp, valid=true.valid)
                images[sample.name] = ImageScore({}, pairs, typed=True)
            notes += [f"{sample.name}: {note}" for note in true.notes]
            if progress:
                progress(degradation or "scoring", len(images), len(samples))
        network = self._segmenter.network
        details = {"model": {"name": network.name, "fingerprint": network.fingerprint}, "tta": self._tta}
        return Scores(images, self.class_names, [], notes, details)


def evaluate(
    model: str | Path,
    data: str | Path,
    out: Path,
    *,
    mpp: float | None = None,
    classes: str | None = None,
    split: Literal["test", "train", "all"] | None = None,
    tta: bool = False,
    degraded: bool = False,
    progress: Progress | None = None,
) -> Scores:
    """Score a model, and write `metrics.json` and `report.html` into `out`.

    Args:
        model: a bundled name, a run's folder or an exported model.
        data, mpp: as for `load_dataset`.
        out: a folder other than a run's. Only unedited files of an earlier scoring are replaced.
        classes: the scheme for CoNSeP. By default the model's own if they fit, else the paper's.
        split: by default the test split, or all images where there is none, less any that the model was
            trained on. If that leaves none, they are all scored. A note says either.
        tta: average over flips and turns.
        degraded: also report the share of PQ that is kept under each of `DEGRADATIONS`.
        progress: called with a description, the images done and their number.
    """
    segmenter = Segmenter.load(model)
    names = segmenter.network.class_names
    classes = classes or ("all" if common_classes(CONSEP_CLASSES, names) == names else "paper")
    dataset = load_dataset(data, mpp=mpp, classes=classes, progress=progress)
    is_default_split, split = split is None, split or ("test" if dataset.test else "all")
    samples = {"test": dataset.test, "train": dataset.train, "all": dataset.train + dataset.test}[split]
    if not samples:
        raise InputError(f"{data} has no {split} split. Use `split=all`.")
    check_replaceable(out, (METRICS_FILE, REPORT_FILE))

    training = segmenter.network.description.training
    seen = set(seen_images(samples, dataset, training, Path(model).expanduser(), Path(data)))
    leave_out = is_default_split and "images" in training and len(seen) < len(samples)
    caution = f"The model was trained on or chosen by {len(seen)} of the {len(samples)} images, " + (
        "which are left out." if leave_out else "so these scores read higher than they will on new ones."
    )
    samples = [sample for sample in samples if not (leave_out and sample.name in seen)]

    examiner = Examiner(segmenter, dataset.class_names, tta=tta)
    scores = examiner.score(samples, progress=progress)
    details = scores.details | {"data": dataset.name, "split": split, "training_images": sorted(seen)}
    if degraded:
        key = scores.main_key
        clean = scores.overall()[key]
        each = {name: examiner.score(samples, name, progress).overall()[key] for name in DEGRADATIONS}
        details["degraded"] = {
            name: {key: value, "kept": value / clean if clean else None} for name, value in each.items()
        }
    notes = [*dataset.notes, *scores.notes, *([caution] if seen else [])]
    scores = replace(scores, unpaired=dataset.unpaired, notes=notes, details=details)
    title = f"{segmenter.network.name} on {dataset.name}"
    subtitle = f"{len(samples)} images ({split})" + (f". {caution}" if seen else "")
    with replacing(out, (METRICS_FILE, REPORT_FILE)):
        scores.write(out)
        write_score_report(out, title, subtitle, scores, samples, examiner.compare)
    return scores
