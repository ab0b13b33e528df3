"""Measures the figures of a nuclei model's card, on the public sets' test images.

python benchmarks/accuracy.py DATA --model default
"""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from jsonargparse import auto_cli

from gsnhv_jax import Segmenter, tune_process
from gsnhv_jax.data.datasets import load_dataset
from gsnhv_jax.data.degradations import DEGRADATIONS
from gsnhv_jax.data.samples import Sample
from gsnhv_jax.nuclei.metrics import segmentation_scores
from gsnhv_jax.scoring.evaluate import Examiner
from gsnhv_jax.scoring.scores import Scores

SETS = {"consep": None, "kumar": None, "brca_m2c": 0.5, "ocelot": 0.25}  # With the µm per pixel to give.
SHOWN = ("pq", "dice", "aji", "f_d", "precision", "recall", "f_c", "f1", "mean_f1", "balanced_accuracy")
# By the code of the hospital in a TCGA name, as Kumar et al. list them.
KUMAR_ORGANS = {
    "bladder": ("DK", "G2"),
    "breast": ("A7", "AR", "E2"),
    "colon": ("AY", "NH"),
    "kidney": ("B0", "HE"),
    "liver": ("18", "21", "38", "49", "50"),
    "prostate": ("CH", "G9"),
    "stomach": ("KB", "RD"),
}


def rounded(value: Any) -> Any:
    return (
        {key: rounded(its) for key, its in value.items()}
        if isinstance(value, dict)
        else value and round(value, 3)
    )


def show(title: str, scores: Scores) -> None:
    overall = scores.overall()
    print(title, rounded({key: overall[key] for key in SHOWN if overall.get(key)}), flush=True)


def organ_of(image: str) -> str:
    """For an image of Kumar or OCELOT."""
    named = (organ for organ, codes in KUMAR_ORGANS.items() if any(f"TCGA-{c}-" in image for c in codes))
    return image.rpartition("_")[0] or next(named)


def agreements(segmenter: Segmenter, samples: list[Sample]) -> None:
    """The PQ of the model against itself."""
    cropped, tiled = [], []
    for image in (sample.load() for sample in samples):
        whole, moved, one_tile = (
            segmenter(rgb, image.mpp, tile=tile, embeddings=False).labels
            for rgb, tile in ((image.rgb, None), (image.rgb[5:, 7:], None), (image.rgb, 1024))
        )
        cropped.append(segmentation_scores(whole[5:, 7:], moved)["pq"])
        tiled.append(segmentation_scores(whole, one_tile)["pq"])
    for title, values in (("cropped by 5 and 7 px", cropped), ("in one tile", tiled)):
        print(f"  agreement when {title}: mean {np.mean(values):.3f}, worst {min(values):.3f}", flush=True)


def main(
    data: Path, model: str = "default", sets: tuple[str, ...] = tuple(SETS), robustness: bool = True
) -> None:
    """Print the scores on each set and by organ, and the classes on the skin slide.

    Args:
        data: The folder of the public sets.
        model: A bundled model's name, a run's folder or a model file.
        sets: Those to score.
        robustness: Also degrade, crop and tile CoNSeP's images.
    """
    tune_process()
    segmenter = Segmenter.load(model)
    for name in sets:
        dataset = load_dataset(data / name, mpp=SETS[name], classes="all")
        examiner = Examiner(segmenter, dataset.class_names)
        show(name, scores := examiner.score(dataset.test))
        if name in ("kumar", "ocelot"):
            organs = defaultdict(dict)
            for image, score in scores.images.items():
                organs[organ_of(image)][image] = score
            for organ, images in sorted(organs.items()):
                show(f"  {organ}", replace(scores, images=images))
        if name == "consep" and robustness:
            for change in DEGRADATIONS:
                kept = examiner.score(dataset.test, change).overall()["pq"] / scores.overall()["pq"]
                print(f"  PQ kept at {change}: {kept:.1%}", flush=True)
            agreements(segmenter, dataset.test)
    print("skin", segmenter(data / "slides" / "cmu-1-small-region.svs", embeddings=False))


if __name__ == "__main__":
    auto_cli(main)
