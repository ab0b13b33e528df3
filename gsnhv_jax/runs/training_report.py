"""What a training run shows of its data before it starts, and of its model when it ends."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gsnhv_jax.data.samples import Dataset, LabelledImage, Sample
from gsnhv_jax.errors import InputError
from gsnhv_jax.nuclei.segmenter import Segmenter
from gsnhv_jax.progress import Progress
from gsnhv_jax.reports.page import Curves, Picture, Section, Table, write_report
from gsnhv_jax.scoring.evaluate import Examiner
from gsnhv_jax.scoring.report import REPORT_FILE, class_legend, notes_section, outlined, write_score_report
from gsnhv_jax.scoring.scores import METRIC_NAMES
from gsnhv_jax.threads import ordered_map
from gsnhv_jax.training.log import read_log

DATA_FILE = "data.html"
_SHEET_IMAGES, _SHEET_SIDE = 24, 384
_LINES_SHOWN = 8  # Of notes and of unpaired files. The page has them all.
# The median nucleus of the public sets is 4 to 6 µm across, so outside this the scale is likely wrong.
_USUAL_DIAMETER_UM = (3.0, 9.0)
_CURVES = {
    "Training loss": r"train/(loss)",
    "Outlines, in validation": r"validation/(?:main/)?(?!.*f_c/)(.*)",
    "F_c, in validation": r"validation/(?:main/f_c/|(?=\w+/f_c/))(.*)",
}


class DataSummary:
    """What a run's data holds. It reads every sample once, so that bad files stop a run before it starts."""

    def __init__(
        self,
        dataset: Dataset,
        train: Sequence[Sample],
        validation: Sequence[Sample],
        progress: Progress | None = None,
    ) -> None:
        self._dataset, self._splits = dataset, {"training": train, "validation": validation}
        samples = [(split, sample) for split, its in self._splits.items() for sample in its]
        shown = np.linspace(0, len(samples) - 1, _SHEET_IMAGES).round()
        self._counts = {split: np.zeros(len(dataset.class_names) + 1, int) for split in self._splits}
        self._pictures = []
        notes, diameters, scales = [], [], set()
        for index, image in enumerate(ordered_map(lambda item: item[1].load(), samples)):
            split, sample = samples[index]
            annotated = image.labels.ravel() if image.valid is None else image.labels[image.valid]
            areas = np.bincount(annotated, minlength=len(image.types) + 1)[1:]
            np.add.at(self._counts[split], image.types[areas > 0], 1)  # Type -1 counts in the last place.
            scales.add(image.mpp)
            notes += [f"{sample.name}: {note}" for note in image.notes]
            if areas.any():
                diameters.append(2 * image.mpp * np.sqrt(np.median(areas[areas > 0]) / np.pi))
            else:
                notes.append(f"{sample.name}: no nuclei, so all of it counts as background")
            if index in shown:
                self._pictures.append(_close_up(image, dataset.class_names, f"{sample.name} ({split})"))
            if progress:
                progress("reading images", index + 1, len(samples))
        if not self._counts["training"].any():
            raise InputError(f"{dataset.name}: the training images hold no nucleus. Outline some first.")
        diameter = float(np.median(diameters))
        self._notes = [*_warnings(train, validation, diameter), *dataset.notes, *notes]
        scale = " to ".join(f"{mpp:g}" for mpp in sorted({min(scales), max(scales)}))
        images = _counted(len(samples), "image")
        self._overview = f"{images} at {scale} µm/px; the median nucleus is {diameter:.1f} µm across"

    def text(self) -> str:
        """The images, the nuclei by class, the split, files with no partner, and notes."""
        dataset = self._dataset
        lines = []
        for split, samples in self._splits.items():
            *typed, untyped = self._counts[split].tolist()
            classes = [f"{name} {count:,}" for name, count in zip(dataset.class_names, typed, strict=True)]
            classes += [f"no class {untyped:,}"] if untyped else []
            groups = _counted(len({sample.group for sample in samples}), "group")
            nuclei = f"{self._counts[split].sum():,} nuclei ({', '.join(classes) or 'none'})"
            lines.append(f"{split}: {_counted(len(samples), 'image')} in {groups}, {nuclei}")
        if dataset.test:
            lines.append(f"test: {_counted(len(dataset.test), 'image')}, not used here")
        lines += _some("no partner", dataset.unpaired) + _some("note", self._notes)
        return "\n  ".join([f"{dataset.name}: {self._overview}", *lines])

    def write(self, out: Path) -> Path:
        """Write the same in full, with a sheet of overlays, as `data.html`. Returns its path."""
        dataset = self._dataset
        counts = [[split, len(its), *self._counts[split].tolist()] for split, its in self._splits.items()]
        held_out = [[sample.name, sample.group] for sample in self._splits["validation"]]
        sections = [
            Section("Nuclei by class", "", [Table(["", "images", *dataset.class_names, "no class"], counts)]),
            Section(
                "Overlays", "Outlines should sit on nuclei. Grey is not learnt from.", self._pictures, 280
            ),
            notes_section(self._notes, dataset.unpaired),
            Section("Validation images", "", [Table(["image", "group"], held_out)] if held_out else []),
        ]
        write_report(
            out / DATA_FILE,
            title=dataset.name,
            subtitle=self._overview,
            headline={"nuclei": f"{np.sum(list(self._counts.values())):,}"},
            sections=sections,
            provenance={},
            legend=class_legend(dataset.class_names),
        )
        return out / DATA_FILE


def report_model(
    segmenter: Segmenter,
    validation: Sequence[Sample],
    class_names: tuple[str, ...],
    out: Path,
    *,
    start: Segmenter | None = None,
    progress: Progress | None = None,
) -> str:
    """Write a finished run's `report.html` and, given validation images, `metrics.json`. Return a summary.

    `class_names` are those that the samples' types index. `start` is the model that was fine-tuned.
    """
    curves = Section("Curves", "", _curves(read_log(out)))
    if not validation:
        subtitle = "There were no validation images, so the model is not scored."
        write_report(
            out / REPORT_FILE,
            title=out.name,
            subtitle=subtitle,
            headline={},
            sections=[curves],
            provenance={},
        )
        return f"{subtitle} See {out / REPORT_FILE}"
    examiner = Examiner(segmenter, class_names)
    scores = examiner.score(validation, progress=progress)
    details = scores.details | {"split": "validation"}
    if start:
        before = Examiner(start, class_names).score(validation, progress=progress)
        details["starting_pq"] = before.overall()["pq"]
    scores = replace(scores, details=details)
    scores.write(out)
    subtitle = (
        f"Scored on the {_counted(len(validation), 'image')} that chose the model: expect less on new ones."
    )
    write_score_report(out, out.resolve().name, subtitle, scores, validation, examiner.compare, [curves])
    overall = scores.overall()
    figures = [f"{METRIC_NAMES[key]} {overall[key]:.3f}" for key in ("pq", "dice", "aji", "f_d")]
    if start:
        figures[0] += f" (from {details['starting_pq']:.3f})"
    figures += [f"F_c {name} {value:.3f}" for name, value in overall["f_c"].items() if value is not None]
    return f"Validation: {', '.join(figures)}\nCurves and the worst images are in {out / REPORT_FILE}"


def _warnings(train: Sequence[Sample], validation: Sequence[Sample], diameter_um: float) -> list[str]:
    warnings = []
    if not _USUAL_DIAMETER_UM[0] <= diameter_um <= _USUAL_DIAMETER_UM[1]:
        warnings.append("The median nucleus is usually 4 to 6 µm across. Check --data.mpp.")
    if shared := {sample.group for sample in train} & {sample.group for sample in validation}:
        warnings.append(f"{min(shared)} is in both training and validation, so the scores will read high.")
    return warnings


def _some(label: str, items: Sequence[object]) -> list[str]:
    more = [f"and {len(items) - _LINES_SHOWN} more"] if len(items) > _LINES_SHOWN else []
    return [f"{label}: {item}" for item in [*items[:_LINES_SHOWN], *more]]


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _close_up(image: LabelledImage, class_names: Sequence[str], caption: str) -> Picture:
    """A field around the middlemost nucleus, pixel for pixel, where a shifted outline shows."""
    pixels = np.argwhere(image.labels[::4, ::4]) * 4
    size = np.array(image.labels.shape)
    centre = pixels[np.abs(pixels - size / 2).sum(axis=1).argmin()] if len(pixels) else size // 2
    top, left = np.maximum(np.minimum(centre - _SHEET_SIDE // 2, size - _SHEET_SIDE), 0)
    field = np.s_[top : top + _SHEET_SIDE, left : left + _SHEET_SIDE]
    valid = None if image.valid is None else image.valid[field]
    crop = replace(image, rgb=image.rgb[field], labels=image.labels[field], valid=valid)
    return outlined(crop, class_names, caption)


def _curves(log: list[dict[str, float]]) -> list[Curves]:
    charts = []
    for title, pattern in _CURVES.items():
        series: dict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
        for record in log:
            for key, value in record.items():
                if named := re.fullmatch(pattern, key):
                    series[named[1]][0].append(record["step"])
                    series[named[1]][1].append(value)
        if series:
            charts.append(Curves(title, series, "step"))
    return charts
