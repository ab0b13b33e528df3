"""The scores of a set of images, and `metrics.json`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from gsnhv_jax.atomic import write_json
from gsnhv_jax.classes import UNMATCHED_CLASS
from gsnhv_jax.nuclei.metrics import ImageScore, summarise
from gsnhv_jax.nuclei.point_metrics import summarise_points

METRICS_FILE = "metrics.json"
METRIC_NAMES = {
    "dice": "Dice",
    "aji": "AJI",
    "aji_plus": "AJI+",
    "dq": "DQ",
    "sq": "SQ",
    "pq": "PQ",
    "f_d": "F_d",
}
_POINT_NAMES = {
    "f_d": "F_d",
    "precision": "precision",
    "recall": "recall",
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "mean_f1": "mean F1",
}


@dataclass(frozen=True)
class Scores:
    """What scoring found.

    Attributes:
        images: each image's score by its name.
        class_names: the classes in which the two sides were compared.
        unpaired: files that had no partner, and so were not scored.
        notes: what was assumed or left out.
        details: more for `metrics.json`, such as the model and the settings.
    """

    images: dict[str, ImageScore]
    class_names: tuple[str, ...]
    unpaired: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def of_points(self) -> bool:
        """Whether any of the truth is points, which have no outline to score."""
        return any(not score.segmentation for score in self.images.values())

    @property
    def main_key(self) -> str:
        """The figure by which images and degradations are ranked."""
        return "f_d" if self.of_points else "pq"

    def overall(self) -> dict[str, Any]:
        """See `summarise`, or `summarise_points`."""
        return self._summary(list(self.images.values()))

    def each(self) -> dict[str, dict[str, Any]]:
        """The same figures for each image alone."""
        of_points = self.of_points
        return {name: self._summary([score], of_points) for name, score in self.images.items()}

    def _summary(self, scores: list[ImageScore], of_points: bool = False) -> dict[str, Any]:
        if of_points or any(not score.segmentation for score in scores):
            return summarise_points(np.vstack([score.type_pairs for score in scores]), self.class_names)
        return summarise(scores, self.class_names)

    def headline(self) -> dict[str, str]:
        """A few overall figures by name, as text."""
        overall = self.overall()
        keys = (
            ("f_d", "recall", "mean_f1", "balanced_accuracy")
            if self.of_points
            else ("pq", "dice", "aji", "f_d")
        )
        return {(METRIC_NAMES | _POINT_NAMES)[key]: _or_dash(overall[key]) for key in keys}

    def table(self) -> tuple[list[str], list[list[str]]]:
        """Headings, and rows of text: one for each image, then the overall one."""
        overall = self.overall()
        names, by_class, title = (
            (_POINT_NAMES, "f1", "F1") if self.of_points else (METRIC_NAMES, "f_c", "F_c")
        )
        rows = [
            [name, *(_or_dash(values[key]) for key in names)]
            + [_or_dash(values[by_class].get(class_name)) for class_name in overall[by_class]]
            for name, values in [*self.each().items(), ("overall", overall)]
        ]
        return ["image", *names.values(), *(f"{title} {name}" for name in overall[by_class])], rows

    def pooled_text(self) -> str:
        """A sentence on what is pooled, and on the images whose emptiness sways the means."""
        if self.of_points:
            return "The truth is points, paired within 3 µm. Precision reads low where some nuclei have none."
        overall = self.overall()
        empty = f" Images with no true nucleus: {overall['empty_images']}, each scoring 1 or 0 in the means."
        pooled = f"PQ pooled over all nuclei is {overall['pq_pooled']:.3f}."
        return pooled + empty * bool(overall["empty_images"])

    def write(self, folder: Path) -> None:
        """Write `metrics.json`, with the overall figures at its top level."""
        each = {
            name: {key: value for key, value in values.items() if key != "confusion"}
            for name, values in self.each().items()
        }
        content = {**self.overall(), "classes": list(self.class_names), **self.details}
        content |= {"unpaired": list(map(str, self.unpaired)), "notes": self.notes, "images": each}
        write_json(folder / METRICS_FILE, content)


def class_notes(true: tuple[str, ...], predicted: tuple[str, ...], common: tuple[str, ...]) -> list[str]:
    """Say so where the truth has classes that the predictions cannot be judged in."""
    if not true or (common and UNMATCHED_CLASS not in common):
        return []
    outcome = "F_c covers only the shared ones" if common else "there is no F_c"
    return [
        f"The true classes are {', '.join(true)} and the predicted ones {', '.join(predicted) or 'none'}, "
        f"so {outcome}."
    ]


def _or_dash(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"
