"""From labels on images, slides or stored results to a model with the user's own classes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gsnhv_jax.classes import distinct_classes
from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.names import TEACHING_CLICKS
from gsnhv_jax.jobs.sources import as_paths, find_inputs
from gsnhv_jax.models.saved import save_model
from gsnhv_jax.nuclei.embedding import segment_around, starting_network
from gsnhv_jax.nuclei.network import NucleiNetwork
from gsnhv_jax.nuclei.result_embeddings import Embeddings
from gsnhv_jax.nuclei.taught import with_head
from gsnhv_jax.progress import Progress
from gsnhv_jax.results.finder import NucleusFinder
from gsnhv_jax.results.head import cross_validate, fit_head
from gsnhv_jax.results.lesson import Lesson
from gsnhv_jax.results.loading import load_nuclei
from gsnhv_jax.results.nuclei import Nuclei
from gsnhv_jax.scoring.seen import image_checksum
from gsnhv_jax.slides.base import ArraySlide, Fallback
from gsnhv_jax.slides.files import stem_of
from gsnhv_jax.slides.inputs import Source
from gsnhv_jax.slides.open import any_lacks_scale, open_slide
from gsnhv_jax.tiling.region_files import annotations_beside

MOST_CLASSES = 100


@dataclass(frozen=True)
class Taught:
    """What `teach` made.

    Attributes:
        path: The model file.
        examples: How many nuclei taught each class.
        accuracy: The share of each class's examples that were right when held out; None for a single one.
        left_out: How many labels or inputs were of no use, by cause.
        terms: What limits the model's use, if anything does.
    """

    path: Path
    examples: dict[str, int]
    accuracy: dict[str, float | None]
    left_out: dict[str, int]
    terms: str


class Labelled(NamedTuple):
    """One input's (N, F) embeddings and (N,) class names, what it left out, and its pixels' checksum."""

    embeddings: np.ndarray
    classes: np.ndarray
    left_out: Counter[str]
    checksum: str | None = None


def teach(
    inputs: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    model: str | Path | None = None,
    mpp: float | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Taught:
    """Do what `gsnhv teach` does: give a model the classes of your labels, and leave its outlines alone.

    Args:
        inputs: Images, slides or folders of them, with a NAME.geojson of classed points, classed regions or
            reclassified detections beside each. Or folders of results that were taught in the viewer.
        out: NAME.safetensors.
        model: The model to start from. Without it, the bundled one that made the results, else the default.
        mpp: µm per pixel. Where only some inputs state a scale, it is for the others.
        overwrite: Replace a file that is already there.
        progress: Told a description, the work done and the work in all.

    Example:
        >>> import json, gsnhv_jax
        >>> nuclei = gsnhv_jax.Segmenter.load()(gsnhv_jax.sample_image(), mpp=0.5)
        >>> by_size = nuclei.centroids[nuclei.column("area_um2").argsort()].tolist()
        >>> clicks = [
        ...     {"geometry": {"type": "MultiPoint", "coordinates": xy}, "properties": {"classification": c}}
        ...     for c, xy in {"small": by_size[20:35], "large": by_size[-15:]}.items()
        ... ]
        >>> _ = Path("tissue.geojson").write_text(json.dumps(clicks))
        >>> teach("tissue.png", "mine.safetensors", mpp=0.5).examples
        {'large': 15, 'small': 15}
    """
    out = _free_model_path(out, overwrite=overwrite)
    sources, folders, unlabelled = _find_labels(as_paths(inputs), out)
    if mpp is not None and any_lacks_scale((source.path, source.scene) for source in sources):
        mpp = Fallback(mpp)

    results = [load_nuclei(folder) for folder in folders]
    network = starting_network(model, next(iter(results), None))
    parts = [_from_pixels(network, source, path, mpp, progress) for source, path in sources.items()]
    parts += [
        from_results(nuclei, NucleusFinder.of(nuclei), Embeddings(nuclei, network), folder / TEACHING_CLICKS)
        for folder, nuclei in zip(folders, results, strict=True)
    ]
    return save_taught(network, parts, out, Counter({"inputs with no labels beside them": unlabelled}))


def _find_labels(paths: Sequence[Path], out: Path) -> tuple[dict[Source, Path], list[Path], int]:
    """Each labelled picture's file, the folders of results with clicks, and how many pictures have none."""
    folders: dict[Path, None] = {}
    with_pictures = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder; check the path")
        clicks = [*path.glob(TEACHING_CLICKS), *sorted(path.glob(f"*/{TEACHING_CLICKS}"))]
        folders |= dict.fromkeys(file.parent.resolve() for file in clicks)
        try:
            labelled = bool(annotations_beside(find_inputs([path], out, None)))
            with_pictures.append(path)
        except InputError:  # A folder with no pictures.
            labelled = False
        if not (clicks or labelled):
            wanted = (
                "NAME.geojson beside any picture" if path.is_dir() else f"{stem_of(path)}.geojson beside it"
            )
            raise InputError(
                f"{path} has no {wanted}; export labels from QuPath, or click nuclei in the viewer"
            )
    labels = annotations_beside(pictures := find_inputs(with_pictures, out, None))
    return labels, list(folders), len(pictures) - len(labels)


def _free_model_path(out: str | Path, *, overwrite: bool) -> Path:
    """`out`, if a model may be written there."""
    out = Path(out).expanduser()
    if out.suffix != ".safetensors" or out.is_dir():
        raise InputError(f"{out}: give the model a file name that ends in .safetensors")
    if out.exists() and not overwrite:
        raise InputError(f"{out}: already exists; choose another `out=`, or pass `overwrite=`")
    return out


def from_results(nuclei: Nuclei, finder: NucleusFinder, embeddings: Embeddings, labels: Path) -> Labelled:
    """What the file `labels` says of a stored result."""
    classes = np.array(nuclei.class_names, object)[nuclei.types]
    rows, classes, left_out = Lesson(labels, nuclei.slide.offset).examples(finder, classes)  # type: ignore[arg-type]
    return Labelled(embeddings.of(rows), classes, left_out)


def save_taught(
    network: NucleiNetwork,
    parts: Sequence[Labelled],
    out: Path,
    left_out: Counter[str] | None = None,
    order: Sequence[str] = (),
) -> Taught:
    """Fit a head to `parts`, measure it, and write `network` with it. The classes of `order` come first."""
    left_out = sum((part.left_out for part in parts), +Counter(left_out))
    classes = np.concatenate([part.classes for part in parts])
    ranks = {name.casefold(): rank for rank, name in enumerate(order)}
    names = sorted(distinct_classes(classes), key=lambda name: ranks.get(name.casefold(), len(ranks)))
    if not 2 <= len(names) <= MOST_CLASSES:
        found = f"only {names[0]}" if len(names) == 1 else f"{len(names)} classes"
        causes = "".join(f"; left out {count} {why}" for why, count in left_out.items())
        raise InputError(f"the labels give {found}, and teaching needs 2 to {MOST_CLASSES} classes{causes}")
    numbers = {name.casefold(): number for number, name in enumerate(names)}
    types = np.array([numbers[name.casefold()] for name in classes])
    embeddings = np.concatenate([part.embeddings for part in parts])

    shares = cross_validate(embeddings, types, names).tolist()
    accuracy = {name: None if np.isnan(share) else share for name, share in zip(names, shares, strict=True)}
    examples = dict(zip(names, np.bincount(types).tolist(), strict=True))
    seen = network.description.training.get("images", [])
    record = {
        "taught": {"examples": examples, "accuracy": accuracy},
        "images": sorted({*seen, *(part.checksum for part in parts if part.checksum)}),
    }
    description, variables = with_head(network, fit_head(embeddings, types, names), record)
    save_model(out, "nuclei", description.to_json(), variables)
    return Taught(out, examples, accuracy, dict(left_out), description.terms)


def _from_pixels(
    network: NucleiNetwork, source: Source, labels: Path, mpp: float | None, progress: Progress | None
) -> Labelled:
    with open_slide(source.path, mpp, scene=source.scene) as slide:
        lesson = Lesson(labels, slide.offset)
        report = partial(progress, source.label) if progress else None
        finder, classes, embeddings = segment_around(network, slide, lesson.places, report)
        checksum = image_checksum(slide.rgb) if isinstance(slide, ArraySlide) else None
    rows, classes, left_out = lesson.examples(finder, classes)
    return Labelled(embeddings[rows], classes, left_out, checksum)
