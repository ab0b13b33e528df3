"""Count stored results again, in any regions, into one table."""

from __future__ import annotations

import csv
import logging
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.names import ALL_JOBS, NUCLEI_FILES
from gsnhv_jax.formats.tables import write_csv
from gsnhv_jax.jobs.cohort_table import CohortTable
from gsnhv_jax.jobs.mitosis_files import LISTED_COLUMNS, listed_rows
from gsnhv_jax.jobs.repeats import repeats
from gsnhv_jax.jobs.sources import as_paths
from gsnhv_jax.jobs.stamp import set_aside
from gsnhv_jax.jobs.update import update_folder
from gsnhv_jax.progress import Progress
from gsnhv_jax.reports.cohort import write_cohort_report
from gsnhv_jax.results.analysed import AnalysedSlide
from gsnhv_jax.results.loading import load_mitoses, load_nuclei
from gsnhv_jax.results.mitoses import check_counting
from gsnhv_jax.results.places import Place, check_margin, places_of
from gsnhv_jax.results.stored import read_summary
from gsnhv_jax.results.summary import HOTSPOT_COLUMNS, Row, columns_of, data_frame, table_rows
from gsnhv_jax.slides.inputs import Source
from gsnhv_jax.tiling.region_files import find_region_file

if TYPE_CHECKING:
    import pandas

_log = logging.getLogger(__name__)

_MITOSIS_COLUMNS = {
    "mitoses": "count",
    "mitoses_per_mm2": "density_per_mm2",
    "mitoses_tissue_mm2": "tissue_mm2",
    **{key: key for key in (*HOTSPOT_COLUMNS, "threshold")},
    "mitoses_model": "model",
}
_NUCLEI_COLUMN = re.compile(r"(count|fraction|density_per_mm2|(mean|median|iqr|p90)_area_um2)_.*")


class Counted(NamedTuple):
    """One slide's rows of the table, and its mitoses' rows."""

    slide: AnalysedSlide
    rows: list[Row]
    mitoses: list[tuple[Any, ...]] | None


def count(
    results: str | Path | Sequence[str | Path],
    out: str | Path | None = None,
    *,
    roi: Any = None,
    margin: float | None = None,
    threshold: float | None = None,
    hotspot_mm2: float | None = None,
) -> pandas.DataFrame:
    """Do what `gsnhv count` does, and return the table. Needs pandas.

    Args:
        results: The `out` of `segment` or `detect_mitoses`, one slide's folder in it, or several of these.
        out: The CSV file to write, if any. A page of the same name goes beside it, and a list of mitoses.
        roi: A folder with annotations or a mask for each slide; for one slide, also a file or shapes.
            By default, the regions that each was analysed in.
        margin: Also split each region at this many µm from its outline, into core, inner and outer margin.
        threshold: The least probability of a mitosis, in place of the one that was used.
        hotspot_mm2: The hot spot's area, likewise.

    Raises:
        InputError: If any slide failed, after the table of all the others is written.

    Example:
        >>> import gsnhv_jax, shapely
        >>> _ = gsnhv_jax.segment("tissue.png", "results", mpp=0.5)
        >>> table = count("results", roi={"left": shapely.box(0, 0, 200, 300)})
        >>> table[["slide", "region", "area_mm2"]].iloc[1].tolist()
        ['tissue', 'left', np.float64(0.015)]
    """
    return data_frame(count_rows(results, out, roi, margin, threshold, hotspot_mm2))


def count_rows(
    results: str | Path | Sequence[str | Path],
    out: str | Path | None,
    roi: Any,
    margin: float | None,
    threshold: float | None,
    hotspot_mm2: float | None,
    progress: Progress | None = None,
) -> list[Row]:
    """`count`, as plain rows."""
    check_margin(margin)
    check_counting(threshold, hotspot_mm2)
    folders = result_folders(as_paths(results))
    roi = Path(roi) if isinstance(roi, str) else roi
    if isinstance(roi, Path) and not roi.exists():
        raise InputError(f"`roi={roi}`: no such file or folder; check the path")
    if roi is not None and len(folders) > 1 and not (isinstance(roi, Path) and roi.is_dir()):
        raise InputError(
            f"`roi=` is one set of regions for {len(folders)} slides; "
            "give a folder with a STEM.geojson for each, or one slide's results"
        )
    if out is not None:
        _check_out(out := Path(out), folders)

    tables = [CohortTable(parent, files) for parent in {one.parent for one in folders} for files in ALL_JOBS]
    has_nuclei = any((folder / NUCLEI_FILES.summary).exists() for folder in folders)
    counted, errors = [], []
    for number, (folder, name) in enumerate(folders.items()):
        if progress:
            progress("slides", number, len(folders))
        try:
            _update(folder)
            counted.append(_count(folder, name, roi, margin, threshold, hotspot_mm2, has_nuclei))
        except InputError as error:
            errors.append(str(error))
    for table in tables:
        table.refresh()
    if out is not None and counted:
        _write(out, counted)
    if len(errors) == len(folders) == 1:
        raise InputError(errors[0])
    if errors:
        written = f", and {out} has the others" if out and counted else ""
        raise InputError(f"{len(errors)} of {len(folders)} slides failed{written}: {' | '.join(errors)}")
    return [row for one in counted for row in one.rows]


def result_folders(paths: Sequence[Path]) -> dict[Path, str]:
    """Each finished slide's folder among `paths` and directly within them, with a name of its own."""
    folders: list[Path] = []
    for given in paths:
        path = given.expanduser().resolve()
        inside = [path, *sorted(path.glob("[!.]*/"))]
        found = [one for one in inside if any((one / files.summary).is_file() for files in ALL_JOBS)]
        if not found:
            raise InputError(f"{given} holds no results; give the `out=` of segment or mitoses")
        folders += _without_repeats(found)
        for one in inside:
            for files in ALL_JOBS:
                if (one / f".{files.job}-journal").exists() and not (one / files.summary).exists():
                    _log.warning(f"the {files.job} of {one} are unfinished, and are left out")
    folders = list(dict.fromkeys(folders))
    names = [folder.name for folder in folders]
    for longer in (lambda one: f"{one.parent.name}/{one.name}", str):
        names = [
            longer(one) if names.count(name) > 1 else name for one, name in zip(folders, names, strict=True)
        ]
    return dict(zip(folders, names, strict=True))


def _without_repeats(folders: list[Path]) -> list[Path]:
    """Of a folder and its copies, the one with the shortest name."""
    summaries = {}
    for folder in sorted(folders, key=lambda folder: len(folder.name)):
        with suppress(InputError):  # It is named when it is counted.
            paths = (folder / files.summary for files in ALL_JOBS)
            summaries[folder] = read_summary(next(path for path in paths if path.is_file()))
    for folder, first in (repeated := repeats(summaries)).items():
        _log.warning(f"{folder} is the same slide as {first.name}, and is left out")
    return [folder for folder in folders if folder not in repeated]


def _update(folder: Path) -> None:
    try:
        for note in update_folder(folder):
            _log.warning(note)
    except OSError:  # Results that can only be read are counted all the same.
        pass


def _count(
    folder: Path,
    name: str,
    roi: Any,
    margin: float | None,
    threshold: float | None,
    hotspot_mm2: float | None,
    has_nuclei: bool,
) -> Counted:
    """Nuclei and mitoses share their rows. `count` is of nuclei, if any slide `has_nuclei`."""
    nuclei = load_nuclei(folder) if (folder / NUCLEI_FILES.summary).exists() else None
    found = load_mitoses(folder) if nuclei is None else nuclei.mitoses
    if found is not None:
        found = found.above(threshold, hotspot_mm2=hotspot_mm2)
        nuclei = None if nuclei is None else nuclei.with_mitoses(found)
    results = [result for result in (nuclei, found) if result is not None]
    slide = results[0].slide
    places = _places(folder, [result.slide for result in results], roi, margin)
    tables = [table_rows(result.summary_in(places), name) for result in results]
    rows = tables[0]
    if found is None:
        return Counted(slide, rows, None)
    for row, theirs in zip(rows, tables[-1], strict=True):
        row |= {column: theirs[key] for column, key in _MITOSIS_COLUMNS.items()}
        if nuclei is None and has_nuclei:
            row |= dict.fromkeys(("count", "density_per_mm2", "model"))
    return Counted(slide, rows, [(name, *row) for row in listed_rows(found)])


def _places(folder: Path, slides: Sequence[AnalysedSlide], roi: Any, margin: float | None) -> list[Place]:
    slide = slides[0]
    if isinstance(roi, Path):
        source = Source(slide.path or Path(slide.name), (), folder.name, slide.scene, slide.scene_name)
        roi = find_region_file(roi, source)
    if slide.is_first_release and (roi is not None or slide.tissue_mm2() is None):
        _log.warning(
            f"{folder}: release 0.1.0 stored no tissue mask and no outlines, so regions need `roi=` and get "
            "no densities; run its input again with `overwrite=` for those"
        )
    if roi is None:
        drawn = (one for one in slides if not one.is_first_release and one.regions)
        if (slide := next(drawn, slide)).is_first_release and not margin:
            return []
    return places_of(slide, roi, margin, pooled=True)


def _check_out(out: Path, folders: Collection[Path]) -> None:
    if out.suffix.lower() != ".csv" or out.is_dir():
        raise InputError(f"`out={out}`: give the name of a file that ends in .csv")
    place, taken = out.resolve(), {name for files in ALL_JOBS for name in (files.cohort, *files.in_folder)}
    is_among_results = any(place.parent in (folder, folder.parent) for folder in folders)
    if is_among_results and taken & {out.name, out.with_suffix(".html").name}:
        raise InputError(f"`out={out}`: segment or mitoses has a file of that name; choose another")


def _write(out: Path, counted: Sequence[Counted]) -> None:
    rows = [row for one in counted for row in one.rows]
    columns = columns_of(rows)
    _make_way(out, columns)
    write_csv(out, columns, (list(map(row.get, columns)) for row in rows))
    if any(one.mitoses is not None for one in counted):
        _make_way(listed := out.with_name(f"{out.stem}-mitoses.csv"), names := ["slide", *LISTED_COLUMNS])
        write_csv(listed, names, (row for one in counted for row in one.mitoses or ()))
    slides = {one.rows[0]["slide"]: one.slide for one in counted}
    write_cohort_report(out.with_suffix(".html"), rows, slides)


def _make_way(path: Path, columns: Sequence[str]) -> None:
    """Only a table with none but our own columns is replaced."""
    if not path.exists() or not path.stat().st_size:
        return
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        header = next(csv.reader([file.readline(2**16).replace("\0", "")]))
    own = (name in columns or name in _MITOSIS_COLUMNS or _NUCLEI_COLUMN.fullmatch(name) for name in header)
    if header[:3] != list(columns[:3]) or not all(own):
        _log.warning(f"{path} may hold someone's work, and is kept as {set_aside(path).name}")
