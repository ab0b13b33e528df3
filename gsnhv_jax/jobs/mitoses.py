"""Find the mitoses in files and folders, into a folder of results for each."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gsnhv_jax.atomic import atomic_path
from gsnhv_jax.formats.geojson import write_geojson
from gsnhv_jax.formats.names import MITOSES_CSV, MITOSES_FILES, MITOSES_GEOJSON
from gsnhv_jax.formats.tables import write_csv
from gsnhv_jax.jobs.cohort import Outcome
from gsnhv_jax.jobs.driver import SlideJob, absolute_if_file
from gsnhv_jax.jobs.journal import TileJournal
from gsnhv_jax.jobs.output_folder import OutputFolder
from gsnhv_jax.progress import Progress
from gsnhv_jax.reports.mitoses import write_mitosis_report
from gsnhv_jax.results.analysed import AnalysedSlide
from gsnhv_jax.results.mitoses import Mitoses, candidate_table
from gsnhv_jax.results.rows import Rows
from gsnhv_jax.slides.base import Slide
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
    any_stain: bool = False,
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

    Example:
        >>> (summary,) = detect_mitoses("tissue.png", "results", mpp=0.5)
        >>> summary["hotspot"] is None  # It needs 2 mm² of tissue.
        True
    """
    backbone = backbone and absolute_if_file(backbone)
    job = MitosesJob(Path(out), model, mpp, Path(roi) if roi else None, any_stain, overwrite, backbone)
    return job.run(inputs, scheduler, progress, on_outcome)


@dataclass(frozen=True)
class MitosesJob(SlideJob["MitosisDetector", Mitoses]):
    """Searches one slide. The fields are `detect_mitoses`'s arguments."""

    backbone: str | Path | None

    FILES = MITOSES_FILES

    def load(self) -> "MitosisDetector":
        from gsnhv_jax.mitosis.detector import MitosisDetector

        return MitosisDetector.load(self.model, backbone=self.backbone)

    def wanted(self, slide: Slide) -> tuple[list[str], list[str]]:
        return [self.FILES.table], list(self.FILES.others)

    def search(
        self, slide: Slide, area: AnalysedArea, folder: OutputFolder, progress: Progress | None
    ) -> dict[str, Any]:
        from gsnhv_jax.mitosis.detector import TiledDetection

        scan = TiledDetection(self.loaded, slide, area)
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
        return {"threshold": self.loaded.description.threshold}

    def result(self, folder: Path, slide: AnalysedSlide) -> Mitoses:
        return Mitoses(Rows(folder / self.FILES.table).read(), self.loaded.description.threshold, slide)

    def write(
        self, path: Path, result: Mitoses, slide: Slide, summary: dict[str, Any], progress: Progress | None
    ) -> None:
        write_mitosis_file(path, result, summary)


def write_mitosis_file(path: Path, found: Mitoses, summary: dict[str, Any]) -> None:
    """Write whichever of the CSV, the GeoJSON and the page `path` is named as."""
    (x, y), probability = found.points.T.round(2), found.probabilities.round(4)
    if path.name == MITOSES_CSV:
        write_csv(path, ["x", "y", "probability"], np.column_stack([x, y, probability]).tolist())
    elif path.name == MITOSES_GEOJSON:
        table = pa.table({"x": x, "y": y, "probability": probability, "class": found.to_arrow()["class"]})
        write_geojson(path, [table], class_names=found.class_names, offset=found.slide.offset)
    else:
        write_mitosis_report(path, found, summary)
