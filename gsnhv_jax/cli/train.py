"""`gsnhv train`: a nuclei model or a mitosis detector."""

import argparse
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from jsonargparse import ArgumentParser, Namespace

from gsnhv_jax.cli.progress import tell
from gsnhv_jax.cli.progress_lines import bar_or_lines
from gsnhv_jax.cli.settings import parse_settings, read_config, settings_parser, split_configs
from gsnhv_jax.errors import InputError
from gsnhv_jax.runtime import tune_process
from gsnhv_jax.training.stopping import Preempted

_JOBS = ("nuclei", "mitosis")


def main(argv: list[str]) -> int:
    """Train the model that `--job` or the config names."""
    tune_process(training=True)
    try:
        (_train_mitosis if _job(argv) == "mitosis" else _train_nuclei)(argv)
    except Preempted as stop:
        tell(f"gsnhv train: told to stop, and saved step {stop.step}; repeat the command to resume")
        raise
    return 0


def _job(argv: list[str]) -> str:
    configs, options = split_configs(argv)
    finder = argparse.ArgumentParser(prog="gsnhv train", add_help=False, allow_abbrev=False)
    finder.add_argument("--job", choices=_JOBS)
    job = finder.parse_known_args(options)[0].job
    for path in configs:
        stated = read_config(path).get("job")
        if stated and stated not in ([job] if job else _JOBS):
            raise InputError(f"{path}: its job is {stated}, but must be {job or ' or '.join(_JOBS)}")
        job = job or stated
    return job or _JOBS[0]


def _parser(kind: type, model: str) -> ArgumentParser:
    description = (
        f"Train {model}. Run it again to resume. With --job nuclei or --job mitosis, "
        "--help lists that job's options."
    )
    parser = settings_parser(kind, "train", description)
    parser.add_argument("--out", type=Path, required=True, help="the run's folder")
    hosts = parser.add_argument_group("Several hosts, each running this command")
    hosts.add_argument(
        "--distributed", action="store_true", help="join the other hosts; enough under SLURM or on TPUs"
    )
    hosts.add_argument("--coordinator", type=str | None, help="elsewhere, HOST:PORT of the first process")
    hosts.add_argument("--processes", type=int | None, help="and the number of processes")
    hosts.add_argument("--process_id", type=int | None, help="and this one's number, from 0")
    return parser


def _hosts(arguments: Namespace) -> AbstractContextManager[None]:
    from gsnhv_jax.training.hosts import joined_hosts

    joined = joined_hosts(arguments.coordinator, arguments.processes, arguments.process_id)
    return joined if arguments.distributed or arguments.coordinator else nullcontext()


def _train_nuclei(argv: list[str]) -> None:
    from gsnhv_jax.nuclei.recipe import NucleiRecipe

    parser = _parser(NucleiRecipe, "or fine-tune a nuclei model")
    parser.add_argument("--job", choices=_JOBS, default="nuclei", help="the kind of model to train")
    arguments, recipe = parse_settings(NucleiRecipe, parser, argv)

    with _hosts(arguments):
        from gsnhv_jax.runs.train_nuclei import train_nuclei

        with bar_or_lines() as progress:
            train_nuclei(recipe, arguments.out, progress=progress, tell=tell)


def _train_mitosis(argv: list[str]) -> None:
    from gsnhv_jax.mitosis.config import MitosisConfig

    parser = _parser(MitosisConfig, "a mitosis detector")
    parser.add_argument(
        "--test", type=bool, default=True, help="score the test cases; false while choosing settings"
    )
    arguments, config = parse_settings(MitosisConfig, parser, argv)

    with _hosts(arguments), bar_or_lines() as progress:
        from gsnhv_jax.cli.mitosis_table import print_mitosis_scores
        from gsnhv_jax.runs.train_mitosis import train_mitosis

        metrics = train_mitosis(config, arguments.out, test=arguments.test, progress=progress, tell=tell)
    if parts := {
        name: metrics[name] for name in ("validation", "cross_validation", "test") if name in metrics
    }:
        print_mitosis_scores(parts, metrics.get("comparisons"))
        tell(f"Saved in {arguments.out}")
