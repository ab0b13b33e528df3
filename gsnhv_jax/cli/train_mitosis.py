"""`gsnhv train` for a config that says `job: mitosis`."""

from pathlib import Path

from gsnhv_jax.cli.progress import progress_bar, tell
from gsnhv_jax.cli.settings import parse_settings, settings_parser
from gsnhv_jax.mitosis.config import MitosisConfig


def main(argv: list[str]) -> int:
    """Train a mitosis detector, and print its scores."""
    parser = settings_parser(MitosisConfig, "train", "Train a mitosis detector. Run it again to resume.")
    parser.add_argument("--out", type=Path, required=True, help="the run's folder")
    parser.add_argument(
        "--test", type=bool, default=True, help="score the test cases; false while choosing settings"
    )
    arguments, config = parse_settings(MitosisConfig, parser, argv)

    from gsnhv_jax.runs.train_mitosis import train_mitosis
    from gsnhv_jax.runtime import tune_process

    tune_process()
    with progress_bar() as progress:
        metrics = train_mitosis(config, arguments.out, test=arguments.test, progress=progress, tell=tell)
    _print_scores(metrics)
    tell(f"Saved in {arguments.out}")
    return 0


def _print_scores(metrics: dict) -> None:
    from rich.console import Console
    from rich.table import Table

    rows = {}
    for part in ("cross_validation", "test"):
        if scores := metrics.get(part):
            rows[part] = scores
            rows |= {f"  case {case}": its for case, its in scores["cases"].items()}
    table = Table("", "F1", "95% interval", "precision", "recall", "mitoses", box=None, pad_edge=False)
    for name, scores in (rows | metrics.get("comparisons", {})).items():
        f1, precision, recall = (
            "-" if scores[key] is None else f"{scores[key]:.3f}" for key in ("f1", "precision", "recall")
        )
        mitoses = scores["true_positives"] + scores["false_negatives"]
        table.add_row(
            name, f1, "{:.2f} to {:.2f}".format(*scores["f1_interval"]), precision, recall, str(mitoses)
        )
    Console(markup=False, highlight=False, emoji=False).print(table)
