"""The folders of results that a viewer shows, each read when it is first looked at."""

import base64
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely

from gsnhv_jax.classes import class_colours
from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.names import ALL_JOBS, MITOSES_FILES, MITOSES_VERDICTS, NUCLEI_FILES
from gsnhv_jax.formats.overlay import encode_image
from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.jobs.relocate import relocate
from gsnhv_jax.results.density import DensityGrid
from gsnhv_jax.results.loading import load_nuclei, open_verdicts
from gsnhv_jax.results.nuclei import Nuclei
from gsnhv_jax.results.stored import StoredSlide
from gsnhv_jax.results.verdicts import Verdicts
from gsnhv_jax.viewer import pictures

if TYPE_CHECKING:
    from gsnhv_jax.nuclei.result_embeddings import Embeddings
    from gsnhv_jax.results.finder import NucleusFinder

_OPEN_SLIDES = 2  # One for each of two tabs. A million nuclei take about 100 MB.


class Cohort:
    """One slide's folder of results, or a folder of them.

    Attributes:
        root: That folder.
        folders: Each slide's, by name.
    """

    def __init__(self, results: str | Path) -> None:
        self.root = Path(results).expanduser().absolute()
        found = [self.root] if _has_results(self.root) else filter(_has_results, self.root.glob("*/"))
        self.folders = {folder.name: folder for folder in sorted(found)}
        if not self.folders:
            raise InputError(f"{results} holds no finished results; give the `out=` of segment or mitoses")
        self._places: dict[str, Path] = {}
        self._opened, self._lock = lru_cache(_OPEN_SLIDES)(self._open), threading.Lock()

    def __getitem__(self, name: str) -> ShownSlide:
        """The slide as its folder now has it: segmenting again is noticed."""
        if name not in self.folders:
            raise InputError(f"{self.root} holds no results called {name}")
        with self._lock:
            return self._opened(name, self.version(name))

    def version(self, name: str) -> str:
        """Changes when the slide's results are replaced, or it has been found in another place."""
        tables = [self.folders[name] / files.table for files in ALL_JOBS]
        finished = [(self.folders[name] / files.summary).exists() for files in ALL_JOBS]
        return str(hash((file_versions(*tables), *finished, self._places.get(name))))

    def place(self, name: str, typed: str) -> None:
        """Take the new place of a slide: its file, or the folder that holds it."""
        place = Path(typed.strip().strip("\"'")).expanduser()
        self._places[name] = relocate(self[name].folder, place)

    def follow_the_others(self, name: str) -> None:
        """Look for a slide that has moved where others were found, since cohorts move together."""
        for folder in {place.parent for place in self._places.values()}:
            if self[name].missing and name not in self._places:
                with suppress(InputError):
                    self._places[name] = relocate(self.folders[name], folder / self[name].file_name)

    def _open(self, name: str, version: str) -> ShownSlide:
        return ShownSlide(self.folders[name], self._places.get(name))


class ShownSlide:
    """One folder. Either job may be missing from it.

    Attributes:
        record: The slide's.
        missing: Why its pixels can't be read, if they can't.
    """

    def __init__(self, folder: Path, place: Path | None) -> None:
        self.folder, self.place = folder, place
        has_nuclei, has_mitoses = (
            (folder / files.summary).exists() for files in (NUCLEI_FILES, MITOSES_FILES)
        )
        self._nuclei = load_nuclei(folder, slide=place) if has_nuclei or not has_mitoses else None
        self._verdicts = open_verdicts(folder, slide=place) if has_mitoses else None
        record = self.verdicts.slide if self._nuclei is None else self._nuclei.slide
        assert isinstance(record, StoredSlide)
        if self._verdicts and not record.is_of_the_same_input(self._verdicts.slide):  # type: ignore[arg-type]
            self._verdicts = None
        self.record, self.missing = record, ""
        self.file_name = record.path.name if record.path else record.name
        self.embeddings: Embeddings | None = None
        try:
            self._slide = record.opened
        except InputError as error:
            self._slide = None  # type: ignore[assignment]
            cause = f"is no longer at {record.path}" if record.path else "has no recorded place"
            self.missing = str(error) if record.path and record.path.exists() else f"{record.name} {cause}."

    @property
    def nuclei(self) -> Nuclei:
        if self._nuclei is None:
            raise InputError(f"{self.folder} holds no nuclei; segment its slide")
        return self._nuclei

    @property
    def verdicts(self) -> Verdicts:
        if self._verdicts is None:
            raise InputError(f"{self.folder} holds no mitoses; look for them in its slide")
        return self._verdicts

    @cached_property
    def finder(self) -> NucleusFinder:
        from gsnhv_jax.results.finder import NucleusFinder

        return NucleusFinder.of(self.nuclei)

    def about(self) -> dict[str, Any]:
        """All that the page needs to lay the slide out."""
        record, nuclei = self.record, self._nuclei
        names = () if nuclei is None else nuclei.class_names
        counts = [] if nuclei is None else np.bincount(nuclei.types, minlength=len(names)).tolist()
        tissue = _if_stored(lambda: record.tissue)
        return {
            "name": record.name,
            "size": record.size,
            "mpp": record.mpp,
            "mppAcross": record.mpp_xy[0],
            "model": record.provenance["model"],
            "missing": self.missing,
            "hasMitoses": self._verdicts is not None,
            "classes": [
                {"name": name, "colour": colour, "count": count}
                for name, colour, count in zip(names, class_colours(names).tolist(), counts, strict=True)
            ],
            "maskSize": tissue and [side * tissue.cell for side in tissue.mask.shape[::-1]],
            "regions": [
                {"label": region.label, "shape": shapely.geometry.mapping(region.shape)}
                for region in _if_stored(lambda: record.regions) or ()
            ],
            "tile": pictures.TILE,
            "outlinesUm": pictures.OUTLINES_UM,
            "dotsUm": pictures.DOTS_UM,
        }

    def tissue(self, box: Box, side: int) -> bytes:
        """A JPEG of a square."""
        rgb = pictures.tissue_picture(self._slide, self._thumbnail, self.record.size, box, side)
        return encode_image(rgb, ".jpg")

    def density(self, hidden: list[int]) -> dict[str, Any]:
        """The picture of the density of all but some classes, and the top of its scale."""
        if (grid := self._density_grid) is None:
            return {}
        png, top = pictures.density_layer(grid, ~np.isin(np.arange(len(grid.counts)), hidden))
        return {"image": f"data:image/png;base64,{base64.b64encode(png).decode()}", "top": top}

    def nucleus(self, x: float, y: float) -> dict[str, Any] | None:
        """The row and the outline of the nucleus at a point."""
        rows = self.finder.at(np.array([[x, y]]))
        if rows[0] < 0:
            return None
        (row,) = self.nuclei.take(rows).to_pylist()
        shape = shapely.geometry.mapping(shapely.from_wkb(row.pop("geometry")))
        return {"shape": shape, "row": {key: value for key, value in row.items() if value == value}}

    def verdicts_version(self) -> str:
        """Changes with the verdicts, whoever gave them."""
        return str(hash(file_versions(self.folder / MITOSES_VERDICTS, self.folder / MITOSES_FILES.summary)))

    @cached_property
    def _thumbnail(self) -> np.ndarray | None:
        return _if_stored(lambda: self.record.thumbnail)

    @cached_property
    def _density_grid(self) -> DensityGrid | None:
        return _if_stored(lambda: DensityGrid(self.nuclei))


def file_versions(*paths: Path) -> tuple[tuple[int, ...], ...]:
    """Differs once any of the files has been written, replaced or removed."""

    def version(path: Path) -> tuple[int, ...]:
        try:
            stat = path.stat()
        except FileNotFoundError:
            return ()
        return stat.st_ino, stat.st_size, stat.st_mtime_ns

    return tuple(map(version, paths))


def _has_results(folder: Path) -> bool:
    return any((folder / files.summary).is_file() for files in ALL_JOBS)


def _if_stored[Value](part: Callable[[], Value]) -> Value | None:
    """Release 0.1.0 stored no masks, regions or thumbnail, and its results show without them."""
    try:
        return part()
    except InputError:
        return None
