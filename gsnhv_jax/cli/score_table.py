"""Prints scores: the table on standard output, and notes on standard error."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table

from gsnhv_jax.cli.progress import tell

if TYPE_CHECKING:
    from gsnhv_jax.scoring.scores import Scores

_NEVER_WRAPPED = 10_000  # Columns. A narrow terminal would otherwise cut the figures short.


def print_scores(scores: Scores, out: Path) -> None:
    """Print a row for each image and the overall one, then what was not scored."""
    headings, rows = scores.table()
    console = Console(markup=False, highlight=False, emoji=False, width=_NEVER_WRAPPED)
    console.print(_table(headings, rows))
    tell(scores.pooled_text())
    if degraded := scores.details.get("degraded"):
        rows = [
            [name, f"{its[scores.main_key]:.3f}", f"{its['kept'] or 0:.1%}"] for name, its in degraded.items()
        ]
        console.print("", _table(["degradation", "F_d" if scores.of_points else "PQ", "kept"], rows))
    for path in scores.unpaired:
        tell(f"no partner, so not scored: {path}")
    for note in scores.notes:
        tell(f"note: {note}")
    tell(f"Saved in {out}")


def print_table(headings: list[str], rows: list[list[str]]) -> None:
    """Print rows whose first cell is a name, and whose others are figures."""
    Console(markup=False, highlight=False, emoji=False, width=_NEVER_WRAPPED).print(_table(headings, rows))


def _table(headings: list[str], rows: list[list[str]]) -> Table:
    table = Table(box=None, pad_edge=False)
    for index, heading in enumerate(headings):
        table.add_column(_shown(heading), justify="right" if index else "left")
    for row in rows:
        table.add_row(*map(_shown, row))
    return table


def _shown(text: str) -> str:
    """A user's text with escapes for control characters, and for any that standard output cannot encode."""
    encoding = sys.stdout.encoding or "utf-8"
    text = "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
    return text.encode(encoding, "backslashreplace").decode(encoding)
