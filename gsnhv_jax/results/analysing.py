"""What `Segmenter` and `MitosisDetector` share: from whatever holds pixels to a record of its analysis."""

import logging
import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gsnhv_jax.errors import InputError
from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.results.analysed import AnalysedSlide, describe_slide, model_record, read_box
from gsnhv_jax.slides.base import ArraySlide, Slide
from gsnhv_jax.slides.files import stem_of
from gsnhv_jax.slides.inputs import Source
from gsnhv_jax.slides.open import as_slide
from gsnhv_jax.tiling.region_files import find_region_file
from gsnhv_jax.tiling.tissue import AnalysedArea

_log = logging.getLogger(__name__)

# Searches a slide. Gives its settings, and how to make the result once the record is known.
type Search[Result] = Callable[
    [Slide, AnalysedArea], tuple[Mapping[str, Any], Callable[[AnalysedSlide], Result]]
]


def analyse[Result](
    images: Any, mpp: float | None, roi: Any, *, any_stain: bool, model: Any, search: Search[Result]
) -> Any:
    """The result of `search` on one image, or a list of them for a list or a batch."""
    is_folder = isinstance(roi, str | os.PathLike) and Path(roi).is_dir()

    def one(image: Any) -> Result:
        source = None
        if isinstance(image, str | os.PathLike):
            source = Source(image := Path(image).expanduser().absolute(), (image,), stem_of(image))
        elif is_folder:
            raise InputError(f"`roi={roi}` is a folder, which goes by the names of files; give paths")
        regions = find_region_file(Path(roi), source) if source and is_folder else roi
        with as_slide(image, mpp) as slide:
            area = AnalysedArea(slide, regions, any_stain=any_stain)
            settings, result = search(slide, area)
            record = describe_slide(slide, area, model=model_record(model), settings=settings, source=source)
        if not isinstance(slide, ArraySlide) and (source or hasattr(image, "read_region")):
            record.read = partial(_read_anew, image, mpp)  # A list of results holds no file open.
        for note in record.notes:
            _log.warning(note)
        return result(record)

    if (count := _batch_size(images)) is None:
        return one(images)
    if roi is not None and not is_folder and count > 1:
        raise InputError("`roi=` is one set of regions for several images; give a folder, or one at a time")
    return [one(images[index]) for index in range(count)]


def _batch_size(images: Any) -> int | None:
    """None for a single image, which may be a list of its rows."""
    if isinstance(images, list | tuple):
        is_rows = len(images) and isinstance(images[0], list | tuple) and np.ndim(images[0]) < 3
        return None if is_rows else len(images)
    shape: tuple[int, ...] = getattr(images, "shape", ())
    return shape[0] if len(shape) == 4 and shape[3] in (3, 4) else None


def _read_anew(image: Any, mpp: float | None, box: Box) -> np.ndarray:
    with as_slide(image, mpp) as slide:
        return read_box(slide, box)
