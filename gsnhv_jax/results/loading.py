"""From a slide's folder of results back to `Nuclei` or `Mitoses`, with no network and no JAX."""

from __future__ import annotations

import gzip
import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.names import (
    FILE_NAMES,
    HOTSPOT_MM2,
    MITOSES_CSV,
    MITOSES_FILES,
    NUCLEI_FILES,
    JobFiles,
)
from gsnhv_jax.results.mitoses import Mitoses, candidate_table
from gsnhv_jax.results.nuclei import Nuclei
from gsnhv_jax.results.rows import Rows, named_if_damaged
from gsnhv_jax.results.stored import StoredSlide, read_summary

if TYPE_CHECKING:
    from gsnhv_jax.results.verdicts import Verdicts


def load_nuclei(folder: str | Path, *, slide: str | Path | None = None) -> Nuclei:
    """Read what `segment` wrote for one input. Columns, masks and pixels are read when asked for.

    Args:
        folder: That input's own folder, `out/<name>`.
        slide: Where the input is now, if it has moved. Only pictures need it.

    Example:
        >>> import gsnhv_jax
        >>> (summary,) = gsnhv_jax.segment("tissue.png", "results", mpp=0.5)
        >>> nuclei = gsnhv_jax.load_nuclei("results/tissue")
        >>> len(nuclei) == summary["count"], nuclei.slide.mpp
        (True, 0.5)
    """
    folder, summary, record = _open(folder, NUCLEI_FILES, slide)
    table = folder / NUCLEI_FILES.table
    rows = table if table.exists() else _rows_from_geojson(folder, record.offset)
    embeddings = folder / FILE_NAMES["embeddings"]
    return Nuclei(rows, list(summary["classes"]), record, embeddings, partial(_mitoses_beside, record))


def _mitoses_beside(slide: StoredSlide) -> Mitoses | None:
    """The folder's mitoses, if that job has finished there and on the same input."""
    if not (slide.folder / MITOSES_FILES.summary).exists():
        return None
    is_same = _open(slide.folder, MITOSES_FILES, None)[2].is_of_the_same_input(slide)
    return load_mitoses(slide.folder) if is_same else None


def load_mitoses(folder: str | Path, *, slide: str | Path | None = None) -> Mitoses:
    """Read what `detect_mitoses` wrote for one input: every candidate, at the threshold that was used.

    Verdicts count, whether from the viewer or from edits to mitoses.csv or mitoses.geojson.

    Args:
        folder: That input's own folder, `out/<name>`.
        slide: Where the input is now, if it has moved. Only pictures need it.

    Example:
        >>> import gsnhv_jax
        >>> (summary,) = gsnhv_jax.detect_mitoses("tissue.png", "results", mpp=0.5)
        >>> len(gsnhv_jax.load_mitoses("results/tissue")) == summary["count"]
        True
    """
    return open_verdicts(folder, slide=slide).applied()


def open_verdicts(folder: str | Path, *, slide: str | Path | None = None) -> Verdicts:
    """The verdicts on one input's mitoses, to read or change. The arguments are those of `load_mitoses`."""
    from gsnhv_jax.results.verdicts import Verdicts

    folder, summary, record = _open(folder, MITOSES_FILES, slide)
    return Verdicts(folder, _found(folder, summary, record))


def _found(folder: Path, summary: dict[str, Any], record: StoredSlide) -> Mitoses:
    threshold = summary["settings"]["threshold"]
    if "results_version" in summary:
        candidates = Rows(folder / MITOSES_FILES.table).read()
        return Mitoses(candidates, threshold, record, hotspot_mm2=summary.get("hotspot_mm2", HOTSPOT_MM2))

    from gsnhv_jax.formats.points import read_point_table

    with named_if_damaged(folder / MITOSES_CSV):  # All that release 0.1.0 stored.
        points = read_point_table(folder / MITOSES_CSV)
        probabilities = np.array([float(cell or 1) for cell in points.columns["probability"]])
    # Every row is a mitosis, though rounding or an edit may have put its probability under the threshold.
    threshold = float(probabilities.min(initial=threshold))
    return Mitoses(
        candidate_table(points.xy, probabilities, record.size[0]), threshold, record, complete=False
    )


def _open(
    folder: str | Path, files: JobFiles, slide: str | Path | None
) -> tuple[Path, dict[str, Any], StoredSlide]:
    given, folder = folder, Path(folder).expanduser().absolute()
    if folder.name in files.in_folder and folder.is_file():
        folder = folder.parent
    if not (folder / files.summary).is_file():
        inside = next(folder.glob(f"*/{files.summary}"), None)
        remedy = f"give one input's folder, such as {inside.parent}" if inside else "check the path"
        if (folder / f".{files.job}-journal").exists():
            remedy = "it is unfinished, so run its input again"
        raise InputError(f"{given} holds no results of {files.job} (no {files.summary}); {remedy}")
    summary = read_summary(folder / files.summary)
    return folder, summary, StoredSlide(summary, folder / files.area, slide)


def _rows_from_geojson(folder: Path, offset: tuple[float, float]) -> pa.Table:
    """Release 0.1.0 wrote Parquet only among the formats that were asked for."""
    import shapely

    paths = (folder / FILE_NAMES[name] for name in ("geojson", "geojson.gz", "centroids"))
    if (path := next((path for path in paths if path.exists()), None)) is None:
        raise InputError(f"{folder} has neither {NUCLEI_FILES.table} nor GeoJSON; segment its input again")
    with named_if_damaged(path):
        content = path.read_bytes()
        features = json.loads(gzip.decompress(content) if path.suffix == ".gz" else content)["features"]
        drawn = np.array([shapely.geometry.shape(feature["geometry"]) for feature in features], object)
        shapes = shapely.transform(drawn, lambda points: points + offset)
        x, y = shapely.get_coordinates(shapely.centroid(shapes)).T
        properties = [feature["properties"] for feature in features]
        names = pa.array([each["classification"]["name"] for each in properties], pa.string())
        columns = {"id": np.arange(1, len(x) + 1), "x": x, "y": y, "class": names}
        for key in (
            properties[0]["measurements"] if properties else ("area_um2", "perimeter_um", "hematoxylin_mean")
        ):
            columns[key] = np.array([each["measurements"][key] for each in properties], np.float32)
        if path.name != FILE_NAMES["centroids"]:
            columns["geometry"] = pa.array(shapely.to_wkb(shapes, byte_order=1), pa.binary())
        return pa.table(columns)
