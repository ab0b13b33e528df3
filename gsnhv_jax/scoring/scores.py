"""The scores of a set of images, and `metrics.json`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gsnhv_jax.atomic import write_json
from gsnhv_jax.classes import UNMATCHED_CLASS
from gsnhv_jax.nuclei.metrics import ImageScore, summarise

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

    def overall(self) -> dict[str, Any]:
        """See `summarise`."""
        return summarise(list(self.images.values()), self.class_names)

    def each(self) -> dict[str, dict[str, Any]]:
        """The same figures for each image alone."""
        return {name: summarise([score], self.class_names) for name, score in self.images.items()}

    def table(self) -> tuple[list[str], list[list[str]]]:
        """Headings, and rows of text: one for each image, then the overall one."""
        overall = self.overall()
        rows = [
            [name, *(f"{values[key]:.3f}" for key in METRIC_NAMES)]
            + [_or_dash(values["f_c"].get(class_name)) for class_name in overall["f_c"]]
            for name, values in [*self.each().items(), ("overall", overall)]
        ]
        return ["image", *METRIC_NAMES.values(), *(f"F_c {name}" for name in overall["f_c"])], rows

    def pooled_text(self) -> str:
        """A sentence on the pooled PQ, and on the images whose emptiness sways the means."""
        overall = self.overall()
        empty = f" Images with no true nucleus: {overall['empty_images']}, each scoring 1 or 0 in the means."
        return f"PQ pooled over all nuclei is {overall['pq_pooled']:.3f}." + empty * bool(
            overall["empty_images"]
        )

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
