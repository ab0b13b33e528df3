"""What every job does: over a cohort, and for each slide open, lock, skip, resume, write and finish."""

import hashlib
import logging
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, ClassVar

from gsnhv_jax.atomic import write_json
from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.names import ALL_JOBS, MITOSES_FILES, JobFiles
from gsnhv_jax.jobs.cohort import Outcome, collect, raise_failures, run_cohort
from gsnhv_jax.jobs.cohort_table import CohortTable
from gsnhv_jax.jobs.output_folder import OutputFolder, open_output_folder
from gsnhv_jax.jobs.sources import as_paths, find_inputs
from gsnhv_jax.jobs.update import update_folder
from gsnhv_jax.progress import Progress
from gsnhv_jax.results.analysed import AnalysedSlide, describe_slide, model_record
from gsnhv_jax.results.detections import Detections
from gsnhv_jax.results.stored import StoredSlide, read_summary, write_area
from gsnhv_jax.slides.base import Slide, check_mpp
from gsnhv_jax.slides.inputs import Source
from gsnhv_jax.slides.open import any_lacks_scale, open_slide
from gsnhv_jax.tiling.region_files import find_region_file
from gsnhv_jax.tiling.tissue import AnalysedArea

_log = logging.getLogger(__name__)
_SAME_SCALE = 0.05  # Scans at one magnification differ by less.


@dataclass(frozen=True)
class SlideJob[Model, Result: Detections](ABC):
    """The settings that every job has. A subclass adds its own, and says how to search and what to write."""

    out: Path
    model: str | Path | Model
    mpp: float | None
    roi: Path | None
    any_stain: bool
    overwrite: bool
    arithmetic: dict[str, Any] = field(default_factory=dict, kw_only=True)  # `dtype` and `precision`.
    # Set by `run` where some input states no scale: `mpp` is then for those alone.
    mpp_fills_in: bool = field(default=False, kw_only=True)

    FILES: ClassVar[JobFiles]

    @abstractmethod
    def load(self) -> Model:
        """The model. Imports JAX only when called, so that whoever submits to a cluster starts none."""

    def options(self) -> dict[str, Any]:
        """The job's own settings that decide its results."""
        return {}

    def counting(self) -> dict[str, float | None]:
        """Its settings that need no new search, for `update_folder`."""
        return {}

    def prepare(self, folder: OutputFolder) -> None:  # noqa: B027
        """Called before anything in the folder changes."""

    def named_for(self, names: list[str], summary: dict[str, Any]) -> list[str]:
        """The names of the files that are made from a result, once its size is known."""
        return names

    @abstractmethod
    def wanted(self, slide: Slide) -> tuple[list[str], list[str]]:
        """The files that only a search can give, and those that are made from the result."""

    @abstractmethod
    def search(
        self, slide: Slide, area: AnalysedArea, folder: OutputFolder, progress: Progress | None
    ) -> dict[str, Any]:
        """Go on from the journal of `folder`, write what it lacks of the search, and give the settings."""

    @abstractmethod
    def result(self, folder: Path, slide: AnalysedSlide) -> Result:
        """What the search left in `folder`."""

    @abstractmethod
    def write(
        self, path: Path, result: Result, slide: Slide, summary: dict[str, Any], progress: Progress | None
    ) -> None:
        """Write the file of that name."""

    @cached_property
    def loaded(self) -> Model:
        """The model, once in each process that does slides."""
        return self.load()

    def run(
        self,
        inputs: str | Path | Sequence[str | Path],
        scheduler: str | None,
        progress: Progress | None,
        on_outcome: Callable[[Outcome], None] | None,
    ) -> list[dict[str, Any]]:
        """Each input's summary, in order. If any fails, raises `InputError` once the others are done."""
        if not isinstance(self.model, str | Path) and self.arithmetic:
            raise InputError(
                "a loaded model has its own `dtype=` and `precision=`; give them when you load it"
            )
        paths = as_paths(inputs)
        sources = find_inputs(paths, self.out, self.roi)
        if self.mpp is not None:
            check_mpp(self.mpp, str(paths[0]))
        check_roi(self.roi, sources)
        table = CohortTable(self.out, self.FILES)
        several = len(sources) > 1 or len(paths) > 1 or (paths[0].is_dir() and paths[0] != sources[0].path)
        others = [CohortTable(self.out, files) for files in ALL_JOBS if files != self.FILES]
        is_foreign = table.is_a_strangers()
        if several and is_foreign and not self.overwrite:
            raise InputError(f"{table.path} was not written by gsnhv; move it, or choose another `out=`")

        mixed = self.mpp is not None and len(sources) > 1
        job = replace(self, mpp_fills_in=mixed and any_lacks_scale((s.path, s.scene) for s in sources))

        @cache
        def tell_terms(terms: str | None) -> None:
            if terms:
                _log.warning(
                    f"model {self.model if isinstance(self.model, str | Path) else 'in use'}: {terms}"
                )

        def tell(outcome: Outcome) -> None:
            if on_outcome:
                on_outcome(outcome)
            tell_terms(outcome.summary["model"].get("terms") if outcome.summary else None)
            for note in outcome.notes:
                _log.warning(note)

        if scheduler is None:  # A bad model is then one error, not one for each input.
            tell_terms(model_record(job.loaded).get("terms"))
        elif not isinstance(self.model, str | Path):
            raise InputError("workers load the model themselves; save it, and give its file as `model=`")
        else:  # Workers have working directories of their own.
            roi = self.roi and self.roi.absolute()
            job = replace(job, out=self.out.absolute(), model=absolute_if_file(self.model), roi=roi)
        portable = (
            replace(job)
            if scheduler is None and isinstance(self.model, str | Path) and not _holds_an_accelerator()
            else None
        )
        running = run_cohort(job, sources, scheduler=scheduler, progress=progress, portable=portable)
        with closing(running):
            outcomes = collect(running, sources, tell)
        done = [outcome.source.name for outcome in outcomes if outcome.summary]
        if done and (several or (table.path.exists() and not is_foreign)):
            table.update(done)
        for other in others:
            other.refresh()
        raise_failures(outcomes, told=on_outcome is not None)
        return [outcome.summary for outcome in outcomes if outcome.summary]

    def __call__(self, source: Source, progress: Progress | None = None) -> Outcome:
        """Do one slide, or as much of it as is left."""
        roi = find_region_file(self.roi, source)
        mpp = None if self.mpp_fills_in else self.mpp
        with open_slide(source.path, mpp, fallback_mpp=self.mpp, scene=source.scene) as slide:
            searched, derived = self.wanted(slide)
            stored = [*searched, self.FILES.area, self.FILES.summary]
            settings = {
                "model": model_record(self.loaded)["fingerprint"],
                "roi": roi and hashlib.sha256(roi.read_bytes()).hexdigest(),
                "mpp": slide.mpp,
                "scene": source.scene,
                **self.options(),
            }
            with open_output_folder(
                self.out, self.FILES, source, settings, overwrite=self.overwrite
            ) as folder:
                self.prepare(folder)
                skipped = False
                if folder.missing(stored):
                    record = self._analyse(source, slide, roi, folder, progress)
                    result = self.result(folder.path, record)
                    summary = result.summary() | {"made_from": folder.settings}
                else:
                    summary = self._stored_summary(source, folder)
                    skipped = not folder.missing(self.named_for(derived, summary))
                    if not skipped:
                        folder.start()
                        record = StoredSlide(summary, folder.path / self.FILES.area, slide)
                        result = self.result(folder.path, record)
                for name in folder.missing(self.named_for(derived, summary)):
                    with folder.writing(name) as path:
                        self.write(path, result, slide, summary, progress)
                for name in folder.missing([self.FILES.summary]):  # Last, as it says that the slide is done.
                    with folder.writing(name) as path:
                        write_json(path, summary)
                folder.finish()
        if (folder.path / MITOSES_FILES.summary).exists():
            try:
                folder.notes += update_folder(folder.path, source.path, **self.counting())
            except InputError as error:  # The search itself is done and stored.
                folder.notes.append(f"the counts of mitoses can't be brought up to date: {error}")
            summary = read_summary(folder.path / self.FILES.summary)
        return Outcome(
            source,
            summary,
            skipped=skipped,
            notes=(*self._scale_notes(slide), *summary.get("notes", ()), *folder.notes),
        )

    def _scale_notes(self, slide: Slide) -> list[str]:
        stated = slide.stated_mpp
        if not (stated and self.mpp) or abs(stated / self.mpp - 1) <= _SAME_SCALE:
            return []
        if self.mpp_fills_in:
            return [
                f"{slide.name} keeps the {stated:g} µm per pixel that it states; `mpp=` is for the others"
            ]
        return [f"`mpp=` overrode the {stated:g} µm per pixel that {slide.name} states"]

    def _analyse(
        self, source: Source, slide: Slide, roi: Path | None, folder: OutputFolder, progress: Progress | None
    ) -> AnalysedSlide:
        area = AnalysedArea(slide, roi, any_stain=self.any_stain)
        settings = self.search(slide, area, folder, progress) | {"roi": roi and roi.name}
        model = model_record(self.loaded)
        record = describe_slide(slide, area, model=model, settings=settings, source=source)
        for name in folder.missing([self.FILES.area]):
            with folder.writing(name) as path:
                write_area(path, record)
        return record

    def _stored_summary(self, source: Source, folder: OutputFolder) -> dict[str, Any]:
        """The summary of a finished slide, which learns where the slide has moved to."""
        summary, place = read_summary(folder.path / self.FILES.summary), str(source.path.absolute())
        if summary.get("path") != place and folder.is_untouched(self.FILES.summary):
            summary["path"] = place
            with folder.writing(self.FILES.summary) as path:
                write_json(path, summary)
        return summary


def _holds_an_accelerator() -> bool:
    """Other processes would each need memory on it."""
    runner = sys.modules.get("gsnhv_jax.models.runner")
    return runner is not None and runner.on_accelerator()


def arithmetic(dtype: str | None, precision: str | None) -> dict[str, Any]:
    """Those that were given, as arguments for loading a model."""
    return {name: value for name, value in (("dtype", dtype), ("precision", precision)) if value}


def absolute_if_file(model: str | Path) -> str | Path:
    """A model's path as any process can find it. A bundled name stays as it is."""
    is_stored = Path(model).is_file() or any(Path(model).glob("*.safetensors"))
    return Path(model).absolute() if model != "default" and is_stored else model


def check_roi(roi: Path | None, sources: Sequence[Source]) -> None:
    """Refuse one slide's regions for several slides, on which they would mark out the wrong tissue."""
    if roi is not None and not roi.exists():
        raise InputError(f"`roi={roi}`: no such file or folder; check the path")
    if roi is not None and roi.is_file() and len(sources) > 1:
        raise InputError(
            f"`roi={roi}` is one file for {len(sources)} inputs; give a folder with a STEM.geojson for each"
        )
