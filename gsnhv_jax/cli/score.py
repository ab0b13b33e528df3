"""`gsnhv score`: score a folder of predicted labels against true ones."""

from pathlib import Path

from jsonargparse import ArgumentParser


def main(argv: list[str]) -> int:
    parser = ArgumentParser(
        prog="gsnhv score",
        description="Pair two folders of label files by stem, print their scores and write metrics.json.",
    )
    add = parser.add_argument
    add("truth", metavar="TRUTH_DIR", help="label images, masks, .mat, .npy, GeoJSON or Aperio XML")
    add("predicted", metavar="PREDICTED_DIR", help="the same, or what gsnhv segment wrote")
    add("--out", required=True, metavar="DIR", help="gets metrics.json")
    add("--mpp", type=float, default=0.25, help="µm per pixel; F_d and F_c pair centres within 3 µm")
    add(
        "--classes",
        choices=["paper", "hovernet", "all"],
        help="what numbered predicted types mean, where the truth is CoNSeP's",
    )
    options = parser.parse_args(argv)

    from gsnhv_jax.cli.progress import progress_bar
    from gsnhv_jax.cli.score_table import print_scores
    from gsnhv_jax.scoring.folders import score_folders
    from gsnhv_jax.scoring.output import check_replaceable, replacing
    from gsnhv_jax.scoring.scores import METRICS_FILE

    truth, predicted, out = Path(options.truth), Path(options.predicted), Path(options.out)
    check_replaceable(out, [METRICS_FILE])
    with progress_bar() as progress:
        scores = score_folders(truth, predicted, mpp=options.mpp, classes=options.classes, progress=progress)
    with replacing(out, [METRICS_FILE]):
        scores.write(out)
    print_scores(scores, out)
    return 0
