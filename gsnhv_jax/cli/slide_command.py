"""The arguments and messages that the commands over slides share."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jsonargparse import ArgumentParser

from gsnhv_jax.cli.printable import printable
from gsnhv_jax.runtime import collect_garbage_seldom, tune_process

if TYPE_CHECKING:
    from gsnhv_jax.jobs.cohort import Outcome


def slide_parser(command: str, description: str) -> ArgumentParser:
    """A parser with the inputs and the options that both jobs have."""
    parser = ArgumentParser(
        prog=f"gsnhv {command}",
        description=f"{description} Run again, it skips finished slides and resumes the rest.",
    )
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="an image, a slide or a folder of them")
    add("--out", required=True, metavar="DIR", help="gets a folder of results for each input")
    add(
        "--model",
        default="default",
        help="a run's folder, a model file or a bundled name: for nuclei, default, colon or tumour",
    )
    add(
        "--mpp",
        type=float,
        help="µm per pixel (0.25 is about 40x and 0.5 about 20x) for the inputs that state none; "
        "if all state one, it overrides them",
    )
    add(
        "--roi",
        help="annotations or a mask to analyse in place of the tissue, or a folder with one for each input",
    )
    add("--any_stain", action="store_true", help="go on though an input does not look like H&E")
    add("--overwrite", action="store_true", help="replace results of another input, model or settings")
    add("--dtype", choices=("float32", "bfloat16", "float16"), help="what an accelerator computes in")
    add("--precision", choices=("default", "high", "highest"), help="of float32 products on an accelerator")
    add("--scheduler", metavar="ADDRESS", help="spread the inputs over the workers of this Dask scheduler")
    return parser


def add_counting_options(parser: ArgumentParser) -> None:
    """The options on mitoses that need no new search."""
    parser.add_argument("--threshold", type=float, help="the least probability of a mitosis, from 0 to 1")
    parser.add_argument("--hotspot_mm2", type=float, metavar="MM2", help="the hot spot's area, if not 2 mm²")


def run_on_slides(job: Callable[..., Any], found: str, inputs: list[str], out: str, **options: Any) -> int:
    """Call `job` with a progress bar, and say for each input how many of `found` it has."""
    from gsnhv_jax.cli.progress import messages, notes_shown, progress_bar

    collect_garbage_seldom()
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # A damaged file gets our one line instead.

    def tell(outcome: Outcome) -> None:
        if not (summary := outcome.summary):
            messages.print(printable(str(outcome.error)))
            return
        done = "already done" if outcome.skipped else f"{summary['area_mm2']:.3g} mm² analysed"
        done += f" at {summary['mpp']:.4g} µm per pixel"
        if (blurred := summary.get("out_of_focus") or 0) >= 0.005:
            done += f", {blurred:.0%} out of focus"
        source, folder = outcome.source, Path(out) / outcome.source.name
        name = f"{source.path} ({source.scene_name})" if source.scene_name else source.path
        messages.print(printable(f"{name}: {summary['count']:,} {found}, {done}; see {folder}"))

    if not options.get("scheduler"):
        tune_process()
    with notes_shown(), progress_bar() as progress:
        job(inputs, out, progress=progress, on_outcome=tell, **options)
    return 0
