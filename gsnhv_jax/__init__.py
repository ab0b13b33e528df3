"""Outline and classify nuclei, and find mitoses, in H&E tissue."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gsnhv_jax.errors import InputError

if TYPE_CHECKING:
    from gsnhv_jax.data.demo import sample_image
    from gsnhv_jax.jobs.mitoses import detect_mitoses
    from gsnhv_jax.jobs.nuclei import segment
    from gsnhv_jax.mitosis.detector import MitosisDetector
    from gsnhv_jax.nuclei.segmenter import Segmenter

__version__ = "0.1.0"
__all__ = ["InputError", "MitosisDetector", "Segmenter", "detect_mitoses", "sample_image", "segment"]

# Imported on first use, so that `gsnhv --help` and users of the layers alone load nothing heavy.
_HOMES = {
    "MitosisDetector": "gsnhv_jax.mitosis.detector",
    "Segmenter": "gsnhv_jax.nuclei.segmenter",
    "detect_mitoses": "gsnhv_jax.jobs.mitoses",
    "sample_image": "gsnhv_jax.data.demo",
    "segment": "gsnhv_jax.jobs.nuclei",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
