"""Outline and classify nuclei, and find mitoses, in H&E tissue."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gsnhv_jax.errors import InputError

if TYPE_CHECKING:
    from gsnhv_jax.data.demo import sample_image
    from gsnhv_jax.jobs.mitoses import detect_mitoses
    from gsnhv_jax.jobs.nuclei import segment
    from gsnhv_jax.jobs.recount import count
    from gsnhv_jax.mitosis.detector import MitosisDetector
    from gsnhv_jax.nuclei.segmenter import Segmenter
    from gsnhv_jax.results.loading import load_mitoses, load_nuclei
    from gsnhv_jax.results.mitoses import Mitoses
    from gsnhv_jax.results.nuclei import Nuclei
    from gsnhv_jax.runs.teaching import teach
    from gsnhv_jax.runtime import tune_process

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "Mitoses",
    "MitosisDetector",
    "Nuclei",
    "Segmenter",
    "count",
    "detect_mitoses",
    "load_mitoses",
    "load_nuclei",
    "sample_image",
    "segment",
    "teach",
    "tune_process",
]

# Imported on first use, so that `gsnhv --help` and users of the layers alone load nothing heavy.
_HOMES = {
    "Mitoses": "results.mitoses",
    "MitosisDetector": "mitosis.detector",
    "Nuclei": "results.nuclei",
    "Segmenter": "nuclei.segmenter",
    "count": "jobs.recount",
    "detect_mitoses": "jobs.mitoses",
    "load_mitoses": "results.loading",
    "load_nuclei": "results.loading",
    "sample_image": "data.demo",
    "segment": "jobs.nuclei",
    "teach": "runs.teaching",
    "tune_process": "runtime",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
