"""Write all the files for one image or slide from its stream of nuclei."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gsnhv_jax.atomic import write_json
from gsnhv_jax.formats.geojson import write_geojson
from gsnhv_jax.formats.hovernet import write_hovernet_json, write_hovernet_mat
from gsnhv_jax.formats.names import DEFAULT_FORMATS, FILE_NAMES, SUMMARY_NAME, Format
from gsnhv_jax.formats.overlay import draw_outlines, write_png
from gsnhv_jax.formats.tables import class_indices
from gsnhv_jax.nuclei.measure import nuclei_schema
from gsnhv_jax.progress import Progress
from gsnhv_jax.reports.survey import Field, Survey
from gsnhv_jax.results.analysed import AnalysedSlide
from gsnhv_jax.results.summary import summarise_nuclei

# The report shows every outline of an image up to this size, and dots past it.
_OUTLINED_SIDE_UM = 400
_OUTLINED_SIDE_PIXELS = 2048


def write_results(
    folder: Path,
    analysis: AnalysedSlide,
    tables: Callable[[], Iterable[pa.Table]],
    *,
    class_names: Sequence[str],
    formats: Collection[Format] = DEFAULT_FORMATS,
    labels: np.ndarray | None = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Write `formats` into `folder`, each atomically, then `summary.json`, whose content is returned.

    Args:
        folder: This input's own folder.
        analysis: What was looked at.
        tables: Starts the stream of `measure_nuclei` tables afresh, in the same order each time.
        class_names: The model's classes.
        formats: The files wanted. `labels` and `mat` are passed over where there are no labels.
        labels: For a plain image, (H, W) ids at its size. Id k is the k-th row of the stream.
        progress: Told the file being written, and the nuclei done and in all.
    """
    summary = summarise_nuclei(analysis, tables(), class_names)

    def stream(path: Path) -> Iterator[pa.Table]:
        done = 0
        for table in tables():
            yield table
            done += len(table)
            if progress and len(table):
                progress(f"{analysis.name}: writing {path.name}", done, summary["count"])

    @cache
    def surveyed() -> tuple[Survey, list[Field], Field | None]:
        survey = Survey(analysis, tables(), class_names)
        boxes = survey.choose_fields()
        if max(analysis.size) > min(_OUTLINED_SIDE_UM / analysis.mpp, _OUTLINED_SIDE_PIXELS):
            return survey, survey.read_fields(boxes, tables()), None
        *fields, whole = survey.read_fields([*boxes, ("", (0, 0, *analysis.size))], tables())
        return survey, fields, whole

    for wanted in dict.fromkeys(formats):
        path = folder / FILE_NAMES[wanted]
        match wanted:
            case "geojson" | "geojson.gz" | "centroids":
                points = wanted == "centroids"
                write_geojson(
                    path, stream(path), class_names=class_names, offset=analysis.offset, centroids=points
                )
            case "parquet":
                from gsnhv_jax.formats.geoparquet import write_geoparquet

                write_geoparquet(path, stream(path), nuclei_schema(class_names))
            case "json":
                write_hovernet_json(path, stream(path), class_names=class_names)
            case "mat" if labels is not None:
                write_hovernet_mat(path, labels, stream(path), class_names=class_names)
            case "labels" if labels is not None:
                from gsnhv_jax.formats.label_tiff import write_label_tiff

                write_label_tiff(path, labels, analysis.mpp)
            case "overlay" if labels is not None:
                types = np.concatenate([np.empty(0, int), *(class_indices(t, class_names) for t in tables())])
                write_png(
                    path, draw_outlines(analysis.read(0, 0, *analysis.size), labels, types, class_names)
                )
            case "overlay":
                from gsnhv_jax.reports.contact_sheet import draw_contact_sheet

                write_png(path, draw_contact_sheet(*surveyed()[:2]))
            case "report":
                from gsnhv_jax.reports.nuclei import write_nuclei_report

                write_nuclei_report(path, summary, *surveyed())
    write_json(folder / SUMMARY_NAME, summary)
    return summary
