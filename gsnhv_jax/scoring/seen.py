"""Which images a model was trained on or chosen by. Scores on those read too high."""

import json
import zlib
from collections.abc import Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from gsnhv_jax.data.samples import Dataset, Sample
from gsnhv_jax.threads import ordered_map


def image_checksum(rgb: np.ndarray) -> str:
    """How a model's `training["images"]` lists (H, W, 3) uint8 pixels."""
    return f"{zlib.crc32(rgb.tobytes()):08x}"


def seen_images(
    samples: Sequence[Sample], dataset: Dataset, training: Mapping[str, Any], model: Path, data: Path
) -> list[str]:
    """The names of the samples that the model has seen.

    They are known by their pixels. A model that lists no images is taken to have seen all but the test split
    of the folders that its run names, and of a data set with its own data's name.

    Args:
        samples: some of `dataset`, which was read from `data`.
        training: the record in the description of the model at `model`.
    """
    if listed := set(training.get("images", ())):
        is_seen = ordered_map(lambda sample: image_checksum(sample.load().rgb) in listed, samples)
        return [sample.name for sample in compress(samples, is_seen)]
    if training.get("data") != dataset.name and not _in_run_data(model, data.expanduser().resolve()):
        return []
    trained = {sample.name for sample in dataset.train}
    return [sample.name for sample in samples if sample.name in trained]


def _in_run_data(model: Path, data: Path) -> bool:
    try:
        config = (model.parent if model.is_file() else model) / "config.json"
        settings = json.loads(config.read_bytes())["settings"]["data"]
        roots = [Path(path).expanduser().resolve() for path in (settings["path"], *settings["extra"]) if path]
    except OSError, KeyError, TypeError, ValueError:
        return False
    return any(
        root.is_relative_to(data)
        or (data.is_relative_to(root) and "test" not in str(data.relative_to(root)).lower())
        for root in roots
    )
