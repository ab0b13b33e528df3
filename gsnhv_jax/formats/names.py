"""The names of the files that the jobs write. Imports nothing heavy, so that `--help` can list them."""

import re
from typing import Literal, NamedTuple

Format = Literal[
    "geojson",
    "geojson.gz",
    "centroids",
    "parquet",
    "labels",
    "mat",
    "json",
    "overlay",
    "report",
    "embeddings",
    "density",
]

FILE_NAMES: dict[Format, str] = {
    "geojson": "nuclei.geojson",
    "geojson.gz": "nuclei.geojson.gz",
    "centroids": "centroids.geojson",
    "parquet": "nuclei.parquet",
    "labels": "labels.tif",
    "mat": "hovernet.mat",
    "json": "hovernet.json",
    "overlay": "overlay.png",
    "report": "report.html",
    "embeddings": "embeddings.npy",
    "density": "density.ome.tif",
}
DEFAULT_FORMATS: tuple[Format, ...] = ("geojson", "parquet", "labels", "overlay", "report")
SLIDE_LABELS = "labels.ome.tif"
GEOJSON_PARTS = "nuclei.geojson.zip"  # In place of nuclei.geojson, past this many nuclei:
MOST_IN_ONE_GEOJSON = 100_000
HOTSPOT_MM2 = 2.0
MITOSES_CSV, MITOSES_GEOJSON, MITOSES_PAGE = "mitoses.csv", "mitoses.geojson", "mitoses.html"
MITOSES_VERDICTS = "mitoses-verdicts.geojson"  # A person's work, so it is among no job's files.
TEACHING_CLICKS = "teaching-clicks.geojson"  # Likewise.


class JobFiles(NamedTuple):
    """One job's files. The first three of a slide's are its stored result, and the rest are made from them.

    Attributes:
        job: The word that keeps its hidden files apart from another job's.
        table: A row for each object.
        area: What was analysed.
        summary: The counts, and how they were made.
        others: All else that it can write into a slide's folder.
        cohort: The table of all slides, beside their folders.
    """

    job: str
    table: str
    area: str
    summary: str
    others: tuple[str, ...]
    cohort: str

    @property
    def in_folder(self) -> tuple[str, ...]:
        """Every visible file that it can write into a slide's folder."""
        return tuple(dict.fromkeys((self.summary, self.table, self.area, *self.others)))


NUCLEI_FILES = JobFiles(
    "nuclei",
    FILE_NAMES["parquet"],
    "nuclei-area.npz",
    "summary.json",
    (*FILE_NAMES.values(), SLIDE_LABELS, GEOJSON_PARTS),
    "cohort.csv",
)
MITOSES_FILES = JobFiles(
    "mitoses",
    "mitoses.parquet",
    "mitoses-area.npz",
    "mitoses.json",
    (MITOSES_CSV, MITOSES_GEOJSON, MITOSES_PAGE),
    "mitoses-cohort.csv",
)
ALL_JOBS = (NUCLEI_FILES, MITOSES_FILES)
SUMMARY_NAME = NUCLEI_FILES.summary


def kept_name(name: str, number: int) -> str:
    """What a file is called once it has been moved out of a job's way: `cohort.kept-1.csv`."""
    stem, dot, suffixes = name.partition(".")
    return f"{stem}.kept-{number}{dot}{suffixes}"


def original_name(name: str) -> str:
    """The inverse of `kept_name`. Any other name stays as it is."""
    return re.sub(r"\.kept-\d+", "", name)
