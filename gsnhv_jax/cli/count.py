"""`gsnhv count`: count stored results in any regions."""

from pathlib import Path

from jsonargparse import ArgumentParser

from gsnhv_jax.cli.slide_command import add_counting_options


def main(argv: list[str]) -> int:
    parser = ArgumentParser(
        prog="gsnhv count", description="Count stored nuclei and mitoses by slide and region. Runs no model."
    )
    add = parser.add_argument
    add(
        "results", nargs="+", metavar="RESULTS", help="the --out of segment or mitoses, or one slide's folder"
    )
    add("--out", required=True, metavar="TABLE.csv", help="the table; a report goes beside it as TABLE.html")
    add("--roi", help="annotations or a mask to count in, or a folder with one for each slide")
    add("--margin", type=float, metavar="UM", help="also split each region into core, inner and outer margin")
    add_counting_options(parser)
    options = parser.parse_args(argv)

    from gsnhv_jax.cli.progress import notes_shown, progress_bar, tell
    from gsnhv_jax.jobs.recount import count_rows

    with notes_shown(), progress_bar() as progress:
        rows = count_rows(**options.as_dict(), progress=progress)
    slides, page = len({row["slide"] for row in rows}), Path(options.out).with_suffix(".html")
    tell(f"{options.out}: {slides:,} slide{'s' * (slides > 1)} counted; see also {page}")
    return 0
