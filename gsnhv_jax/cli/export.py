"""`gsnhv export`: write a model as one file, for us or for other programs."""

from jsonargparse import ArgumentParser


def main(argv: list[str]) -> int:
    parser = ArgumentParser(
        prog="gsnhv export", description="Write a model as one file, for gsnhv or for other programs."
    )
    add = parser.add_argument
    add("--model", default="default", help="a run's folder, a bundled name or a model file")
    add(
        "--out",
        required=True,
        help="NAME.safetensors, a folder or NAME.onnx, which --model then takes; "
        "NAME.bioimageio.zip; or NAME.stablehlo",
    )
    add("--size", type=int, help="for StableHLO, fix the input to one image of this many pixels a side")
    add("--overwrite", action="store_true", help="replace a file that is already there")
    options = parser.parse_args(argv)

    from gsnhv_jax.cli.progress import messages
    from gsnhv_jax.runs.export import export_model

    path = export_model(options.model, options.out, size=options.size, overwrite=options.overwrite)
    messages.print(f"wrote the model {options.model} to {path} ({path.stat().st_size / 1e6:.1f} MB)")
    return 0
