"""Segment files and folders into a folder of results for each."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.geoparquet import write_geoparquet
from gsnhv_jax.formats.names import (
    DEFAULT_FORMATS,
    FILE_NAMES,
    GEOJSON_PARTS,
    MOST_IN_ONE_GEOJSON,
    NUCLEI_FILES,
    SLIDE_LABELS,
    TEACHING_CLICKS,
    Format,
)
from gsnhv_jax.jobs.cohort import Outcome
from gsnhv_jax.jobs.driver import SlideJob, arithmetic
from gsnhv_jax.jobs.journal import TileJournal
from gsnhv_jax.jobs.nuclei_files import check_same_nuclei, write_embeddings, write_nuclei_file
from gsnhv_jax.jobs.nuclei_journal import NucleiJournal
from gsnhv_jax.jobs.output_folder import OutputFolder
from gsnhv_jax.nuclei.engine import NucleiEngine, load_engine
from gsnhv_jax.nuclei.measure import nuclei_schema
from gsnhv_jax.nuclei.scan import TiledSegmentation
from gsnhv_jax.progress import Progress
from gsnhv_jax.results.analysed import AnalysedSlide
from gsnhv_jax.results.nuclei import Nuclei
from gsnhv_jax.results.rows import Rows
from gsnhv_jax.slides.base import ArraySlide, Slide
from gsnhv_jax.tiling.grid import check_tile
from gsnhv_jax.tiling.tissue import AnalysedArea

if TYPE_CHECKING:
    from gsnhv_jax.nuclei.segmenter import Segmenter

_MOST_MAT_PIXELS = 2**29 - 2**20  # A variable of a .mat file holds under 2 GB.
_MOST_HELD_BYTES = 2**22  # A smaller table is read once, and not again for each file.
_EMBEDDINGS = FILE_NAMES["embeddings"]


def segment(
    inputs: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    model: str | Path | Segmenter | NucleiEngine = "default",
    mpp: float | None = None,
    roi: str | Path | None = None,
    tile: int | None = None,
    tta: bool = False,
    formats: Sequence[Format] = DEFAULT_FORMATS,
    any_stain: bool = False,
    overwrite: bool = False,
    dtype: str | None = None,
    precision: str | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    on_outcome: Callable[[Outcome], None] | None = None,
) -> list[dict[str, Any]]:
    """Do what `gsnhv segment` does, and return each input's summary in order.

    Called again, it skips finished slides and resumes unfinished ones.

    Args:
        inputs: Images, slides or folders of them.
        out: Gets a folder for each input and, for a folder or several inputs, `cohort.csv`.
        model: A bundled model's name, a run's folder, an exported model, or a `Segmenter` or its network.
        mpp: µm per pixel, for files that state none. If every input states one, it overrides them.
        roi: Annotations or a mask to analyse in place of the tissue, or a folder with one for each input.
        tile: The side of the kept part of each tile, in the model's pixels.
        tta: Average the maps over flips and turns.
        formats: The files to write besides the stored result, which `load_nuclei` reads.
        any_stain: Go on though an input does not look like H&E.
        overwrite: Replace results of another input, model or settings, instead of refusing.
        dtype: As in `Segmenter.load`.
        precision: Likewise.
        scheduler: The address of a Dask scheduler whose workers share this file system.
        progress: Told a description, the work done and the work in all.
        on_outcome: Told of each input as it finishes or, if it is one of several, fails.

    Raises:
        InputError: If any input failed, after all the others are done.

    Example:
        >>> (summary,) = segment("tissue.png", "results", mpp=0.5)
        >>> summary["input"], summary["count"] > 100
        ('tissue.png', True)
    """
    check_tile(tile)
    formats = [formats] if isinstance(formats, str) else formats  # type: ignore[list-item]
    if unknown := set(formats) - set(FILE_NAMES):
        raise InputError(f"no such format as {min(unknown)!r}; choose from {', '.join(FILE_NAMES)}")
    network: Any = getattr(model, "network", model)
    job = SegmentJob(
        Path(out),
        network,
        mpp,
        Path(roi) if roi else None,
        any_stain,
        overwrite,
        tile,
        tta,
        tuple(formats),
        arithmetic=arithmetic(dtype, precision),
    )
    return job.run(inputs, scheduler, progress, on_outcome)


@dataclass(frozen=True)
class SegmentJob(SlideJob[NucleiEngine, Nuclei]):
    """Segments one slide. The fields are `segment`'s arguments."""

    tile: int | None
    tta: bool
    formats: tuple[Format, ...]

    FILES = NUCLEI_FILES

    def load(self) -> NucleiEngine:
        network = (
            load_engine(self.model, **self.arithmetic) if isinstance(self.model, str | Path) else self.model
        )
        if not isinstance(network, NucleiEngine):
            raise InputError(f"`model=` takes a model of nuclei, not a {type(network).__name__}")
        if not network.fingerprint:  # Or its results would pass for those of any other unsaved model.
            network = copy.copy(network)
            network.fingerprint = _digest(network)
        if "embeddings" in self.formats and not network.feature_count:
            raise InputError(
                f"{network.name}: this model gives no features; leave embeddings out of `formats=`"
            )
        return network

    def options(self) -> dict[str, Any]:
        return {"tile": self.tile, "tta": self.tta, **self.loaded.settings}

    def wanted(self, slide: Slide) -> tuple[list[str], list[str]]:
        if "mat" in self.formats and slide.width * slide.height > _MOST_MAT_PIXELS:
            raise InputError(
                f"{slide.name}: too large for a .mat file; use `formats=json` or `formats=labels`"
            )
        file_names = FILE_NAMES if isinstance(slide, ArraySlide) else FILE_NAMES | {"labels": SLIDE_LABELS}
        names = dict.fromkeys(file_names[name] for name in self.formats)
        searched = [self.FILES.table, *([_EMBEDDINGS] if _EMBEDDINGS in names else [])]
        return searched, [name for name in names if name not in searched]

    def named_for(self, names: list[str], summary: dict[str, Any]) -> list[str]:
        in_parts = summary["count"] > MOST_IN_ONE_GEOJSON
        return [GEOJSON_PARTS if in_parts and name == FILE_NAMES["geojson"] else name for name in names]

    def search(
        self, slide: Slide, area: AnalysedArea, folder: OutputFolder, progress: Progress | None
    ) -> dict[str, Any]:
        network, missing = self.loaded, folder.missing(self.wanted(slide)[0])
        scan = TiledSegmentation(
            network, slide, area, tile=self.tile, tta=self.tta, embed=_EMBEDDINGS in missing
        )
        settings = self.options() | {"tile": scan.grid.tile}
        if network.taught and not self.tta:  # Embeddings are of one view, not of eight.
            from gsnhv_jax.jobs.relabelling import relabel  # It loads SciPy, which plain runs never need.

            if relabel(folder, network, slide):
                return settings
        folder.set_aside_if_foreign(TEACHING_CLICKS)
        found = NucleiJournal(TileJournal(folder.start(), slide))
        found.complete(scan, progress)
        if self.FILES.table in missing:
            with folder.writing(self.FILES.table) as path:
                write_geoparquet(path, found.tables(), nuclei_schema(network.class_names))
        if _EMBEDDINGS in missing:
            count = check_same_nuclei(folder.path / self.FILES.table, found.tables())
            with folder.writing(_EMBEDDINGS) as path:
                write_embeddings(path, found.embeddings(), (count, network.feature_count or 0))
        return settings

    def result(self, folder: Path, slide: AnalysedSlide) -> Nuclei:
        table = folder / self.FILES.table
        rows = Rows(table).read() if table.stat().st_size < _MOST_HELD_BYTES else table
        return Nuclei(rows, self.loaded.class_names, slide, folder / _EMBEDDINGS)

    def write(
        self, path: Path, result: Nuclei, slide: Slide, summary: dict[str, Any], progress: Progress | None
    ) -> None:
        write_nuclei_file(path, result, summary, plain=isinstance(slide, ArraySlide), progress=progress)


def _digest(network: Any) -> str:
    import jax

    digest = hashlib.sha256(repr((network.description, type(network.module))).encode())
    for leaf in jax.tree.leaves(network.variables):
        digest.update(leaf.tobytes())
    return digest.hexdigest()[:16]
