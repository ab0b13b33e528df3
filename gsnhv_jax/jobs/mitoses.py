"""Find the mitoses in files and folders, into a folder of results for each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow.parquet as pq

from gsnhv_jax.atomic import atomic_path
from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.names import HOTSPOT_MM2, MITOSES_CSV, MITOSES_FILES, MITOSES_VERDICTS
from gsnhv_jax.jobs.cohort import Outcome
from gsnhv_jax.jobs.driver import SlideJob, absolute_if_file, arithmetic
from gsnhv_jax.jobs.journal import TileJournal
from gsnhv_jax.jobs.mitosis_files import write_mitosis_file
from gsnhv_jax.jobs.output_folder import OutputFolder
from gsnhv_jax.progress import Progress
from gsnhv_jax.results.analysed import AnalysedSlide
from gsnhv_jax.results.loading import open_verdicts
from gsnhv_jax.results.mitoses import Mitoses, candidate_table, check_counting
from gsnhv_jax.results.rows import Rows
from gsnhv_jax.results.verdicts import Verdicts
from gsnhv_jax.slides.base import Slide
from gsnhv_jax.tiling.tissue import AnalysedArea

if TYPE_CHECKING:
    from gsnhv_jax.mitosis.detector import MitosisDetector


def detect_mitoses(
    inputs: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    model: str | Path | MitosisDetector = "default",
    mpp: float | None = None,
    roi: str | Path | None = None,
    backbone: str | Path | None = None,
    threshold: float | None = None,
    hotspot_mm2: float | None = None,
    any_stain: bool = False,
    overwrite: bool = False,
    dtype: str | None = None,
    precision: str | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    on_outcome: Callable[[Outcome], None] | None = None,
) -> list[dict[str, Any]]:
    """Do what `gsnhv mitoses` does, and return each input's summary in order.

    Called again, it skips finished slides and resumes unfinished ones. The arguments are those of
    `gsnhv_jax.segment`, and `backbone` that of `MitosisDetector.load`. `threshold` replaces the model's own
    least probability, and `hotspot_mm2` the hot spot's 2 mm². Neither needs a new search.

    Raises:
        InputError: If any input failed, after all the others are done.

    Example:
        >>> (summary,) = detect_mitoses("tissue.png", "results", mpp=0.5)
        >>> summary["hotspot"] is None  # It needs 2 mm² of tissue.
        True
    """
    check_counting(threshold, hotspot_mm2)
    backbone = backbone and absolute_if_file(backbone)
    job = MitosesJob(
        Path(out),
        model,
        mpp,
        Path(roi) if roi else None,
        any_stain,
        overwrite,
        backbone,
        threshold,
        hotspot_mm2 or HOTSPOT_MM2,
        arithmetic=arithmetic(dtype, precision),
    )
    return job.run(inputs, scheduler, progress, on_outcome)


@dataclass(frozen=True)
class MitosesJob(SlideJob["MitosisDetector", Mitoses]):
    """Searches one slide. The fields are `detect_mitoses`'s arguments."""

    backbone: str | Path | None
    threshold: float | None
    hotspot_mm2: float

    FILES = MITOSES_FILES

    def load(self) -> MitosisDetector:
        from gsnhv_jax.mitosis.detector import MitosisDetector

        if isinstance(self.model, str | Path):
            return MitosisDetector.load(self.model, backbone=self.backbone, **self.arithmetic)
        if not isinstance(self.model, MitosisDetector):
            raise InputError(f"`model=` takes a model of mitoses, not a {type(self.model).__name__}")
        return self.model

    def options(self) -> dict[str, Any]:
        return self.loaded.runner.settings

    def counting(self) -> dict[str, Any]:
        threshold = self.loaded.description.threshold if self.threshold is None else self.threshold
        return {"threshold": float(threshold), "hotspot_mm2": self.hotspot_mm2}

    def prepare(self, folder: OutputFolder) -> None:
        """Verdicts outlast the files that they were made in."""
        with suppress(InputError):  # No results yet, or files that the job will set aside or complain of.
            verdicts = open_verdicts(folder.path)
            verdicts.take_over_edits()
            if verdicts.csv_is_cut_short():
                folder.rebuild(MITOSES_CSV)

    def wanted(self, slide: Slide) -> tuple[list[str], list[str]]:
        return [self.FILES.table], list(self.FILES.others)

    def search(
        self, slide: Slide, area: AnalysedArea, folder: OutputFolder, progress: Progress | None
    ) -> dict[str, Any]:
        from gsnhv_jax.mitosis.detector import TiledDetection

        scan = TiledDetection(self.loaded, slide, area)
        folder.set_aside_if_foreign(MITOSES_VERDICTS)
        journal = TileJournal(folder.start(), slide)  # A record of x, y, probability rows for each tile.
        with closing(scan.candidates(len(journal))) as tiles:
            for candidates in tiles:
                journal.append(np.column_stack(candidates).astype("<f8").tobytes())
                if progress:
                    progress("tiles", len(journal), len(scan.tiles))
        rows = np.frombuffer(b"".join(journal), "<f8").reshape(-1, 3)
        for name in folder.missing([self.FILES.table]):
            with folder.writing(name) as path, atomic_path(path) as partial, partial.open("wb") as file:
                pq.write_table(
                    candidate_table(rows[:, :2], rows[:, 2], slide.width), file, compression="zstd"
                )
        return {"threshold": self.counting()["threshold"], **self.options()}

    def result(self, folder: Path, slide: AnalysedSlide) -> Mitoses:
        found = Mitoses(Rows(folder / self.FILES.table).read(), slide=slide, **self.counting())
        return Verdicts(folder, found).applied(with_edits=False)

    def write(
        self, path: Path, result: Mitoses, slide: Slide, summary: dict[str, Any], progress: Progress | None
    ) -> None:
        write_mitosis_file(path, result, summary)
