"""The most that one core can do around an accelerator: `Segmenter` with stored outputs for its network.

    python benchmarks/host.py TISSUE_FOLDER

TISSUE_FOLDER is as for slides.py. It prints a row of docs/benchmarks.md, from processor time.
"""

import argparse
import time
from itertools import cycle
from pathlib import Path

from slides import MPP, mosaic

from gsnhv_jax import Segmenter, tune_process
from gsnhv_jax.threads import one_at_a_time


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tissue", type=Path)
    parser.add_argument("--side", type=int, default=5000, help="of the image, in pixels")
    options = parser.parse_args()
    tune_process()
    segmenter, rgb = Segmenter.load(), mosaic(options.tissue, options.side)
    network, levels, stored = segmenter.network, segmenter.network.levels, []

    def storing(*arguments: object, **settings: object) -> object:
        stored.append(levels(*arguments, **settings))
        return stored[-1]

    with one_at_a_time():
        network.levels = storing
        count = len(segmenter(rgb, MPP, embeddings=False))
        replay, times = cycle(stored), []
        network.levels = lambda *_, **__: next(replay)
        for _ in range(3):
            start = time.process_time()
            assert len(segmenter(rgb, MPP, embeddings=False)) == count
            times.append(time.process_time() - start)
    megapixels = options.side**2 / 1e6
    print(
        f"| The host alone, on stored network outputs with {count / megapixels:,.0f} nuclei a Mpx "
        f"| {megapixels / min(times):.0f} Mpx/s a core | | |"
    )


if __name__ == "__main__":
    main()
