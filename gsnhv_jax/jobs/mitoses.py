"""Find the mitoses in files and folders, into a folder of results for each."""

import json
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gsnhv_jax import __version__
from gsnhv_jax.jobs.cohort import Outcome
from gsnhv_jax.jobs.mitosis_files import FILE_NAMES, SUMMARY_NAME, write_mitoses, write_mitosis_cohort
from gsnhv_jax.jobs.output_folder import open_output_folder
from gsnhv_jax.jobs.slide_job import SlideJob, absolute_if_file, describe, find_roi, roi_digest
from gsnhv_jax.progress import Progress
from gsnhv_jax.slides.inputs import Source
from gsnhv_jax.slides.open import open_slide
from gsnhv_jax.tiling.tissue import AnalysedArea

if TYPE_CHECKING:
    from gsnhv_jax.mitosis.detector import MitosisDetector


def detect_mitoses(
    inputs: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    model: str | Path = "default",
    mpp: float | None = None,
    roi: str | Path | None = None,
    backbone: str | Path | None = None,
    overwrite: bool = False,
    scheduler: str | None = None,
    progress: Progress | None = None,
    on_outcome: Callable[[Outcome], None] | None = None,
) -> list[dict[str, Any]]:
    """Do what `gsnhv mitoses` does, and return each input's summary in order.

    Called again, it skips finished slides and resumes unfinished ones. The arguments are those of
    `gsnhv_jax.segment`, and `backbone` that of `MitosisDetector.load`.

    Raises:
        InputError: If any input failed, after all the others are done.
    """
    backbone = backbone and absolute_if_file(backbone)
    job = MitosesJob(Path(out), model, mpp, Path(roi) if roi else None, overwrite, backbone)
    return job.run(inputs, scheduler, progress, on_outcome)


@dataclass(frozen=True)
class MitosesJob(SlideJob):
    """Searches one slide. The fields are `detect_mitoses`'s arguments."""

    backbone: str | Path | None

    SUMMARY_NAME = SUMMARY_NAME
    COHORT_NAME = "mitoses-cohort.csv"
    COHORT_HEADER = b"hotspot_count"

    def load(self) -> "MitosisDetector":
        return self._detector

    def write_cohort(self, path: Path, summaries: list[dict[str, Any]]) -> None:
        write_mitosis_cohort(path, summaries)

    @cached_property
    def _detector(self) -> "MitosisDetector":
        """Loaded where the job runs, so that whoever submits it to a cluster starts no JAX."""
        from gsnhv_jax.mitosis.detector import MitosisDetector
        from gsnhv_jax.runtime import tune_process

        tune_process()
        return MitosisDetector.load(self.model, backbone=self.backbone)

    def __call__(self, source: Source, progress: Progress | None = None) -> Outcome:
        from gsnhv_jax.mitosis.detector import Mitoses, TiledDetection

        roi = find_roi(self.roi, source)
        with open_slide(source.path, self.mpp) as slide:
            detector = self.load()
            threshold = detector.description.threshold
            settings = {
                "model": detector.fingerprint,
                "version": __version__,
                "roi": roi_digest(roi),
                "mpp": slide.mpp,
            }
            with open_output_folder(
                self.out, source, job="mitoses", settings=settings, files=FILE_NAMES, overwrite=self.overwrite
            ) as workspace:
                if not workspace.missing(FILE_NAMES):
                    workspace.finish()
                    summary = json.loads((workspace.folder / SUMMARY_NAME).read_bytes())
                    return Outcome(source, summary | {"input": source.label}, skipped=True)

                coverage = AnalysedArea(slide, roi)
                scan = TiledDetection(detector, slide, coverage)
                journal = workspace.start()  # A record of x, y, probability rows for each tile.
                with closing(scan.candidates(len(journal))) as tiles:
                    for candidates in tiles:
                        journal.append(np.column_stack(candidates.above(threshold)).astype("<f8").tobytes())
                        if progress:
                            progress("tiles", len(journal), len(scan.tiles))
                rows = np.frombuffer(b"".join(journal), "<f8").reshape(-1, 3)
                provenance = {
                    "model": {"name": detector.name, "fingerprint": detector.fingerprint},
                    "settings": {"mpp": slide.mpp, "threshold": threshold, "roi": roi and roi.name},
                }
                found = Mitoses(rows[:, :2], rows[:, 2]).above(threshold)
                summary = write_mitoses(
                    workspace.folder, describe(source, slide, coverage, provenance), found
                )
                workspace.finish()
        return Outcome(source, summary)
