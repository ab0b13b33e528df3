"""Prints a mitosis detector's scores."""

from collections.abc import Iterator, Mapping

from gsnhv_jax.cli.score_table import print_table

_HEADINGS = ["", "F1", "95% interval", "precision", "recall", "mitoses"]
_MOST_CASES = 20  # More are left to metrics.json.


def print_mitosis_scores(parts: Mapping[str, dict], brief: Mapping[str, dict] | None = None) -> None:
    """Print each of `parts` with its domains and cases, then a row for each of `brief`."""
    rows = [row for name, scores in parts.items() for row in _rows(name, scores)]
    print_table(_HEADINGS, rows + [_row(name, scores) for name, scores in (brief or {}).items()])


def _rows(name: str, scores: dict) -> Iterator[list[str]]:
    if "cases" in scores:
        yield _row(name, scores)
        if len(scores["domains"]) > 1:
            yield from (_row(f"  {domain}", its) for domain, its in scores["domains"].items())
        if len(scores["cases"]) <= _MOST_CASES:
            yield from (_row(f"  case {case}", its) for case, its in scores["cases"].items())
    if "crops" in scores:
        yield from _rows(f"{name}, crops", scores["crops"])


def _row(name: str, scores: dict) -> list[str]:
    scores = scores if "recall" in scores else scores["crops"]
    f1, precision, recall = (
        "-" if scores.get(key) is None else f"{scores[key]:.3f}" for key in ("f1", "precision", "recall")
    )
    interval = "{:.2f} to {:.2f}".format(*scores["f1_interval"]) if "f1_interval" in scores else "-"
    return [name, f1, interval, precision, recall, str(scores["true_positives"] + scores["false_negatives"])]
