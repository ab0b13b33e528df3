"""Segment files and folders into a folder of results for each."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gsnhv_jax import __version__
from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.names import DEFAULT_FORMATS, FILE_NAMES, SUMMARY_NAME, Format
from gsnhv_jax.jobs.cohort import Outcome
from gsnhv_jax.jobs.output_folder import open_output_folder
from gsnhv_jax.jobs.slide_job import SlideJob, describe, find_roi, roi_digest
from gsnhv_jax.progress import Progress
from gsnhv_jax.slides.base import ArraySlide
from gsnhv_jax.slides.inputs import Source
from gsnhv_jax.slides.open import open_slide
from gsnhv_jax.tiling.grid import check_tile
from gsnhv_jax.tiling.tissue import AnalysedArea

if TYPE_CHECKING:
    from gsnhv_jax.nuclei.network import NucleiNetwork

_NEED_LABELS = ("labels", "mat")


def segment(
    inputs: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    model: str | Path = "default",
    mpp: float | None = None,
    roi: str | Path | None = None,
    tile: int | None = None,
    tta: bool = False,
    formats: Sequence[Format] = DEFAULT_FORMATS,
    overwrite: bool = False,
    scheduler: str | None = None,
    progress: Progress | None = None,
    on_outcome: Callable[[Outcome], None] | None = None,
) -> list[dict[str, Any]]:
    """Do what `gsnhv segment` does, and return each input's summary in order.

    Called again, it skips finished slides and resumes unfinished ones.

    Args:
        inputs: Images, slides or folders of them.
        out: Gets a folder for each input and, for a folder or several inputs, `cohort.csv`.
        model: A bundled model's name, a run's folder or an exported model.
        mpp: µm per pixel, for files that state none. It overrides what a file states.
        roi: QuPath GeoJSON to analyse in place of the tissue, or a folder of them named after the inputs.
        tile: The side of the kept part of each tile, in the model's pixels.
        tta: Average the maps over flips and turns.
        formats: The files to write besides `summary.json`.
        overwrite: Replace results of another input, model or settings, instead of refusing.
        scheduler: The address of a Dask scheduler whose workers share this file system.
        progress: Told a description, the work done and the work in all.
        on_outcome: Told of each input as it finishes or, if it is one of several, fails.

    Raises:
        InputError: If any input failed, after all the others are done.
    """
    check_tile(tile)
    if unknown := set(formats) - set(FILE_NAMES):
        raise InputError(f"no such format as {min(unknown)!r}; choose from {', '.join(FILE_NAMES)}")
    job = SegmentJob(Path(out), model, mpp, Path(roi) if roi else None, overwrite, tile, tta, tuple(formats))
    return job.run(inputs, scheduler, progress, on_outcome)


@dataclass(frozen=True)
class SegmentJob(SlideJob):
    """Segments one slide. The fields are `segment`'s arguments."""

    tile: int | None
    tta: bool
    formats: tuple[Format, ...]

    SUMMARY_NAME = SUMMARY_NAME
    COHORT_NAME = "cohort.csv"
    COHORT_HEADER = b"input,region,area_mm2,"

    def load(self) -> "NucleiNetwork":
        return self._network

    def write_cohort(self, path: Path, summaries: list[dict[str, Any]]) -> None:
        from gsnhv_jax.results.summary import write_cohort

        write_cohort(path, summaries)

    @cached_property
    def _network(self) -> "NucleiNetwork":
        """Loaded where the job runs, so that whoever submits it to a cluster starts no JAX."""
        from gsnhv_jax.nuclei.network import NucleiNetwork
        from gsnhv_jax.runtime import tune_process

        tune_process()
        return NucleiNetwork.load(self.model)

    def __call__(self, source: Source, progress: Progress | None = None) -> Outcome:
        roi = find_roi(self.roi, source)
        with open_slide(source.path, self.mpp) as slide:
            network = self.load()
            options = {"mpp": slide.mpp, "tile": self.tile, "tta": self.tta}
            with open_output_folder(
                self.out,
                source,
                job="nuclei",
                settings={
                    "model": network.fingerprint,
                    "version": __version__,
                    "roi": roi_digest(roi),
                    **options,
                },
                files=[SUMMARY_NAME, *FILE_NAMES.values()],
                overwrite=self.overwrite,
            ) as workspace:
                plain = isinstance(slide, ArraySlide)
                wanted = {
                    FILE_NAMES[name]: name for name in self.formats if plain or name not in _NEED_LABELS
                }
                missing = workspace.missing([SUMMARY_NAME, *wanted])
                if not missing:
                    workspace.finish()
                    summary = json.loads((workspace.folder / SUMMARY_NAME).read_bytes())
                    return Outcome(source, summary | {"input": source.label}, skipped=True)

                from gsnhv_jax.jobs.nuclei_files import write_results
                from gsnhv_jax.jobs.nuclei_journal import NucleiJournal
                from gsnhv_jax.nuclei.scan import TiledSegmentation

                coverage = AnalysedArea(slide, roi)
                scan = TiledSegmentation(network, slide, coverage, tile=self.tile, tta=self.tta)
                found = NucleiJournal(workspace.start())
                found.complete(scan, progress)
                provenance = {
                    "model": {"name": network.name, "fingerprint": network.fingerprint},
                    "settings": options | {"tile": scan.grid.tile, "roi": roi and roi.name},
                }
                summary = write_results(
                    workspace.folder,
                    describe(source, slide, coverage, provenance),
                    found.tables,
                    class_names=network.class_names,
                    formats=[wanted[name] for name in missing if name in wanted],
                    labels=scan.labels(runs for tile in found.tiles() for _, runs in tile) if plain else None,
                    progress=progress,
                )
                workspace.finish()
        return Outcome(source, summary)
