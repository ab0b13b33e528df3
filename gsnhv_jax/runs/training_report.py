"""What a training run shows of its model when it ends."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gsnhv_jax.data.samples import Sample
from gsnhv_jax.nuclei.segmenter import Segmenter
from gsnhv_jax.progress import Progress
from gsnhv_jax.reports.page import Curves, Section, write_report
from gsnhv_jax.scoring.evaluate import Examiner
from gsnhv_jax.scoring.report import REPORT_FILE, write_score_report
from gsnhv_jax.training.log import read_log

_CURVES = {
    "Training loss": r"train/(loss)",
    "Outlines, in validation": r"validation/(?!.*f_c/)(.*)",
    "F_c, in validation": r"validation/(.*/f_c/.*)",
}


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
        details[f"starting_{scores.main_key}"] = starting = before.overall()[scores.main_key]
    scores = replace(scores, details=details)
    scores.write(out)
    subtitle = "Scored on the validation images, which chose the model: expect less on new ones."
    write_score_report(out, out.resolve().name, subtitle, scores, validation, examiner.compare, [curves])
    figures = [f"{name} {value}" for name, value in scores.headline().items()]
    if start:
        figures[0] += f" (from {starting:.3f})"
    by_class = scores.overall().get("f_c", {})
    figures += [f"F_c {name} {value:.3f}" for name, value in by_class.items() if value is not None]
    return f"Validation: {', '.join(figures)}\nCurves and the worst images are in {out / REPORT_FILE}"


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
