"""`gsnhv benchmark`."""

import hashlib
import json
import math
from contextlib import suppress
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

from gsnhv_jax.atomic import write_json
from gsnhv_jax.cli.progress import tell
from gsnhv_jax.cli.progress_lines import bar_or_lines
from gsnhv_jax.cli.settings import parse_settings, settings_parser
from gsnhv_jax.errors import InputError
from gsnhv_jax.nuclei.recipe import NucleiRecipe
from gsnhv_jax.runtime import tune_process


def main(argv: list[str]) -> int:
    """Print the throughput of a config's network, and the stages of a real run."""
    parser = settings_parser(
        NucleiRecipe, "benchmark", "Measure jitted throughput on this machine, compile time apart."
    )
    parser.add_argument("--window", type=int, default=640, help="side of the inference tile, in pixels")
    parser.add_argument("--seconds", type=float, default=1.5, help="time to spend on each figure")
    parser.add_argument(
        "--image", type=Path | None, help="image or slide for the stages; else the bundled sample"
    )
    parser.add_argument("--image_mpp", type=float | None, help="its µm per pixel, if it states none")
    parser.add_argument("--json", type=Path | None, help="also write the figures to this file")
    arguments, recipe = parse_settings(NucleiRecipe, parser, argv)
    if arguments.window < 1 or not 0 <= arguments.seconds < math.inf:
        raise InputError("--window must be at least 1, and --seconds a finite number that is not negative")
    if arguments.image and not arguments.image.exists():
        raise InputError(f"{arguments.image}: no such image")
    if arguments.json:
        _check_replaceable(arguments.json)

    from gsnhv_jax.data.demo import SAMPLE_MPP, SAMPLE_PATH
    from gsnhv_jax.nuclei.network import NucleiNetwork
    from gsnhv_jax.runs.benchmark import network_throughput
    from gsnhv_jax.runs.stage_times import stage_times

    tune_process(training=True)
    image = (arguments.image, arguments.image_mpp) if arguments.image else (SAMPLE_PATH, SAMPLE_MPP)
    with bar_or_lines() as progress:
        report = network_throughput(
            recipe,
            window=arguments.window,
            budget=arguments.seconds,
            progress=progress,
            on_timing=_tell_timing,
        )
        progress(f"segmenting {image[0].name}", 0, 1)
        report["stages"] = stage_times(
            NucleiNetwork.load(recipe.init or "default", dtype=recipe.dtype), *image
        )
    console = Console(markup=False, highlight=False, width=110)
    console.print(_throughput_table(report), _stage_table(report["stages"]))
    if arguments.json:
        _check_replaceable(arguments.json)  # Again, as it may have changed meanwhile.
        write_json(arguments.json, report | {"checksum": _checksum(report)})
    return 0


def _checksum(report: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(report).encode()).hexdigest()


def _check_replaceable(path: Path) -> None:
    """Only an earlier benchmark's figures may be replaced, and only as they were written."""
    if not path.exists():
        return
    with suppress(ValueError, RecursionError):
        report = json.loads(path.read_bytes()) if path.is_file() else None
        if isinstance(report, dict) and report.pop("checksum", None) == _checksum(report):
            return
    raise InputError(f"{path} was edited, or holds something other than a benchmark; choose another --json")


def _tell_timing(name: str, figures: dict[str, float]) -> None:
    tell(f"{name}: {figures['seconds'] * 1e3:.1f} ms, {figures['megapixels_per_second']:.3g} Mpx/s")


def _throughput_table(report: dict[str, Any]) -> Table:
    peak = report["matmul_peak_flops_per_second"] / 1e9
    device = f"{report['devices']} × {report['device']}"
    title = f"{report['parameters']:,} parameters on {device}, matmul peak {peak:,.0f} GFLOP/s"
    table = Table("", "compile s", "ms", "Mpx/s", "s/mm²", "kFLOP/px", "of peak", "memory MiB", title=title)
    for name, figures in report["timings"].items():
        table.add_row(
            name,
            f"{figures['compile_seconds']:.1f}",
            f"{figures['seconds'] * 1e3:.1f}",
            f"{figures['megapixels_per_second']:.3g}",
            f"{figures['seconds_per_mm2']:.3g}",
            f"{figures['flops_per_pixel'] / 1e3:,.1f}",
            f"{figures['share_of_peak']:.0%}",
            f"{figures['peak_bytes'] / 2**20:,.0f}",
        )
    return table


def _stage_table(stages: dict[str, Any]) -> Table:
    table = Table("stage", "seconds", "s/mm²", title=f"{stages['input']}, {stages['area_mm2']:.3g} mm²")
    for name, seconds in stages["seconds"].items():
        table.add_row(
            name, f"{seconds:.3f}", f"{seconds / stages['area_mm2']:.2f}" if stages["area_mm2"] else ""
        )
    return table
