"""What a training run shows of its data before it starts."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gsnhv_jax.data.mixture import MixedSet, Mixture
from gsnhv_jax.data.samples import LabelledImage
from gsnhv_jax.errors import InputError
from gsnhv_jax.progress import Progress
from gsnhv_jax.reports.page import Picture, Section, Table, write_report
from gsnhv_jax.scoring.report import class_legend, notes_section, outlined
from gsnhv_jax.scoring.seen import image_checksum
from gsnhv_jax.threads import ordered_map

DATA_FILE = "data.html"
_SHEET_IMAGES, _SHEET_SIDE = 24, 384
_LINES_SHOWN = 8  # Of notes and of unpaired files. The page has them all.
# The median nucleus of the public sets is 4 to 6 µm across, so outside this the scale is likely wrong.
_USUAL_DIAMETER_UM = (3.0, 9.0)


class DataSummary:
    """What a run's data holds. It reads every sample once, so that bad files stop a run before it starts.

    Attributes:
        checksums: Of the images that the run trains on or chooses by.
    """

    def __init__(self, data: Mixture, progress: Progress | None = None) -> None:
        self._label_names, shown = data.label_names, max(_SHEET_IMAGES // len(data.sets), 4)
        self._sets = [_SetSummary(its, data.label_names, shown, progress) for its in data.sets]
        self.checksums = [checksum for its in self._sets for checksum in its.checksums]
        trained = {checksum: its.set.name for its in self._sets for checksum in its.of_split("training")}
        for its in self._sets:
            if seen := [trained[checksum] for checksum in its.of_split("validation") if checksum in trained]:
                its.warn(
                    f"{seen[0]} trains on {len(seen):,} of these validation images, so scores will read high."
                )
        if not any(its.counts["training"].any() for its in self._sets):
            raise InputError(
                f"{data.sets[0].dataset.name}: the training images hold no nucleus. Outline some first."
            )

    def text(self) -> str:
        """For each set: the images, the nuclei by class, the split, files with no partner, and notes."""
        return "\n".join(its.text() for its in self._sets)

    def write(self, out: Path) -> Path:
        """Write the same in full, with a sheet of overlays, as `data.html`. Returns its path."""
        nuclei = sum(counts.sum() for its in self._sets for counts in its.counts.values())
        write_report(
            out / DATA_FILE,
            title=", ".join(its.set.name for its in self._sets),
            subtitle="The data of this run",
            headline={"nuclei": f"{nuclei:,}"},
            sections=[section for its in self._sets for section in its.sections()],
            provenance={},
            legend=class_legend(self._label_names),
        )
        return out / DATA_FILE


class _SetSummary:
    def __init__(
        self, its: MixedSet, label_names: Sequence[str], shown: int, progress: Progress | None
    ) -> None:
        self.set, self._label_names = its, label_names
        self._splits = {"training": its.train, "validation": its.validation}
        samples = [(split, sample) for split, some in self._splits.items() for sample in some]
        if not samples:
            raise InputError(f"{its.name}: has no images outside its test split, which training never uses")
        pictured = np.linspace(0, len(samples) - 1, shown).round()
        self.counts = {split: np.zeros(len(label_names) + 1, int) for split in self._splits}
        self.checksums, self._pictures = [], []
        notes, diameters, scales, points, clumps = [], [], set(), 0, 0
        for index, image in enumerate(ordered_map(lambda item: item[1].load(), samples)):
            split, sample = samples[index]
            annotated = image.labels.ravel() if image.valid is None else image.labels[image.valid]
            areas = np.bincount(annotated, minlength=len(image.types) + 1)[1:]
            np.add.at(self.counts[split], image.types[areas > 0], 1)  # Type -1 counts in the last place.
            scales.add(image.mpp)
            self.checksums.append(image_checksum(image.rgb))
            notes += [f"{sample.name}: {note}" for note in image.notes]
            clumps += 0 if image.unsplit is None else image.unsplit.sum()
            if image.points is not None:
                points += len(image.points)
            elif areas.any():
                diameters.append(2 * image.mpp * np.sqrt(np.median(areas[areas > 0]) / np.pi))
            else:
                notes.append(f"{sample.name}: no nuclei, so all of it counts as background")
            if index in pictured:
                self._pictures.append(_close_up(image, label_names, f"{sample.name} ({split})"))
            if progress:
                progress(f"reading {its.name}", index + 1, len(samples))

        scale = " to ".join(f"{mpp:g}" for mpp in sorted({min(scales), max(scales)}))
        facts, warnings = [f"{_counted(len(samples), 'image')} at {scale} µm/px"], []
        if diameters:
            facts.append(f"the median nucleus is {np.median(diameters):.1f} µm across")
            if not _USUAL_DIAMETER_UM[0] <= np.median(diameters) <= _USUAL_DIAMETER_UM[1]:
                warnings.append("The median nucleus is usually 4 to 6 µm across. Check `data.mpp=`.")
        if 0 < its.share < 1:
            facts.append(f"{its.share:.0%} of the patches")
        if shared := {sample.group for sample in its.train} & {sample.group for sample in its.validation}:
            warnings.append(
                f"{min(shared)} is in both training and validation, so the scores will read high."
            )
        if points and its.train:
            warnings.append(f"{points:,} nuclei are points. Training gives them model-labelled outlines.")
        if clumps:
            warnings.append(f"{clumps:,} pieces may be several nuclei, so they teach no shape.")
        self._overview, self._notes = "; ".join(facts), [*warnings, *its.dataset.notes, *notes]

    def of_split(self, split: str) -> list[str]:
        count = len(self.set.train)
        return self.checksums[:count] if split == "training" else self.checksums[count:]

    def warn(self, note: str) -> None:
        self._notes.insert(0, note)

    def text(self) -> str:
        dataset, lines = self.set.dataset, []
        for split, samples in self._splits.items():
            named = zip((*self._label_names, "no class"), self.counts[split].tolist(), strict=True)
            classes = [f"{name} {count:,}" for name, count in named if count]
            groups = _counted(len({sample.group for sample in samples}), "group")
            nuclei = f"{self.counts[split].sum():,} nuclei ({', '.join(classes) or 'none'})"
            lines.append(f"{split}: {_counted(len(samples), 'image')} in {groups}, {nuclei}")
        if dataset.test:
            lines.append(f"test: {_counted(len(dataset.test), 'image')}, not used here")
        lines += _some("no partner", dataset.unpaired) + _some("note", self._notes)
        return "\n  ".join([f"{self.set.name}: {self._overview}", *lines])

    def sections(self) -> list[Section]:
        counts = [[split, len(some), *self.counts[split].tolist()] for split, some in self._splits.items()]
        held_out = [[sample.name, sample.group] for sample in self.set.validation]
        return [
            Section(
                self.set.name, self._overview, [Table(["", "images", *self._label_names, "no class"], counts)]
            ),
            Section(
                "Overlays",
                "Outlines and dots should sit on nuclei. Grey is not learnt from.",
                self._pictures,
                280,
            ),
            notes_section(self._notes, self.set.dataset.unpaired),
            Section("Validation images", "", [Table(["image", "group"], held_out)] if held_out else []),
        ]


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
