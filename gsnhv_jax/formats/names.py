"""The files that segmenting can write. Imports nothing heavy, so that `--help` can list them."""

from typing import Literal

Format = Literal[
    "geojson", "geojson.gz", "centroids", "parquet", "labels", "mat", "json", "overlay", "report"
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
}
DEFAULT_FORMATS: tuple[Format, ...] = ("geojson", "parquet", "labels", "overlay", "report")
SUMMARY_NAME = "summary.json"
