"""Time and memory of both commands on generated inputs of real tissue, beside the same work from Python.

    python benchmarks/slides.py TISSUE_FOLDER WORK_FOLDER

TISSUE_FOLDER holds H&E images of at least 1000 × 1000 pixels at 0.25 µm/px, such as CoNSeP's Train/Images.
WORK_FOLDER gets about 1 GB of inputs, which are kept. Linux only, as it reads a child's peak memory.
It prints the rows of a table in docs/benchmarks.md.
"""

import argparse
import hashlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import tifffile

from gsnhv_jax.slides.files import visible_files
from gsnhv_jax.slides.images import read_image

MPP, PATCH, TILE = 0.25, 1000, 256
GSNHV = Path(sys.executable).with_name("gsnhv")
KILLED = """
import os, signal, sys, gsnhv_jax
def die(stage, done, total):
    if done >= 0.7 * total:
        os.kill(os.getpid(), signal.SIGKILL)
gsnhv_jax.tune_process()
gsnhv_jax.segment(*sys.argv[1:], progress=die)
"""


class Case(NamedTuple):
    """One row: a command on an input of the work folder."""

    title: str
    input: str
    job: str = "segment"
    roi: str | None = None
    options: tuple[str, ...] = ()


CASES = {
    "image": Case("1000² PNG", "image.png"),
    "slide": Case("25 Mpx slide", "25.svs"),
    "large": Case("256 Mpx slide", "256.svs"),
    "empty": Case("256 Mpx, a few scraps of tissue", "scraps.svs"),
    "20x": Case("6 Mpx at 20x", "20x.svs"),
    "jpeg2000": Case("25 Mpx, JPEG 2000", "jpeg2000.svs"),
    "regions": Case("25 Mpx, 400 regions", "25.svs", roi="regions.geojson"),
    "tiles": Case("PNG tiles of 256²", "tiles"),
    "bare-tiles": Case("The same with `--formats parquet`", "tiles", options=("--formats", "parquet")),
    "mitoses-image": Case("Mitoses, 1000² PNG", "image.png", "mitoses"),
    "mitoses": Case("Mitoses, 256 Mpx slide", "256.svs", "mitoses"),
}


def mosaic(tissue: Path, side: int) -> np.ndarray:
    """`side`² pixels. All repeat the same 25 patches, so that they have about the same density of nuclei."""
    count = -(-side // PATCH)
    patches = [read_image(path)[:PATCH, :PATCH] for path in visible_files(tissue)[: min(25, count**2)]]
    rgb = np.empty((count, PATCH, count, PATCH, 3), np.uint8)
    for index, (row, column) in enumerate(np.ndindex(count, count)):
        rgb[row, :, column] = patches[index % len(patches)]
    return rgb.reshape(count * PATCH, count * PATCH, 3)[:side, :side]


def write_slide(path: Path, rgb: np.ndarray, mpp: float = MPP, codec: str = "jpeg") -> None:
    """An Aperio SVS at downsamples 1, 4 and 16."""
    lossy = {} if codec == "jpeg" else {"level": 35, "codecformat": "J2K", "mct": False}
    with tifffile.TiffWriter(path) as writer:
        for _ in range(3):
            writer.write(
                rgb,
                tile=(TILE, TILE),
                photometric="rgb" if lossy else None,
                compression=codec,
                compressionargs=lossy,
                description=f"Aperio Image Library\n|MPP = {mpp}",
                metadata=None,
            )
            rgb = cv2.resize(rgb, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)


def generate(path: Path, tissue: Path, tiles: int) -> None:
    """Write the input of that name."""
    match path.name:
        case "image.png":
            cv2.imwrite(str(path), mosaic(tissue, PATCH)[..., ::-1])
        case "25.svs" | "256.svs":
            write_slide(path, mosaic(tissue, 5000 if path.stem == "25" else 16000))
        case "jpeg2000.svs":
            write_slide(path, mosaic(tissue, 5000), codec="aperio_jp2000_rgb")
        case "20x.svs":
            write_slide(
                path, cv2.resize(mosaic(tissue, 5000), (2500, 2500), interpolation=cv2.INTER_AREA), 0.5
            )
        case "scraps.svs":
            rng, source = np.random.default_rng(0), mosaic(tissue, 5000)
            rgb = np.full((16000, 16000, 3), 243, np.uint8)
            for radius in rng.geometric(1 / 200, 40).clip(20, 2000).tolist():
                x, y = rng.integers(0, 16000 - 2 * radius, 2)
                disc = np.hypot(*np.ogrid[-radius:radius, -radius:radius]) < radius
                rgb[y : y + 2 * radius, x : x + 2 * radius][disc] = source[: 2 * radius, : 2 * radius][disc]
            write_slide(path, rgb)
        case "regions.geojson":
            circle = 100 * np.exp(2j * np.pi * (np.arange(65) % 64) / 64)
            rings = [circle + complex(250 * x + 125, 250 * y + 125) for x, y in np.ndindex(20, 20)]
            shapes = [{"type": "Polygon", "coordinates": [np.c_[z.real, z.imag].tolist()]} for z in rings]
            path.write_text(json.dumps([{"type": "Feature", "geometry": shape} for shape in shapes]))
        case _:
            path.mkdir()
            across = int(np.ceil(tiles**0.5))
            rgb = mosaic(tissue, across * TILE)[..., ::-1]
            for y, x in list(np.ndindex(across, across))[:tiles]:
                cv2.imwrite(f"{path}/{y}-{x}.png", rgb[y * TILE :, x * TILE :][:TILE, :TILE])


def python_seconds(case: Case, options: argparse.Namespace) -> float:
    """Of the same search from Python, once its programs are loaded. That also fills the compile cache."""
    from gsnhv_jax import MitosisDetector, Segmenter
    from gsnhv_jax.nuclei.scan import TiledSegmentation
    from gsnhv_jax.slides.open import as_slide
    from gsnhv_jax.tiling.tissue import AnalysedArea

    image, roi = options.work / case.input, case.roi and options.work / case.roi
    mpp = None if image.suffix == ".svs" else MPP
    if case.job == "mitoses":
        find = MitosisDetector.load()
        find(image if mpp else options.work / "25.svs", mpp)
    else:
        find = Segmenter.load()
        if case.input == "tiles":
            image = mosaic(options.tissue, round(TILE * options.tiles**0.5))
        with as_slide(image, mpp) as slide:
            tiles = TiledSegmentation(
                find.network, slide, AnalysedArea(slide, roi), tile=None, tta=False
            ).tiles
        # The first two are those of a second look at a long nucleus on a seam.
        for shape in {(256, 256), (512, 512), *(tile.shape for tile in tiles)}:
            find.network.levels(np.zeros((*shape, 3), np.uint8), MPP)
        find(mosaic(options.tissue, TILE), MPP)
    start = time.perf_counter()
    find(image, mpp, roi=roi)
    return time.perf_counter() - start


def run(*command: object, status: int = 0) -> tuple[float, float, float]:
    """Its seconds, those of processor time, and the peak MB of its largest process."""
    start = time.perf_counter()
    with tempfile.TemporaryFile() as messages:
        child = subprocess.Popen(list(map(str, command)), stderr=messages)
        _, ended, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(ended)
        if child.returncode != status:
            messages.seek(0)
            raise SystemExit(f"{command} ended with {child.returncode}: {messages.read()[-2000:].decode()}")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def digests(folder: Path) -> dict[str, str]:
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in visible_files(folder)}


def compare(options: argparse.Namespace, out: Path) -> None:
    """Heavy work is left to children, since a child's peak memory starts from that of its parent."""
    run(sys.executable, *sys.argv, "--python", out / "python.json")
    python = json.loads((out / "python.json").read_bytes())
    print("| Input | Tissue, mm² | Command | Its CPU time | Peak memory | Python, warm | Ratio |")
    print("|---|---|---|---|---|---|---|")
    for name in options.cases:
        case, folder = CASES[name], out / name
        arguments = [*case.options, *(("--roi", options.work / case.roi) if case.roi else ())]
        arguments += [] if case.input.endswith(".svs") else ["--mpp", MPP]
        command = (GSNHV, case.job, options.work / case.input, *arguments, "--out")
        seconds, cpu, peak = run(*command, folder)
        summaries = list(folder.glob("*/summary.json" if case.job == "segment" else "*/mitoses.json"))
        mm2 = sum(json.loads(path.read_bytes())["tissue_mm2"] for path in summaries)
        title, warm = f"{len(summaries):,} " * (name == "tiles") + case.title, python[name]
        print(
            f"| {title} | {mm2:.3g} | {seconds:.1f} s | {cpu:.1f} s | {peak:,.0f} MB | {warm:.3g} s "
            f"| {seconds / warm:.1f}x |",
            flush=True,
        )
        if name == "slide":
            run(sys.executable, "-c", KILLED, command[2], out / "resumed", status=-signal.SIGKILL)
            seconds, cpu, peak = run(*command, out / "resumed")
            files = "identical" if digests(out / "resumed/25") == digests(folder / "25") else "DIFFERENT"
            title = f"The same, resumed after a kill at 70%, to {files} files"
            print(f"| {title} | | {seconds:.1f} s | {cpu:.1f} s | {peak:,.0f} MB | | |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tissue", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--tiles", type=int, default=2000, help="how many to generate")
    parser.add_argument("--generate", action="store_true", help="only write the inputs")
    parser.add_argument("--python", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    if not (options.generate or options.python):
        with tempfile.TemporaryDirectory(dir=options.work) as out:
            return compare(options, Path(out))

    cases = [CASES[name] for name in options.cases]
    for name in {"25.svs", *(name for case in cases for name in (case.input, case.roi) if name)}:
        if not (options.work / name).exists():
            generate(options.work / name, options.tissue, options.tiles)
    if options.python:
        from gsnhv_jax import tune_process

        tune_process()
        options.tiles = len(list(options.work.glob("tiles/*.png")))
        searches = {case: case._replace(title="", options=()) for case in cases}
        seconds = {search: python_seconds(search, options) for search in dict.fromkeys(searches.values())}
        options.python.write_text(
            json.dumps({name: seconds[searches[CASES[name]]] for name in options.cases})
        )
    return None


if __name__ == "__main__":
    main()
