"""The files of one image or slide, from its nuclei."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gsnhv_jax.atomic import atomic_path
from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.geojson import write_geojson
from gsnhv_jax.formats.hovernet import write_hovernet_json, write_hovernet_mat
from gsnhv_jax.formats.names import FILE_NAMES, GEOJSON_PARTS, SLIDE_LABELS
from gsnhv_jax.formats.overlay import write_png
from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.progress import Progress
from gsnhv_jax.results.nuclei import Nuclei
from gsnhv_jax.results.rows import Rows

_FORMATS = {name: kind for kind, name in FILE_NAMES.items()} | {
    SLIDE_LABELS: "pyramid",
    GEOJSON_PARTS: "geojson",
}


def write_nuclei_file(
    path: Path, nuclei: Nuclei, summary: Mapping[str, Any], *, plain: bool, progress: Progress | None = None
) -> None:
    """Write, atomically, whichever of the files that are made from a result `path` is named as.

    Args:
        path: The file.
        nuclei: The result. Its outlines are never all held at once.
        summary: Its figures.
        plain: It is of an image that is small enough to draw whole.
        progress: Told the file's name, and the nuclei done and in all.
    """
    slide, class_names = nuclei.slide, nuclei.class_names

    def stream() -> Iterator[pa.Table]:
        done = 0
        for table in nuclei.tables():
            yield table
            done += len(table)
            if progress:
                progress(f"{slide.name}: writing {path.name}", done, len(nuclei))

    def painted(box: Box) -> np.ndarray | None:
        if progress and not box.left:
            progress(f"{slide.name}: writing {path.name}", box.top, slide.size[1])
        return nuclei.labels_in(box) if len(nuclei.near(box)) else None

    match kind := _FORMATS[path.name]:
        case "geojson" | "geojson.gz" | "centroids":
            write_geojson(
                path,
                stream(),
                class_names=class_names,
                offset=slide.offset,
                centroids=kind == "centroids",
                uuid_prefix=nuclei.uuid_prefix,
            )
        case "density":
            nuclei.density_map().save(path)
        case "json":
            write_hovernet_json(path, stream(), class_names=class_names)
        case "mat":
            write_hovernet_mat(path, nuclei.labels, stream(), class_names=class_names)
        case "labels":
            from gsnhv_jax.formats.label_tiff import write_label_tiff

            write_label_tiff(path, nuclei.labels, slide.mpp_xy)
        case "pyramid":
            from gsnhv_jax.formats.label_tiff import write_label_pyramid

            write_label_pyramid(path, slide.size, painted, slide.mpp_xy)
        case "overlay" if plain:
            write_png(path, nuclei.overlay())
        case "overlay":
            from gsnhv_jax.reports.contact_sheet import draw_contact_sheet

            write_png(path, draw_contact_sheet(nuclei))
        case "report":
            from gsnhv_jax.reports.nuclei import write_nuclei_report

            write_nuclei_report(path, nuclei, summary)
        case _:
            raise ValueError(f"{path.name} comes from the network, not from a result")


def write_embeddings(path: Path, parts: Iterable[bytes | memoryview], shape: tuple[int, int]) -> None:
    """Stream rows of little-endian float32 into a NumPy file."""
    with atomic_path(path) as partial, partial.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
        file.writelines(parts)


def check_same_nuclei(stored: Path, tables: Iterable[pa.Table]) -> int:
    """How many nuclei `tables` hold. They must be those `stored`, or their embeddings would be of others."""
    found = np.concatenate([np.empty(0), *(table["x"].to_numpy() for table in tables)])
    earlier = Rows(stored).read(["x"])["x"].to_numpy()
    if found.shape != earlier.shape or not np.allclose(found, earlier, rtol=0, atol=1):
        raise InputError(
            f"{stored} was edited or made on another device, so new embeddings would not match its rows; "
            "choose another `out=`"
        )
    return len(found)
