"""All that a GPU or TPU must show: agreement with the CPU, both jobs' speed, the peers', and training's.

    python benchmarks/accelerator.py [--peers ENVIRONMENT]

It downloads nothing: the tissue is the bundled sample, mirrored. ENVIRONMENT is one with the packages that
peers.py lists, and a PyTorch for this device. The exit status is 1 if the results disagree with the CPU's.
On a CPU, try `--side 512 --dtypes float32 --configs`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from peers import MPP, our_timings, peer

from gsnhv_jax import MitosisDetector, Segmenter, sample_image, tune_process
from gsnhv_jax.nuclei.metrics import segmentation_scores
from gsnhv_jax.runs.benchmark import median_seconds

CONFIGS = [
    Path(__file__).parents[1] / "configs" / f"{name}.yaml" for name in ("consep", "paper_classification")
]
COMPARED_SIDE = 2048
# By dtype: the least panoptic quality against the CPU, and the most that a candidate's probability moves.
BOUNDS = {"float32": (0.99, 0.02), "bfloat16": (0.95, 0.1), "float16": (0.95, 0.1)}


def tissue(side: int) -> np.ndarray:
    """`side`² pixels at 0.25 µm."""
    rgb = cv2.resize(sample_image(), None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)[:side, :side]
    return np.pad(rgb, [(0, side - rgb.shape[0]), (0, side - rgb.shape[1]), (0, 0)], "symmetric")


def results(segmenter: Segmenter, detector: MitosisDetector, side: int) -> dict[str, np.ndarray]:
    """What is compared. Tiles are of one size, since the default depends on the device."""
    rgb = tissue(min(side, COMPARED_SIDE))
    nuclei, mitoses = segmenter(rgb, MPP, tile=min(side, 448)), detector(rgb, MPP, threshold=0)
    return {
        "labels": nuclei.labels,
        "types": nuclei.types,
        "xy": mitoses.points,
        "odds": mitoses.probabilities,
    }


def agreement(cpu: dict[str, np.ndarray], ours: dict[str, np.ndarray]) -> tuple[float, float, float]:
    """Panoptic quality, the share of nuclear pixels of one class, and the largest change in a candidate."""
    both = (cpu["labels"] > 0) & (ours["labels"] > 0)
    same_class = np.mean(cpu["types"][cpu["labels"][both] - 1] == ours["types"][ours["labels"][both] - 1])
    near = np.linalg.norm(cpu["xy"][:, None] - ours["xy"][None], axis=-1) < 8 / MPP
    changes = [  # A candidate that one side lacks has no probability there.
        np.abs(own["odds"] - (pairs * other["odds"][None]).max(axis=1, initial=0))
        for own, other, pairs in ((cpu, ours, near), (ours, cpu, near.T))
    ]
    moved = np.concatenate(changes).max(initial=0)
    return segmentation_scores(cpu["labels"], ours["labels"])["pq"], same_class, moved


def row(what: str, figure: str) -> None:
    print(f"| {what} | {figure} |", flush=True)


def inference(options: argparse.Namespace, cpu: dict[str, np.ndarray]) -> Iterator[bool]:
    """Print both jobs' rows for each dtype, and yield whether it agrees with the CPU."""
    rgb, mm2 = tissue(options.side), (options.side * MPP / 1000) ** 2
    for dtype in options.dtypes:
        segmenter, detector = Segmenter.load(dtype=dtype), MitosisDetector.load(dtype=dtype)
        quality, same_class, moved = agreement(cpu, found := results(segmenter, detector, options.side))
        row(
            f"{dtype}: {len(found['types']):,} nuclei against the CPU's",
            f"PQ {quality:.4f}, classes {same_class:.2%}",
        )
        row(
            f"{dtype}: {len(found['xy']):,} candidate mitoses against the CPU's",
            f"probabilities within {moved:.4f}",
        )
        for name, find in (
            ("Segmenter", partial(segmenter, embeddings=False)),
            ("MitosisDetector", detector),
        ):
            seconds = median_seconds(partial(find, rgb, MPP), budget=options.seconds)
            row(f"{dtype}: `{name}` on {options.side}² pixels", f"{seconds / mm2:.3g} s/mm²")
        yield quality >= BOUNDS[dtype][0] and moved <= BOUNDS[dtype][1]


def others(options: argparse.Namespace, scratch: Path) -> None:
    """Each in a process of its own, before this one takes the device: a TPU has one user at a time."""
    for name in ("instanseg", "hovernet_fast") if options.peers else ():
        figures = peer(options.peers, name)
        for what in sorted(figures.keys() & {"inference", "training"}):
            row(f"Peer {name} on {figures['device']}: {what}, network alone", f"{figures[what]:.3g} s/mm²")
    for config in options.configs:
        timings = our_timings(
            scratch, "--config", config, "--dtype", options.dtypes[-1], "--seconds", options.seconds
        )
        for name, figures in timings.items():
            row(f"{config.stem}, {options.dtypes[-1]}: {name}", f"{figures['seconds_per_mm2']:.3g} s/mm²")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--peers", type=Path, metavar="ENVIRONMENT")
    parser.add_argument("--side", type=int, default=8064, help="of the timed image, in pixels")
    parser.add_argument("--dtypes", nargs="+", choices=BOUNDS, default=["float32", "bfloat16"])
    parser.add_argument(
        "--configs", nargs="*", type=Path, default=CONFIGS, help="to train, in the last dtype"
    )
    parser.add_argument("--seconds", type=float, default=2, help="to spend on each figure")
    parser.add_argument("--reference", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    tune_process()
    if options.reference:
        np.savez(options.reference, **results(Segmenter.load(), MitosisDetector.load(), options.side))
        return 0

    print("| What | Figure |\n|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        reference = [sys.executable, *sys.argv, "--reference", stored := Path(folder, "cpu.npz")]
        subprocess.run(reference, env=os.environ | {"JAX_PLATFORMS": "cpu"}, check=True)
        with np.load(stored) as arrays:
            cpu = dict(arrays)
        others(options, Path(folder))
    import jax

    row("Devices", f"{jax.local_device_count()} × {jax.devices()[0].device_kind}, jax {jax.__version__}")
    agrees = all(list(inference(options, cpu)))
    row("Agrees with the CPU", "yes" if agrees else "NO")
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
