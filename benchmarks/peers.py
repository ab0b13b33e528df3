"""Times gsnhv and its peers in one run, and prints the ratios.

    uv run --extra onnx python benchmarks/peers.py --image H_AND_E_AT_40X.png --data LABELLED_FOLDER

The peers have random weights, and their figures leave out post-processing while ours include it.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from gsnhv_jax import Segmenter, tune_process
from gsnhv_jax.nuclei.postprocess import class_probabilities, label_nuclei
from gsnhv_jax.runs.benchmark import median_seconds
from gsnhv_jax.runs.export import export_model
from gsnhv_jax.slides.images import read_image

HERE = Path(__file__).parent
PEER_PACKAGES = ["torch", "monai", "instanseg-torch", "scikit-image", "scipy"]
MPP = 0.25


def run(*command: object) -> str:
    """The output of a command that must succeed."""
    return subprocess.run(
        [str(part) for part in command], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def gsnhv(*arguments: object) -> float:
    """The seconds that the command takes, as a whole process."""
    start = time.perf_counter()
    run(Path(sys.executable).with_name("gsnhv"), *arguments)
    return time.perf_counter() - start


def our_timings(scratch: Path, *options: object) -> dict[str, dict[str, float]]:
    """What `gsnhv benchmark` measures."""
    gsnhv("benchmark", *options, "--json", scratch / "ours.json")
    return json.loads((scratch / "ours.json").read_bytes())["timings"]


def peer(environment: Path, task: object) -> dict:
    """What peer_worker.py measures."""
    return json.loads(run(environment / "bin" / "python", HERE / "peer_worker.py", task).splitlines()[-1])


def row(what: str, ours: float, theirs: float, unit: str = "s/mm²") -> None:
    print(f"| {what} | {ours:.3g} {unit} | {theirs:.4g} {unit} | {theirs / ours:.1f}x |", flush=True)


def compare(image: Path, data: Path, environment: Path, scratch: Path) -> None:
    """Print a Markdown row for each comparison, with its two sides timed one right after the other."""

    print("| What | gsnhv | Peer | Ratio |\n|---|---|---|---|")
    tune_process()
    segmenter, rgb = Segmenter.load(), read_image(image)

    def whole_call(pixels: np.ndarray, segmenter: Segmenter = segmenter) -> float:
        seconds = median_seconds(lambda: segmenter(pixels, mpp=MPP).labels, budget=3)
        return seconds / (pixels[..., 0].size * (MPP / 1000) ** 2)

    instanseg = peer(environment, "instanseg")
    small, large = whole_call(rgb), whole_call(np.tile(rgb, (4, 4, 1)))
    row("`Segmenter` on the image, against InstanSeg's network", small, instanseg["inference"])
    row("`Segmenter` on 4 × 4 copies of it, against InstanSeg's network", large, instanseg["inference"])
    row("The same against HoVer-Net fast", large, peer(environment, "hovernet_fast")["inference"])
    exported = Segmenter.load(export_model("default", scratch / "default.onnx"))
    for what, pixels in (("the image", rgb), ("4 × 4 copies", np.tile(rgb, (4, 4, 1)))):
        seconds = whole_call(pixels, exported)
        row(f"With ONNX Runtime on {what}, against InstanSeg's network", seconds, instanseg["inference"])

    network = segmenter.network
    maps, raw = network(rgb), network.raw(rgb)
    nucleus = np.stack([np.zeros_like(raw.nucleus), raw.nucleus])
    types = np.concatenate([np.full_like(nucleus[:1], -100), np.moveaxis(raw.types, -1, 0)])
    np.savez(scratch / "maps.npz", nucleus=nucleus, hv=np.moveaxis(raw.hv, -1, 0).copy(), types=types)
    ours = median_seconds(
        lambda: class_probabilities(maps, label_nuclei(maps, network.watershed, MPP)), budget=1
    )
    row(
        "Watershed and typing, against MONAI's",
        1e3 * ours,
        1e3 * peer(environment, scratch / "maps.npz")["seconds"],
        "ms",
    )

    compact = our_timings(scratch, "--data.path", data)
    compact = our_timings(scratch, "--fade", "null") | compact
    for name in ("step, switchable norm", "step, fixed statistics"):
        row(
            f"Training {name}, against InstanSeg's network",
            compact[name]["seconds_per_mm2"],
            instanseg["training"],
        )

    share = compact["step with data"]["share_of_bare_step"]
    print(f"| Training loop with real data | {share:.0%} of the bare step | | |")
    print(f"| `gsnhv --help` | {statistics.median(gsnhv('--help') for _ in range(5)):.2f} s | | |")
    print(f"\nPeers: {instanseg['versions']}")


def compare_paper_size(environment: Path, scratch: Path) -> None:
    """Print the rows of the paper's three-branch network."""
    paper = our_timings(scratch, "--config", HERE.parent / "configs" / "paper_classification.yaml")
    original = peer(environment, "hovernet_original")
    for what, name in (("inference", "inference"), ("training", "step, switchable norm")):
        row(f"Paper-size {what}, against HoVer-Net original", paper[name]["seconds_per_mm2"], original[what])


def main() -> None:
    """Make the peers' environment if it is missing, then compare."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--image", type=Path, required=True, help="about 1000² pixels of tissue at 0.25 µm/px"
    )
    parser.add_argument("--data", type=Path, required=True, help="labelled images for the training loop")
    parser.add_argument("--environment", type=Path, default=HERE / ".peers", help="the peers' environment")
    parser.add_argument("--paper", action="store_true", help="only the paper-size network, which is slow")
    arguments = parser.parse_args()
    if not arguments.environment.exists():
        run(sys.executable, "-m", "venv", arguments.environment)
    run(arguments.environment / "bin" / "pip", "install", "--quiet", *PEER_PACKAGES)
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.paper:
            compare_paper_size(arguments.environment, Path(scratch))
        else:
            compare(arguments.image, arguments.data, arguments.environment, Path(scratch))


if __name__ == "__main__":
    main()
