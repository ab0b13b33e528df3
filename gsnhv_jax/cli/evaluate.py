"""`gsnhv evaluate`: score a model on labelled images."""

from pathlib import Path

from jsonargparse import ArgumentParser, Namespace

from gsnhv_jax.errors import InputError


def main(argv: list[str]) -> int:
    parser = ArgumentParser(
        prog="gsnhv evaluate",
        description="Score a model on labelled images, and write metrics.json and, for nuclei, report.html.",
    )
    add = parser.add_argument
    add("--model", default="default", help="a bundled name such as mitosis, a run's folder or a model file")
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
    add("--backbone", metavar="DIR", help="Inception-v4's weights, for a mitosis model that needs them")
    options = parser.parse_args(argv)

    from gsnhv_jax.cli.progress import progress_bar
    from gsnhv_jax.cli.score_table import print_scores
    from gsnhv_jax.models.saved import load_model
    from gsnhv_jax.nuclei.engine import is_onnx
    from gsnhv_jax.runtime import tune_process
    from gsnhv_jax.scoring.evaluate import evaluate

    tune_process()
    if not is_onnx(options.model) and load_model(options.model).kind == "mitosis":
        return _evaluate_detector(options)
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


def _evaluate_detector(options: Namespace) -> int:
    from gsnhv_jax.cli.mitosis_table import print_mitosis_scores
    from gsnhv_jax.cli.progress import progress_bar, tell
    from gsnhv_jax.scoring.mitoses import evaluate_detector

    if options.tta or options.degraded or options.data.classes:
        raise InputError(
            f"{options.model} finds mitoses; --tta, --degraded and --data.classes are for nuclei"
        )
    with progress_bar() as progress:
        scores = evaluate_detector(
            options.model,
            options.data.path,
            Path(options.out),
            mpp=options.data.mpp,
            split=options.split,
            backbone=options.backbone,
            progress=progress,
        )
    print_mitosis_scores({"all": scores})
    for note in scores["notes"]:
        tell(f"note: {note}")
    tell(f"Saved in {options.out}")
    return 0
