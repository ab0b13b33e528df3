"""How well `gsnhv teach` learns from 15 clicks a class, on CoNSeP's test images 1, 3, 6 and 9.

    python benchmarks/teaching.py DATA/consep

A click is the centre of a true nucleus. The score is the balanced accuracy on the other true nuclei that the
model finds, paired within 3 µm. The whole command is run and timed on the first draw, with an empty compile
cache and then a full one; the other draws fit the same head to the embeddings of one pass.
"""

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import scipy.io
from jsonargparse import auto_cli
from PIL import Image
from scipy.spatial import KDTree

from gsnhv_jax import Segmenter, tune_process
from gsnhv_jax.classes import CLASS_MERGES, CONSEP_CLASSES
from gsnhv_jax.nuclei.metrics import PAIRING_RADIUS_UM
from gsnhv_jax.nuclei.network import NucleiNetwork
from gsnhv_jax.nuclei.taught import head_of
from gsnhv_jax.results.finder import NucleusFinder
from gsnhv_jax.results.head import Head, fit_head

IMAGES, MPP, CLICKS = (1, 3, 6, 9), 0.25, 15
# The default model has no class "other", and was trained with all of the stroma as one class.
TASKS = {
    "HoVer-Net's four": CLASS_MERGES["hovernet"],
    "kinds of stroma": {name: (name,) for name in ("fibroblast", "muscle")},
}


def main(consep: Path, model: str = "default", draws: int = 20) -> None:
    """Print the accuracy for each set of classes, and the command's time.

    Args:
        consep: The set's folder.
        model: The model to teach.
        draws: How many times to draw the clicks.
    """
    tune_process()
    segment = Segmenter.load(model)
    paths = [next((consep / "Test/Images").glob(f"test_{number}.*")) for number in IMAGES]
    each = [true_nuclei(segment, path) for path in paths]
    image = np.arange(len(paths)).repeat([len(columns[0]) for columns in each])
    xy, fine, clicked, paired = map(np.concatenate, zip(*each, strict=True))

    def score(head: Head, types: np.ndarray, clicks: np.ndarray, names: list[str]) -> list[float]:
        scored = ~np.isnan(paired[:, 0]) & ~np.isin(np.arange(len(types)), clicks)
        said = np.array(head.class_names)[head.probabilities(np.nan_to_num(paired)).argmax(axis=1)]
        return [np.mean(said[scored & (types == index)] == name) for index, name in enumerate(names)]

    for task, merge in TASKS.items():
        names = list(merge)
        types = np.select([np.isin(fine, merge[name]) for name in names], range(len(names)), -1)
        scores = []
        for seed in range(draws):
            rng = np.random.default_rng(seed)
            of_class = (np.flatnonzero(types == index) for index in range(len(names)))
            clicks = np.concatenate([rng.choice(rows, CLICKS, replace=False) for rows in of_class])
            hits = clicks[~np.isnan(clicked[clicks, 0])]
            scores.append(score(fit_head(clicked[hits], types[hits], names), types, clicks, names))
            if seed == 0 and merge is CLASS_MERGES["hovernet"]:
                head = run_command(model, paths, image[clicks], xy[clicks], np.array(names)[types[clicks]])
                whole = np.mean(score(head, types, clicks, names))
                print(f"first draw: {whole:.3f} by the command, {np.mean(scores[0]):.3f} by the one pass")
        balanced = np.mean(scores, axis=1)
        by_class = ", ".join(f"{name} {its:.2f}" for name, its in zip(names, np.mean(scores, 0), strict=True))
        print(
            f"{task}: {balanced.mean():.3f} over {draws} draws, from {balanced.min():.3f} to "
            f"{balanced.max():.3f} ({by_class})"
        )


def true_nuclei(segment: Segmenter, path: Path) -> tuple[np.ndarray, ...]:
    """Their centres and classes, and the embeddings of what a click on each means and of its partner."""
    truth = scipy.io.loadmat(path.parents[1] / "Labels" / f"{path.stem}.mat")
    xy, types = truth["inst_centroid"] + 0.5, truth["inst_type"].ravel().astype(int)
    found = segment(np.asarray(Image.open(path).convert("RGB")), MPP)
    embeddings = np.vstack([found.embeddings, np.full_like(found.embeddings[:1], np.nan)])
    clicked = NucleusFinder.of(found).at(xy)
    paired = KDTree(found.centroids).query(xy, distance_upper_bound=PAIRING_RADIUS_UM / MPP)[1]
    return xy, np.array(CONSEP_CLASSES)[types - 1], embeddings[clicked], embeddings[paired]


def run_command(model: str, paths: list[Path], image: np.ndarray, xy: np.ndarray, names: np.ndarray) -> Head:
    """Teach as a user would, and print how long it took."""
    with tempfile.TemporaryDirectory() as folder:
        for index, path in enumerate(paths):
            points = [
                {"geometry": {"type": "Point", "coordinates": at}, "properties": {"classification": name}}
                for at, name in zip(xy[image == index].tolist(), names[image == index], strict=True)
            ]
            Path(shutil.copy(path, folder)).with_suffix(".geojson").write_text(json.dumps(points))
        out = f"{folder}/taught.safetensors"
        command = [Path(sys.executable).with_name("gsnhv"), "teach", folder, "--out", out, "--overwrite"]
        settings = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/.cache"}
        for cache in ("empty", "full"):
            start, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            subprocess.run([*command, "--model", model, "--mpp", str(MPP)], check=True, env=settings)
            used = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used
            print(f"{cache} compile cache: {time.perf_counter() - start:.1f} s, {used:.1f} s of CPU")
        return head_of(NucleiNetwork.load(out))


if __name__ == "__main__":
    auto_cli(main)
