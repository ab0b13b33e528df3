"""Time and memory of `gsnhv segment` on generated slides of real tissue, against `Segmenter` in memory.

    python benchmarks/slides.py TISSUE_FOLDER WORK_FOLDER

TISSUE_FOLDER holds H&E images of at least 1000 × 1000 pixels at 0.25 µm/px, such as CoNSeP's Train/Images.
WORK_FOLDER gets about 1 GB of slides and results. Linux only, as it reads a child's peak memory.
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
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path

import cv2
import numpy as np
import tifffile

from gsnhv_jax.slides.files import visible_files
from gsnhv_jax.slides.images import read_image

MPP, PATCH, TILE = 0.25, 1000, 256
# name: patches a side, and the share of the columns that are tissue rather than glass
SLIDES = {"25": (5, 1.0), "256": (16, 1.0), "256-sparse": (16, 0.25)}
COMMAND = [
    sys.executable,
    "-c",
    "import sys; from gsnhv_jax.cli.main import main; sys.exit(main())",
    "segment",
]
KILLED = """
import os, signal, sys, gsnhv_jax
def die(stage, done, total):
    if done >= 0.7 * total:
        os.kill(os.getpid(), signal.SIGKILL)
gsnhv_jax.segment(sys.argv[1], sys.argv[3], progress=die)
"""
NOTEBOOK = """
import sys, gsnhv_jax
image, *tuned = sys.argv[1:]
if tuned:
    gsnhv_jax.tune_process()
if image.endswith(".zarr"):
    import dask.array
    image = dask.array.from_zarr(image)
nuclei = gsnhv_jax.Segmenter.load()(image, mpp=0.25)
print(nuclei, nuclei.counts().shape, nuclei.overlay((0, 0, 2048, 2048)).shape, file=sys.stderr)
"""


def mosaic(tissue: Path, name: str) -> np.ndarray:
    """Every slide repeats the same 25 patches, so that all have about the same density of nuclei."""
    side, share = SLIDES[name]
    patches = [read_image(path)[:PATCH, :PATCH] for path in visible_files(tissue)[:25]]
    rgb = np.full((side, PATCH, side, PATCH, 3), 243, np.uint8)
    for index, (row, column) in enumerate(np.ndindex(side, round(side * share))):
        rgb[row, :, column] = patches[index % len(patches)]
    return rgb.reshape(side * PATCH, side * PATCH, 3)


def write_slide(path: Path, rgb: np.ndarray) -> None:
    """An Aperio SVS: JPEG tiles at downsamples 1, 4 and 16."""
    with tifffile.TiffWriter(path) as writer:
        for _ in range(3):
            description = f"Aperio Image Library\n|MPP = {MPP}"
            writer.write(rgb, tile=(TILE, TILE), compression="jpeg", description=description, metadata=None)
            rgb = cv2.resize(rgb, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)


def run(command: list[str], *arguments: str | Path, status: int = 0) -> dict[str, float]:
    start = time.perf_counter()
    child = subprocess.Popen([*command, *arguments])
    _, ended, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(ended)
    if child.returncode != status:
        raise SystemExit(f"{arguments} ended with {child.returncode}")
    return {
        "seconds": round(time.perf_counter() - start, 2),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 2),
        "peak_mb": round(usage.ru_maxrss / 1024),
    }


def digests(folder: Path) -> dict[str, str]:
    return {
        path.name: hashlib.file_digest(path.open("rb"), "sha256").hexdigest()
        for path in visible_files(folder)
    }


def measure(work: Path, out: Path) -> Iterator[tuple[str, dict]]:
    every_shape = (work / name for name in ("image.png", "25.svs", "256-sparse.svs"))
    run(COMMAND, *every_shape, "--out", out / "warm-up", "--mpp", str(MPP))  # Fills the compile cache.
    yield "1000² PNG", run(COMMAND, work / "image.png", "--out", out, "--mpp", str(MPP))
    for name in SLIDES:
        figures = run(COMMAND, work / f"{name}.svs", "--out", out)
        summary = json.loads((out / name / "summary.json").read_bytes())
        yield f"{name} Mpx", figures | {key: summary[key] for key in ("area_mm2", "count")}
    arguments = (work / "256.svs", "--out", out / "resumed")
    run([sys.executable, "-c", KILLED], *arguments, status=-signal.SIGKILL)
    figures = run(COMMAND, *arguments)
    yield "256 Mpx, killed at 70%", figures | {"same": digests(out / "resumed/256") == digests(out / "256")}


def measure_notebook(work: Path, out: Path, name: str) -> Iterator[tuple[str, dict]]:
    """`Segmenter` on a path and on a Dask array, each in a new process, beside the command."""
    run(COMMAND, work / f"{name}.svs", "--out", out / "warm-up-notebook", "--formats", "parquet")
    yield f"{name} Mpx, command", run(COMMAND, work / f"{name}.svs", "--out", out / "notebook")
    for suffix, *tuned in ((".svs",), (".svs", "tuned"), (".zarr", "tuned")):
        figures = run([sys.executable, "-c", NOTEBOOK], work / f"{name}{suffix}", *tuned)
        yield f"{name} Mpx, Segmenter on {suffix}{' after tune_process()' * len(tuned)}", figures


def timed(function: Callable, *arguments: object) -> dict[str, float]:
    start = time.perf_counter()
    function(*arguments)
    return {"seconds": round(time.perf_counter() - start, 2)}


def measure_warm(tissue: Path, work: Path, out: Path) -> Iterator[tuple[str, dict]]:
    """In this process, once it has loaded the program for every shape."""
    from gsnhv_jax import Segmenter, segment
    from gsnhv_jax.geometry.boxes import Box
    from gsnhv_jax.nuclei.scan import grid_for

    segment(work / "image.png", out / "warm-up-here", mpp=MPP)
    segmenter = Segmenter.load()
    grids = [grid_for(segmenter.network, Box(0, 0, side * PATCH, side * PATCH), None) for side in (5, 16)]
    for shape in {tile.shape for grid in grids for tile in grid.tiles()}:
        segmenter.network(np.zeros((*shape, 3), np.uint8))
    yield "25 Mpx, segment() warm", timed(segment, work / "25.svs", out / "warm")
    for name in ("25", "256"):
        yield f"{name} Mpx, Segmenter in memory", timed(segmenter, mosaic(tissue, name), MPP)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tissue", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--generate", action="store_true", help="only write the slides")
    parser.add_argument(
        "--notebook", choices=SLIDES, help="only compare Segmenter with the command on this one"
    )
    options = parser.parse_args()
    if options.generate:
        options.work.mkdir(parents=True, exist_ok=True)
        for name in [options.notebook] if options.notebook else SLIDES:
            write_slide(options.work / f"{name}.svs", rgb := mosaic(options.tissue, name))
            if options.notebook:
                import zarr

                zarr.create_array(
                    options.work / f"{name}.zarr", data=rgb, chunks=(1024, 1024, 3), overwrite=True
                )
        cv2.imwrite(str(options.work / "image.png"), mosaic(options.tissue, "25")[:PATCH, :PATCH, ::-1])
        return
    needed = [f"{options.notebook}.zarr"] if options.notebook else [f"{name}.svs" for name in SLIDES]
    if not all((options.work / name).exists() for name in ("image.png", *needed)):
        # In a process of its own, since a child's peak memory starts from that of its parent.
        run([sys.executable, *sys.argv], "--generate")
    with tempfile.TemporaryDirectory(dir=options.work) as out:
        cases = chain(measure(options.work, Path(out)), measure_warm(options.tissue, options.work, Path(out)))
        if options.notebook:
            cases = measure_notebook(options.work, Path(out), options.notebook)
        for case, figures in cases:
            print(json.dumps({"case": case, **figures}, ensure_ascii=False), flush=True)


if __name__ == "__main__":
    main()
