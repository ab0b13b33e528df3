"""Time and memory of measuring nuclei and writing results, on the true outlines of a labelled set.

    python benchmarks/results.py DATA/consep --nuclei 2000000

The set's training images are laid side by side, again and again, until the slide has that many nuclei.
"""

import itertools
import math
import resource
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from jsonargparse import auto_cli

from gsnhv_jax.data.datasets import load_dataset
from gsnhv_jax.formats.names import FILE_NAMES
from gsnhv_jax.geometry.wkb import Rings, encode_rings, outer_rings
from gsnhv_jax.jobs.nuclei_files import write_results
from gsnhv_jax.nuclei.measure import measure_nuclei
from gsnhv_jax.results.analysed import AnalysedSlide


def main(data: Path, nuclei: int = 100_000) -> None:
    """Print the cost of each step.

    Args:
        data: A labelled set with classes.
        nuclei: At least this many are written.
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
    analysis = AnalysedSlide(
        "slide", (across * side,) * 2, mpp, area_mm2, rgb, lambda _x, _y, w, h: rgb[:h, :w]
    )
    print(f"{count:,} nuclei; peak memory before writing {peak_mb():.0f} MB")
    for wanted in ("geojson", "parquet", "geojson.gz", "centroids", "json", "report"):
        with tempfile.TemporaryDirectory() as folder:
            making, start = 0.0, time.process_time()
            write_results(Path(folder), analysis, slide, class_names=names, formats=[wanted])
            seconds = time.process_time() - start - making
            size = (Path(folder) / FILE_NAMES[wanted]).stat().st_size
        print(
            f"{wanted:>10}: {seconds / count * 1e6:5.1f} µs and {size / count:5.0f} bytes a nucleus, "
            f"peak {peak_mb():.0f} MB"
        )


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000  # Linux counts in kB.


if __name__ == "__main__":
    auto_cli(main)
