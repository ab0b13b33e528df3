"""`gsnhv teach`: a model with the user's own classes, from a few labels."""

from jsonargparse import ArgumentParser

import gsnhv_jax


def main(argv: list[str]) -> int:
    parser = ArgumentParser(
        prog="gsnhv teach",
        description="Give a model your own classes, from classed points, classed regions or detections that "
        "you reclassified. The outlines stay as they are.",
    )
    add = parser.add_argument
    add(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="an image, a slide or a folder, with NAME.geojson beside each; or results taught in gsnhv view",
    )
    add("--out", required=True, metavar="MODEL.safetensors", help="the new model, which --model then takes")
    add(
        "--model", help="the model to start from, if not the default or the bundled one that made the results"
    )
    add("--mpp", type=float, help="µm per pixel: 0.25 is about 40x and 0.5 about 20x")
    add("--overwrite", action="store_true", help="replace a model that is already there")
    options = parser.parse_args(argv).as_dict()

    from gsnhv_jax.cli.progress import notes_shown, progress_bar, tell
    from gsnhv_jax.cli.score_table import print_table

    gsnhv_jax.tune_process()
    with notes_shown(), progress_bar() as progress:
        taught = gsnhv_jax.teach(**options, progress=progress)
    rows = [
        [name, f"{taught.examples[name]:,}", "too few" if share is None else f"{share:.2f}"]
        for name, share in taught.accuracy.items()
    ]
    if shares := [share for share in taught.accuracy.values() if share is not None]:
        rows.append(["balanced", f"{sum(taught.examples.values()):,}", f"{sum(shares) / len(shares):.2f}"])
    print_table(["class", "nuclei", "cross-validated accuracy"], rows)
    for why, count in taught.left_out.items():
        tell(f"left out, {why}: {count:,}")
    if taught.terms:
        tell(f"terms: {taught.terms}")
    tell(f"Saved {taught.path}. Give it to `gsnhv segment` as --model.")
    return 0
