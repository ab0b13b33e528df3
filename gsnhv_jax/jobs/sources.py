"""The slides of a call, each with the folder that its results go in or are already in."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path, PureWindowsPath

from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.names import ALL_JOBS, original_name
from gsnhv_jax.jobs.stamp import Stamp, stamp_path
from gsnhv_jax.slides.inputs import Source, find_sources


def as_paths(inputs: str | Path | Sequence[str | Path]) -> list[Path]:
    """One path or several, as a list."""
    paths = [Path(inputs)] if isinstance(inputs, str | Path) else [Path(path) for path in inputs]
    if not paths:
        raise InputError("no inputs; give an image, a slide or a folder")
    return paths


def find_inputs(paths: Sequence[Path], out: Path, roi: Path | None) -> list[Source]:
    """The slides among files and folders, without earlier results, or an `out` or `roi` inside them."""
    out = out.resolve()
    places = [out, roi.resolve()] if roi else [out]
    apart = [place for place in places if not any(path.resolve().is_relative_to(place) for path in paths)]
    results = cache(_result_names)

    def is_result(path: Path) -> bool:
        if any(path.resolve().is_relative_to(place) for place in apart):
            return True
        is_mask = path.parent.resolve() in places[1:] and path.stem.lower().endswith(("_mask", "-mask"))
        return is_mask or original_name(path.name) in results(path.parent)

    return _in_their_folders(find_sources(paths, is_result), out)


def _result_names(folder: Path) -> set[str]:
    """The names under which jobs have written into `folder`, which are not to be taken for input."""
    return {
        name
        for files in ALL_JOBS
        if stamp_path(folder, files).exists() or Stamp.read(folder, files).settings
        for name in files.in_folder
    }


def _in_their_folders(sources: Sequence[Source], out: Path) -> list[Source]:
    """A name depends on the other inputs of the call, so a slide that has a folder already keeps that."""
    earlier: defaultdict[str, list[tuple[str, Stamp]]] = defaultdict(list)
    for folder in sorted(out.glob("*/")):
        for stamp in (Stamp.read(folder, files) for files in ALL_JOBS):
            if stamp.settings and (stamp.path or stamp.stats):
                file_name = PureWindowsPath(stamp.path).name if stamp.path else stamp.stats[0][0]
                earlier[file_name].append((folder.name, stamp))

    taken, placed = {source.name.casefold() for source in sources}, {}
    for is_same in (_has_the_same_place, _has_the_same_content):
        for source in sources:
            folders = [entry for entry in earlier[source.path.name] if _is_of_this_scene(source, entry[1])]
            folders.sort(key=lambda entry: entry[0] != source.name)
            if source in placed or all(name == source.name for name, _ in folders):
                continue
            for name, stamp in folders:
                if (name == source.name or name.casefold() not in taken) and is_same(source, stamp):
                    placed[source] = replace(source, name=name)
                    taken.add(name.casefold())
                    break
    return [placed.get(source, source) for source in sources]


def _is_of_this_scene(source: Source, stamp: Stamp) -> bool:
    """Release 0.1.0 recorded no scene, and took only the one that has a former name."""
    scene = stamp.settings.get("scene")
    return source.former_name is not None if scene is None else scene == source.scene


def _has_the_same_place(source: Source, stamp: Stamp) -> bool:
    return stamp.path is not None and Path(stamp.path).resolve() == source.path.resolve()


def _has_the_same_content(source: Source, stamp: Stamp) -> bool:
    try:
        return stamp.digest_of(source) == stamp.settings.get("input")
    except InputError, OSError:  # It fails in its turn.
        return False
