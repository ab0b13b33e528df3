"""Time and memory of measuring nuclei, and writing, loading and counting them, on a labelled set's outlines.

    python benchmarks/results.py DATA/consep --nuclei 2000000

The set's training images are laid side by side, again and again, until the slide has that many nuclei.
"""

import itertools
import math
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import shapely
from jsonargparse import auto_cli

from gsnhv_jax.atomic import write_json
from gsnhv_jax.data.datasets import load_dataset
from gsnhv_jax.formats.geojson import annotation
from gsnhv_jax.formats.geoparquet import write_geoparquet
from gsnhv_jax.formats.names import FILE_NAMES, NUCLEI_FILES, Format
from gsnhv_jax.geometry.wkb import Rings, encode_rings, outer_rings
from gsnhv_jax.jobs.nuclei_files import write_nuclei_file
from gsnhv_jax.nuclei.measure import measure_nuclei
from gsnhv_jax.results.analysed import AnalysedSlide
from gsnhv_jax.results.nuclei import Nuclei
from gsnhv_jax.results.stored import write_area
from gsnhv_jax.tiling.tissue_area import Tissue

FORMATS: tuple[Format, ...] = ("geojson", "geojson.gz", "centroids", "json", "report")
# In a process of its own. Its peak is read from /proc, as getrusage's would start from its parent's.
LOAD_AND_COUNT = """
import pathlib, sys, time
import gsnhv_jax
nuclei = gsnhv_jax.load_nuclei(sys.argv[1])
count = nuclei.summary()["count"]
peak = int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1000
print(f"loading and counting {count:,}: {time.process_time():.2f} s with the imports, peak {peak:.0f} MB")
assert "jax" not in sys.modules
for turn in ("first", "next"):
    start, corner = time.process_time(), nuclei.slide.size[0] // (2 if turn == "first" else 4)
    nuclei.labels_in((corner, corner, corner + 2048, corner + 2048))
    print(f"labels of the {turn} box of 2048 x 2048: {time.process_time() - start:.2f} s")
"""
COUNT_IN_REGIONS = """
import pathlib, sys, time
from gsnhv_jax.cli.main import main
folder = sys.argv[1]
main(["count", folder, "--roi", f"{folder}/regions.geojson", "--margin=100", f"--out={folder}/table.csv"])
peak = int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1000
print(f"gsnhv count, 101 regions with margins: {time.process_time():.2f} s in all, peak {peak:.0f} MB")
"""


def main(data: Path, nuclei: int = 100_000, formats: Sequence[Format] = FORMATS) -> None:
    """Print the cost of each step.

    Args:
        data: A labelled set with classes.
        nuclei: At least this many are written.
        formats: The files to make from nuclei.parquet.
    """
    dataset = load_dataset(data)
    names, images = dataset.class_names, [sample.load() for sample in dataset.train]

    def measure() -> list[pa.Table]:
        return [
            measure_nuclei(i.labels, i.rgb, np.eye(len(names))[i.types], class_names=names, mpp=i.mpp)
            for i in images
        ]

    measure()
    start = time.process_time()
    tables = measure()
    per_round = sum(map(len, tables))
    print(f"outlines and measurements: {(time.process_time() - start) / per_round * 1e6:.1f} µs a nucleus")

    rounds = math.ceil(nuclei / per_round)
    count, tiles, side = rounds * per_round, rounds * len(tables), max(images[0].labels.shape)
    across = math.ceil(math.sqrt(tiles))
    rings = [outer_rings(table["geometry"].combine_chunks()) for table in tables]
    making = 0.0

    def slide() -> Iterator[pa.Table]:
        nonlocal making
        for index, table, (points, offsets) in zip(
            range(tiles), itertools.cycle(tables), itertools.cycle(rings)
        ):
            start = time.process_time()
            y, x = side * np.array(divmod(index, across))
            moved = {axis: table[axis].to_numpy() + shift for axis, shift in (("x", x), ("y", y))}
            moved["geometry"] = encode_rings(Rings(points + np.array([x, y]), offsets))
            placed = pa.table({name: moved.get(name, table[name]) for name in table.column_names})
            making += time.process_time() - start
            yield placed

    rgb, mpp = images[0].rgb, images[0].mpp
    area_mm2 = tiles * (side * mpp / 1000) ** 2
    size, whole = (across * side, across * side), np.ones((256, 256), bool)
    record = AnalysedSlide(
        "slide",
        size,
        mpp,
        area_mm2,
        rgb,
        lambda box: rgb[: box.height, : box.width],
        whole,
        Tissue(whole, size[0] / 256, size, mpp),
    )
    print(f"{count:,} nuclei; peak memory before writing {peak_mb():.0f} MB")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for wanted in ("parquet", *formats):
            making, start, path = 0.0, time.process_time(), folder / FILE_NAMES[wanted]
            if wanted == "parquet":
                write_geoparquet(path, slide(), tables[0].schema)
                stored = Nuclei(path, names, record)
                summary = stored.summary() | {"model": {"name": "truth", "fingerprint": ""}}
            else:
                write_nuclei_file(path, stored, summary, plain=False)
            seconds, size = time.process_time() - start - making, path.stat().st_size
            print(
                f"{wanted:>10}: {seconds / count * 1e6:5.1f} µs and {size / count:5.0f} bytes a nucleus, "
                f"peak {peak_mb():.0f} MB"
            )
        write_json(folder / NUCLEI_FILES.summary, summary)
        write_area(folder / NUCLEI_FILES.area, record)
        write_regions(folder / "regions.geojson", record.size[0])
        for script in (LOAD_AND_COUNT, COUNT_IN_REGIONS):
            subprocess.run([sys.executable, "-c", script, folder], check=True)


def write_regions(path: Path, side: int) -> None:
    """A tumour over half of the slide, with a wavy outline of 5,000 corners and a hole; and 100 discs."""
    angles = np.linspace(0, 2 * np.pi, 5000, endpoint=False)
    radii = side * (0.4 + 0.03 * np.sin(23 * angles))
    outline = shapely.Polygon(side / 2 + radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)]))
    drawn = [("Tumor", outline - shapely.Point(side / 2, side / 2).buffer(side / 20))]
    drawn += [
        ("Core", shapely.Point(np.add(at, 0.5) * side / 10).buffer(side / 30)) for at in np.ndindex(10, 10)
    ]
    write_json(path, [annotation(shapely.geometry.mapping(shape), name, None) for name, shape in drawn])


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000  # Linux counts in kB.


if __name__ == "__main__":
    auto_cli(main)
