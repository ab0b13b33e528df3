"""`gsnhv evaluate`: score a model on labelled images."""

from pathlib import Path

from jsonargparse import ArgumentParser


def main(argv: list[str]) -> int:
    parser = ArgumentParser(
        prog="gsnhv evaluate",
        description="Score a model on labelled images, and write metrics.json and report.html.",
    )
    add = parser.add_argument
    add("--model", default="default", help="a bundled name, a run's folder or an exported model")
    add("--data.path", required=True, metavar="DIR", help="images with their labels, or tfds:NAME")
    add(
        "--data.mpp",
        type=float,
        metavar="X",
        help="µm per pixel, unless the files state it: 40x is about 0.25",
    )
    add("--data.classes", choices=["paper", "hovernet", "all"], help="how CoNSeP's seven classes are merged")
    add("--out", required=True, metavar="DIR", help="gets metrics.json and report.html")
    add(
        "--split",
        choices=["test", "train", "all"],
        help="by default test, or all where there is no test split, less the model's training images",
    )
    add("--tta", action="store_true", help="average over flips and turns")
    add(
        "--degraded",
        action="store_true",
        help="also report the PQ kept at 20x, darker, paler, blurred, as JPEG",
    )
    options = parser.parse_args(argv)

    from gsnhv_jax.cli.progress import progress_bar
    from gsnhv_jax.cli.score_table import print_scores
    from gsnhv_jax.runtime import tune_process
    from gsnhv_jax.scoring.evaluate import evaluate

    tune_process()
    with progress_bar() as progress:
        scores = evaluate(
            options.model,
            options.data.path,
            Path(options.out),
            mpp=options.data.mpp,
            classes=options.data.classes,
            split=options.split,
            tta=options.tta,
            degraded=options.degraded,
            progress=progress,
        )
    print_scores(scores, Path(options.out))
    return 0
