"""`gsnhv demo`: segment the bundled sample and write an overlay."""

from jsonargparse import ArgumentParser

from gsnhv_jax.cli.slide_command import run_on_slides


def main(argv: list[str]) -> int:
    parser = ArgumentParser(
        prog="gsnhv demo", description="Segment a small H&E image from The Cancer Imaging Archive."
    )
    parser.add_argument("--out", default="gsnhv-demo", metavar="DIR", help="gets the folder sample/")
    parser.add_argument("--overwrite", action="store_true", help="replace the results of an earlier release")
    options = parser.parse_args(argv)

    from gsnhv_jax.data.demo import SAMPLE_MPP, SAMPLE_PATH
    from gsnhv_jax.jobs.nuclei import segment

    return run_on_slides(
        segment, "nuclei", [str(SAMPLE_PATH)], options.out, mpp=SAMPLE_MPP, overwrite=options.overwrite
    )
