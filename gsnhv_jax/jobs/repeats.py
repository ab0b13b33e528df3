"""Which results are of one slide, and so must count once."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def repeats(summaries: Mapping[Path, Mapping[str, Any]]) -> dict[Path, Path]:
    """For each folder that repeats another's slide, that other. Of two copies the earlier counts.

    A slide is known by its name and content, or by its name and size where release 0.1.0 recorded no content.
    Files with the same content and other names are other inputs, unless one was renamed to the other.
    """
    namesakes: defaultdict[tuple[Any, ...], list[Path]] = defaultdict(list)
    alike: defaultdict[tuple[Any, ...], list[Path]] = defaultdict(list)
    repeated = {}
    for folder, summary in summaries.items():
        content, earlier = _content(summary), namesakes[summary["input"], summary["width"], summary["height"]]
        if first := next(
            (one for one in earlier if not content or _content(summaries[one]) in (None, content)), None
        ):
            repeated[folder] = first
            continue
        earlier.append(folder)
        if content and summary.get("path"):
            alike[content, Path(summary["path"]).parent].append(folder)
    for folders in (folders for folders in alike.values() if len(folders) > 1):
        if present := [one for one in folders if Path(summaries[one]["path"]).exists()]:
            repeated |= dict.fromkeys(set(folders) - set(present), present[0])
    return repeated


def _content(summary: Mapping[str, Any]) -> tuple[str, int] | None:
    made_from = summary.get("made_from", {})
    return (made_from["input"], made_from.get("scene", 0)) if "input" in made_from else None
