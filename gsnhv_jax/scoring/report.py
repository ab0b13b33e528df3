"""A page of scores: the table, the confusion matrix, and the worst images beside their truth."""

from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np

from gsnhv_jax.classes import UNCLASSIFIED, class_colours
from gsnhv_jax.data.samples import LabelledImage, Sample
from gsnhv_jax.formats.overlay import draw_outlines, grey_outside
from gsnhv_jax.reports.page import Colour, Picture, Section, Table, write_report
from gsnhv_jax.scoring.scores import METRIC_NAMES, Scores

REPORT_FILE = "report.html"
WORST_IMAGES = 4
_LONGEST_SIDE = 1536
_MEANS = "F_d and F_c pool all nuclei; the rest are means over images. "


def write_score_report(
    folder: Path,
    title: str,
    subtitle: str,
    scores: Scores,
    samples: Sequence[Sample],
    compare: Callable[[Sample], tuple[LabelledImage, LabelledImage]],
    first_sections: Sequence[Section] = (),
) -> None:
    """Write `report.html`. `compare` gives a sample's true and predicted nuclei, in the scores' classes."""
    overall, names = scores.overall(), scores.class_names
    figure = METRIC_NAMES[scores.main_key]
    value = {name: figures[scores.main_key] for name, figures in scores.each().items()}
    pictures = []
    for sample in sorted(samples, key=lambda sample: value[sample.name])[:WORST_IMAGES]:
        true, predicted = compare(sample)
        pictures.append(outlined(true, names, f"{sample.name}: truth"))
        pictures.append(
            outlined(predicted, names, f"{sample.name}: predicted, {figure} {value[sample.name]:.3f}")
        )
    confusion = []
    if overall.get("confusion"):
        rows = [[name, *row] for name, row in zip([*names, "no nucleus"], overall["confusion"], strict=True)]
        confusion.append(Table(["true \\ predicted", *names, "missed"], rows, class_colours(names).tolist()))
    sections = [
        *first_sections,
        Section(
            "Confusion matrix", "Counts of nuclei, paired where their centres lie within 3 µm.", confusion
        ),
        Section(
            "Worst images", f"By {figure}. Grey areas were not annotated, and are not scored.", pictures, 480
        ),
        Section(
            "Scores",
            ("" if scores.of_points else _MEANS) + scores.pooled_text(),
            [Table(*scores.table())],
        ),
        notes_section(scores.notes, scores.unpaired),
    ]
    write_report(
        folder / REPORT_FILE,
        title=title,
        subtitle=subtitle,
        headline=scores.headline(),
        sections=sections,
        provenance=scores.details,
        legend=class_legend(names),
    )


def outlined(image: LabelledImage, class_names: Sequence[str], caption: str) -> Picture:
    """The image with its nuclei's outlines, grey where it was not annotated, and reduced if it is huge."""
    rgb = image.rgb if image.valid is None else grey_outside(np.ascontiguousarray(image.rgb), image.valid)
    labels, scale = image.labels, min(_LONGEST_SIDE / max(image.labels.shape), 1)
    if scale < 1:
        size = [max(round(side * scale), 1) for side in labels.shape[::-1]]
        rgb = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)
        labels = cv2.resize(labels, size, interpolation=cv2.INTER_NEAREST_EXACT)
    return Picture(draw_outlines(rgb, labels, image.types, class_names), caption, image.mpp / scale)


def class_legend(class_names: Sequence[str]) -> dict[str, Colour]:
    """The colour of each class's outlines, and of nuclei with none."""
    return {
        **dict(zip(class_names, class_colours(class_names).tolist(), strict=True)),
        "no class": UNCLASSIFIED,
    }


def notes_section(notes: Sequence[str], unpaired: Sequence[Path]) -> Section:
    """Every note and every file that had no partner."""
    lists = {"note": notes, "file with no partner": unpaired}
    return Section(
        "Notes", "", [Table([title], [[row] for row in rows]) for title, rows in lists.items() if rows]
    )
