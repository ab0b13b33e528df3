"""`gsnhv benchmark`."""

from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

from gsnhv_jax.atomic import write_json
from gsnhv_jax.cli.settings import parse_settings, settings_parser
from gsnhv_jax.errors import InputError
from gsnhv_jax.nuclei.recipe import NucleiRecipe
from gsnhv_jax.runtime import tune_process

_OWN_KEY = b'"matmul_peak_flops_per_second"'


def main(argv: list[str]) -> int:
    """Print the throughput of a config's network, and the stages of a real run."""
    parser = settings_parser(
        NucleiRecipe, "benchmark", "Measure jitted throughput on this machine, compile time apart."
    )
    parser.add_argument("--window", type=int, default=640, help="side of the inference tile, in pixels")
    parser.add_argument("--seconds", type=float, default=3.0, help="time to spend on each figure")
    parser.add_argument(
        "--image", type=Path | None, help="image or slide for the stages; else the bundled sample"
    )
    parser.add_argument("--image_mpp", type=float | None, help="its µm per pixel, if it states none")
    parser.add_argument("--json", type=Path | None, help="also write the figures to this file")
    arguments, recipe = parse_settings(NucleiRecipe, parser, argv)
    if arguments.json and arguments.json.exists() and _OWN_KEY not in arguments.json.read_bytes():
        raise InputError(f"{arguments.json} holds something other than a benchmark; choose another --json")

    from gsnhv_jax.data.demo import SAMPLE_MPP, SAMPLE_PATH
    from gsnhv_jax.runs.benchmark import network_throughput
    from gsnhv_jax.runs.stage_times import stage_times

    tune_process(training=True)
    image = (arguments.image, arguments.image_mpp) if arguments.image else (SAMPLE_PATH, SAMPLE_MPP)
    stages = stage_times(recipe.init or "default", *image)
    report = network_throughput(recipe, window=arguments.window, budget=arguments.seconds) | {
        "stages": stages
    }
    Console(markup=False, highlight=False, width=110).print(_throughput_table(report), _stage_table(stages))
    if arguments.json:
        write_json(arguments.json, report)
    return 0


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
