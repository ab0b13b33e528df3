"""`gsnhv segment`: outline and classify the nuclei in images, slides or folders."""

import gsnhv_jax
from gsnhv_jax.cli.slide_command import run_on_slides, slide_parser
from gsnhv_jax.formats.names import DEFAULT_FORMATS, FILE_NAMES


def main(argv: list[str]) -> int:
    parser = slide_parser("segment", "Outline and classify nuclei.")
    parser.add_argument("--tile", type=int, help="side of a tile's kept part, in the model's pixels")
    parser.add_argument("--tta", action="store_true", help="average over eight flips and turns")
    parser.add_argument(
        "--formats",
        nargs="+",
        choices=list(FILE_NAMES),
        default=list(DEFAULT_FORMATS),
        metavar="FORMAT",
        help=f"files to write besides the stored result, of: {', '.join(FILE_NAMES)}",
    )
    options = parser.parse_args(argv).as_dict()
    return run_on_slides(gsnhv_jax.segment, "nuclei", **options)
