"""`gsnhv train`."""

from pathlib import Path

import jax
import yaml

from gsnhv_jax.cli.progress import progress_bar, tell
from gsnhv_jax.cli.settings import parse_settings, settings_parser, split_configs
from gsnhv_jax.errors import InputError
from gsnhv_jax.nuclei.recipe import NucleiRecipe
from gsnhv_jax.runtime import tune_process


def main(argv: list[str]) -> int:
    """Train a nuclei model, or the mitosis detector if the config says `job: mitosis`."""
    tune_process(training=True)
    if _job(argv) == "mitosis":
        from gsnhv_jax.cli import train_mitosis

        return train_mitosis.main(argv)

    parser = settings_parser(NucleiRecipe, "train", "Train or fine-tune a model. Run it again to resume.")
    parser.add_argument("--out", type=Path, required=True, help="the run's folder")
    hosts = parser.add_argument_group("Several hosts, each running this command")
    hosts.add_argument(
        "--distributed", action="store_true", help="join the other hosts; enough under SLURM or on TPUs"
    )
    hosts.add_argument("--coordinator", type=str | None, help="elsewhere, HOST:PORT of the first process")
    hosts.add_argument("--processes", type=int | None, help="and the number of processes")
    hosts.add_argument("--process_id", type=int | None, help="and this one's number, from 0")
    arguments, recipe = parse_settings(NucleiRecipe, parser, argv)
    if arguments.distributed or arguments.coordinator:
        jax.distributed.initialize(
            arguments.coordinator,
            arguments.processes,
            arguments.process_id,
            cluster_detection_method="deactivate" if arguments.coordinator else None,
            coordinator_bind_address=arguments.coordinator,
        )

    from gsnhv_jax.runs.train_nuclei import train_nuclei

    with progress_bar() as progress:
        train_nuclei(recipe, arguments.out, progress=progress, tell=tell)
    return 0


def _job(argv: list[str]) -> str:
    for path in split_configs(argv)[0]:
        try:
            settings = yaml.safe_load(path.read_bytes())
        except yaml.YAMLError as error:
            raise InputError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from None
        if isinstance(settings, dict) and "job" in settings:
            return settings["job"]
    return "nuclei"
