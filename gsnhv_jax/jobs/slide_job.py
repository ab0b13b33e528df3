"""What the jobs over slides share: their settings, their run over a cohort, and a slide's description."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import cv2

from gsnhv_jax.errors import InputError
from gsnhv_jax.jobs.cohort import (
    Outcome,
    as_paths,
    collect,
    find_inputs,
    raise_failures,
    run_cohort,
)
from gsnhv_jax.jobs.output_folder import results_in
from gsnhv_jax.progress import Progress
from gsnhv_jax.results.analysed import AnalysedSlide
from gsnhv_jax.slides.base import Slide, check_mpp
from gsnhv_jax.slides.inputs import Source
from gsnhv_jax.tiling.tissue import THUMBNAIL_SIDE, AnalysedArea


@dataclass(frozen=True)
class SlideJob(ABC):
    """The settings that every job has. A subclass adds its own, and does one slide when called."""

    out: Path
    model: str | Path
    mpp: float | None
    roi: Path | None
    overwrite: bool

    SUMMARY_NAME: ClassVar[str]
    COHORT_NAME: ClassVar[str]
    COHORT_HEADER: ClassVar[bytes]  # Part of the first line, which tells our file from one of the user's.

    @abstractmethod
    def __call__(self, source: Source, progress: Progress | None = None) -> Outcome: ...

    @abstractmethod
    def load(self) -> object:
        """The model, loaded once in each process that does slides."""

    @abstractmethod
    def write_cohort(self, path: Path, summaries: list[dict[str, Any]]) -> None: ...

    def run(
        self,
        inputs: str | Path | Sequence[str | Path],
        scheduler: str | None,
        progress: Progress | None,
        on_outcome: Callable[[Outcome], None] | None,
    ) -> list[dict[str, Any]]:
        """Each input's summary, in order. If any fails, raises `InputError` once the others are done."""
        paths = as_paths(inputs)
        sources = find_inputs(paths, self.out)
        if self.mpp is not None:
            check_mpp(self.mpp, str(paths[0]))
        check_roi(self.roi, sources)
        cohort, several = self.out / self.COHORT_NAME, len(paths) > 1 or paths[0].is_dir()
        ours = cohort.is_file() and self.COHORT_HEADER in cohort.read_bytes()[:100]
        if several and cohort.exists() and not (ours or self.overwrite):
            raise InputError(f"{cohort} was not written by gsnhv; move it, or choose another --out")

        job = self
        if scheduler is not None:  # Workers have working directories of their own.
            roi = self.roi and self.roi.absolute()
            job = replace(self, out=self.out.absolute(), model=absolute_if_file(self.model), roi=roi)
        elif len(sources) > 1:
            self.load()  # A bad model is then one error, not one for each input.
        outcomes = collect(
            run_cohort(job, sources, scheduler=scheduler, progress=progress), sources, on_outcome
        )
        summaries = [outcome.summary for outcome in outcomes if outcome.summary]
        if summaries and (several or ours):
            done = {outcome.source.name for outcome in outcomes if outcome.summary}
            self.write_cohort(cohort, self._earlier_summaries(done) + summaries)
        raise_failures(outcomes, told=on_outcome is not None)
        return summaries

    def _earlier_summaries(self, done: set[str]) -> list[dict[str, Any]]:
        """Those that other calls left in `out`, so that a second batch does not drop the first one's rows."""
        summaries = []
        for path in sorted(self.out.glob(f"*/{self.SUMMARY_NAME}")):
            if path.parent.name not in done and path.name in results_in(path.parent):
                try:
                    summaries.append(json.loads(path.read_bytes()))
                except ValueError:
                    raise InputError(f"{path}: damaged; delete it and run its input again") from None
        return summaries


def absolute_if_file(model: str | Path) -> str | Path:
    """A model's path as any process can find it. A bundled name stays as it is."""
    return Path(model).absolute() if model != "default" and Path(model).exists() else model


def check_roi(roi: Path | None, sources: Sequence[Source]) -> None:
    """Refuse one slide's regions for several slides, on which they would mark out the wrong tissue."""
    if roi is not None and not roi.exists():
        raise InputError(f"--roi {roi}: no such file or folder; check the path")
    if roi is not None and roi.is_file() and len(sources) > 1:
        raise InputError(
            f"--roi {roi} is one file for {len(sources)} inputs; give a folder with a STEM.geojson for each"
        )


def find_roi(roi: Path | None, source: Source) -> Path | None:
    """`roi` itself, or the file in that folder which is named after the slide."""
    if roi is None or roi.is_file():
        return roi
    from gsnhv_jax.formats.annotations import ANNOTATION_SUFFIXES

    stems = dict.fromkeys((source.name, source.label))  # QuPath names its exports after the whole file name.
    for path in (roi / f"{stem}{suffix}" for stem in stems for suffix in ANNOTATION_SUFFIXES):
        if path.is_file():
            return path
    raise InputError(f"{source.path}: {roi} has no {source.name}.geojson; export its regions there")


def roi_digest(roi: Path | None) -> str | None:
    """Stands for the regions among a job's settings."""
    return hashlib.sha256(roi.read_bytes()).hexdigest() if roi else None


def describe(
    source: Source, slide: Slide, coverage: AnalysedArea, provenance: Mapping[str, Any]
) -> AnalysedSlide:
    """The slide as its summary and report show it."""
    thumbnail = coverage.thumbnail
    if (factor := THUMBNAIL_SIDE / max(thumbnail.shape)) < 1:
        size = [max(round(side * factor), 1) for side in thumbnail.shape[1::-1]]
        thumbnail = cv2.resize(thumbnail, size, interpolation=cv2.INTER_AREA)
    return AnalysedSlide(
        name=source.label,
        size=(slide.width, slide.height),
        mpp=slide.mpp,
        area_mm2=coverage.area_mm2,
        thumbnail=thumbnail,
        read=slide.read,
        mask=coverage.mask,
        offset=slide.offset,
        regions=coverage.regions,
        provenance={**provenance, "stated_mpp": slide.stated_mpp},
    )
