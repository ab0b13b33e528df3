"""The time of each stage of a real run."""

import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from pkgutil import resolve_name
from typing import Any
from unittest.mock import patch

from gsnhv_jax.jobs.nuclei import segment
from gsnhv_jax.nuclei.engine import NucleiEngine
from gsnhv_jax.threads import one_at_a_time

# The functions of the job that make up each stage. One that another calls is counted in its own stage.
_STAGES = {
    "read": ["jobs.driver.open_slide", "slides.scaled.ScaledSlide._read_level"],
    "find tissue": ["jobs.driver.AnalysedArea"],
    "resample": ["nuclei.scan.TiledSegmentation.read"],
    "network": ["nuclei.network.NucleiNetwork.levels"],
    "watershed": ["nuclei.scan.label_levels", "nuclei.scan.class_probabilities"],
    "measure": ["nuclei.scan.TiledSegmentation.measure"],
    "write": ["jobs.nuclei.write_geoparquet", "jobs.nuclei.write_nuclei_file", "jobs.driver.write_area"],
}


def stage_times(model: NucleiEngine, path: Path, mpp: float | None) -> dict[str, Any]:
    """Seconds in each stage of `segment` itself, warm, with one tile at a time so that none overlap."""
    seconds: Counter[str] = Counter()

    def timed(stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            start, nested = time.perf_counter(), seconds.total()
            result = function(*arguments, **options)
            seconds[stage] += time.perf_counter() - start - (seconds.total() - nested)  # type: ignore[assignment]
            return result

        return call

    with tempfile.TemporaryDirectory() as folder, ExitStack() as watching:
        segment(path, Path(folder, "warm-up"), model=model, mpp=mpp)
        watching.enter_context(one_at_a_time())
        for stage, names in _STAGES.items():
            for name in (f"gsnhv_jax.{name}" for name in names):
                watching.enter_context(patch(name, timed(stage, resolve_name(name))))
        summaries = timed("other", segment)(path, Path(folder, "timed"), model=model, mpp=mpp)
    area_mm2 = sum(summary["area_mm2"] for summary in summaries)
    return {
        "input": path.name,
        "area_mm2": area_mm2,
        "seconds": {key: seconds[key] for key in (*_STAGES, "other")},
    }
