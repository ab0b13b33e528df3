"""What either job's page says of the scan itself: its focus, its corrupt tiles and other cautions."""

import cv2
import numpy as np

from gsnhv_jax.reports.page import Mark, Picture, Section, Table
from gsnhv_jax.results.analysed import AnalysedSlide

_BLURRED, _LOST = (255, 140, 0), (200, 30, 70)
_MAP_SIDE = 1000


def quality_sections(slide: AnalysedSlide) -> list[Section]:
    """Sections with no items, which a page leaves out, where there is nothing to say."""
    share = slide.out_of_focus
    note = "Focus could not be judged."
    if share is not None:
        note = f"{share:.0%} of the tissue is out of focus, judged from samples spread over it."
        note += " Objects there are missed, merged or given the wrong class, but the area counts." * bool(
            share
        )
    cautions = Table(["Noted while reading this input"], [[line] for line in slide.notes])
    return [
        Section("Cautions", "", [cautions] if slide.notes else []),
        Section("Quality of the scan", note, [_map(slide)] if share or slide.lost else [], width=480),
    ]


def focus_headline(slide: AnalysedSlide) -> dict[str, str]:
    """The share of tissue that is out of focus, as one of a page's large figures."""
    return {} if slide.out_of_focus is None else {"out of focus": f"{slide.out_of_focus:.0%}"}


def _map(slide: AnalysedSlide) -> Picture:
    shrink = min(1, _MAP_SIDE / max(slide.thumbnail.shape))
    width, height = (max(1, round(side * shrink)) for side in slide.thumbnail.shape[1::-1])
    grey = cv2.cvtColor(slide.thumbnail, cv2.COLOR_RGB2GRAY)
    rgb = cv2.cvtColor(cv2.resize(grey, (width, height), interpolation=cv2.INTER_AREA), cv2.COLOR_GRAY2RGB)
    captions = []
    if slide.focus and slide.out_of_focus:
        rows, columns = (
            np.minimum((np.arange(side) + 0.5) * whole / side // slide.focus.cell, cells - 1).astype(int)
            for side, whole, cells in zip(
                rgb.shape, slide.size[::-1], slide.focus.blurred.shape, strict=False
            )
        )
        blurred = (slide.focus.blurred[np.ix_(rows, columns)] == 1) & (slide.analysed_share(rgb.shape) > 0.5)
        rgb[blurred] = rgb[blurred] // 2 + np.array(_BLURRED, np.uint8) // 2
        captions.append("Orange is out of focus.")
    boxes = "".join(f"M{box.left} {box.top}h{box.width}v{box.height}h-{box.width}Z" for box in slide.lost)
    if boxes:
        captions.append("Red boxes are corrupt tiles, which are left out of the area.")
    return Picture(rgb, " ".join(captions), slide.mpp, [Mark(boxes, _LOST)] * bool(boxes), extent=slide.size)
