"""`gsnhv mitoses`: find and count the mitoses in images, slides or folders."""

import gsnhv_jax
from gsnhv_jax.cli.slide_command import add_counting_options, run_on_slides, slide_parser


def main(argv: list[str]) -> int:
    parser = slide_parser("mitoses", "Find mitoses, their density and their densest 2 mm².")
    parser.add_argument(
        "--backbone", metavar="DIR", help="Inception-v4's weights, for a model with deep features"
    )
    add_counting_options(parser)
    options = parser.parse_args(argv).as_dict()
    return run_on_slides(gsnhv_jax.detect_mitoses, "mitoses", **options)
