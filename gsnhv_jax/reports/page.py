"""A self-contained HTML page of pictures, tables and charts. It knows neither job."""

import base64
import math
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import jinja2
import numpy as np

from gsnhv_jax import __version__
from gsnhv_jax.atomic import atomic_path
from gsnhv_jax.formats.overlay import encode_image, grey_outside
from gsnhv_jax.results.analysed import AnalysedSlide

Colour = Sequence[int]  # red, green and blue, 0 to 255

_ANALYSED = (0, 130, 90)
_DOT = (150, 115, 190)
_REGION = (20, 70, 200)
_CURVE_COLOURS = [(91, 42, 134), (225, 110, 0), _ANALYSED, _REGION, (200, 30, 70), (110, 110, 110)]


@dataclass(frozen=True)
class Mark:
    """A line over a picture: an SVG path in the picture's pixels, and a label whose corner is `at`."""

    path: str
    colour: Colour
    label: str = ""
    at: tuple[float, float] = (0, 0)


@dataclass(frozen=True)
class Key:
    """A colour bar from zero to `high`."""

    colours: Sequence[Colour]
    high: float
    unit: str


@dataclass(frozen=True)
class Picture:
    """An (H, W, 3) image. `mpp` adds a scale bar. `extent` is the size that marks and `mpp` refer to."""

    rgb: np.ndarray
    caption: str = ""
    mpp: float | None = None
    marks: Sequence[Mark] = ()
    key: Key | None = None
    extent: tuple[int, int] | None = None


@dataclass(frozen=True)
class Cell:
    """A table's cell with more than text. `bars` lie end to end: a share of the width, and a colour."""

    text: str
    warning: str = ""
    rgb: np.ndarray | None = None
    link: str = ""
    bars: Sequence[tuple[float, Colour | None]] = ()
    unusual: bool = False


@dataclass(frozen=True)
class Table:
    """Rows of text or `Cell`. The first column names the row, beside a swatch if `colours` has one."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    colours: Sequence[Colour] = ()


@dataclass(frozen=True)
class Histogram:
    """`counts` between evenly spaced `edges`."""

    title: str
    edges: Sequence[float]
    counts: Sequence[float]
    colour: Colour
    unit: str


@dataclass(frozen=True)
class Curves:
    """Named series of (x, y) on shared axes. Points that are not finite are left out."""

    title: str
    series: Mapping[str, tuple[Sequence[float], Sequence[float]]]
    x_label: str

    def layout(self) -> tuple[np.ndarray, np.ndarray, list[tuple[str, Colour, np.ndarray]]]:
        """The lowest and the highest x, y, and each series' name, colour and points between 0 and 1."""
        lines = [np.array(xy, float).T for xy in self.series.values()]
        lines = [points[np.isfinite(points).all(axis=1)] for points in lines]
        together = np.concatenate(lines) if any(map(len, lines)) else np.zeros((1, 2))
        low, high = together.min(axis=0), together.max(axis=0)
        span = high - low
        span[span == 0] = 1
        scaled = [(points - low) / span for points in lines]
        return low, high, list(zip(self.series, cycle(_CURVE_COLOURS), scaled))


class Dot(NamedTuple):
    """One value, which is not negative, and whose it is."""

    value: float
    name: str
    unusual: bool


@dataclass(frozen=True)
class Dots:
    """A strip of dots for each series, on one axis from zero."""

    title: str
    unit: str
    series: Mapping[str, Sequence[Dot]]
    colours: Sequence[Colour] = ()

    def layout(self) -> tuple[float, float, list[tuple[str, Colour, float, Sequence[Dot]]]]:
        """The step between ticks, the axis's end, and each series' name, colour, median and dots."""
        strips = [
            (name, colour, float(np.median([dot.value for dot in dots])), dots)
            for (name, dots), colour in zip(self.series.items(), cycle(self.colours or [_DOT]))
            if dots
        ]
        highest = max(dot.value for *_, dots in strips for dot in dots) or 1
        step = round_down(highest / 2.2)
        return step, step * math.ceil(highest / step), strips


@dataclass(frozen=True)
class Section:
    """Items under a heading, side by side, each at least `width` CSS pixels wide."""

    title: str
    note: str
    items: Sequence[Picture | Table | Histogram | Curves | Dots]
    width: int = 320


def write_report(
    path: Path,
    *,
    title: str,
    subtitle: str,
    headline: Mapping[str, str],
    sections: Sequence[Section],
    provenance: Mapping[str, Any],
    legend: Mapping[str, Colour] | None = None,
) -> None:
    """Write the page. All text is escaped, and the page has no script and loads nothing.

    Args:
        path: The file to write.
        title: Usually the input's name.
        subtitle: One line under the title.
        headline: A few figures by their names, shown large.
        sections: The body. One without items is left out.
        provenance: The model and settings, listed at the end. It may be nested. With the key "model", the
            page says that it shows predictions.
        legend: Names and their colours, kept in view while the reader scrolls.
    """
    page = _template().render(
        title=title,
        subtitle=subtitle,
        headline=headline,
        sections=[section for section in sections if section.items],
        provenance=list(_flatten(provenance)),
        predicted="model" in provenance,
        legend=legend or {},
        version=__version__,
    )
    content = page.encode(errors="backslashreplace")
    with atomic_path(path) as partial:
        partial.write_bytes(content + _seal(content))


def is_our_page(path: Path) -> bool:
    """Whether this file is just as `write_report` wrote it."""
    content, length = path.read_bytes() if path.is_file() else b"", len(_seal(b""))
    return content[-length:] == _seal(content[:-length])


def _seal(content: bytes) -> bytes:
    return f"\n<!-- gsnhv {zlib.crc32(content):08x} -->\n".encode()


def overview(slide: AnalysedSlide, marks: Iterable[Mark] = ()) -> Picture:
    """The thumbnail, with what was not analysed greyed out, the regions, and `marks` in level-0 pixels."""
    rgb, drawn = slide.thumbnail, []
    caption = f"All of the image was analysed{', but for corrupt tiles' * bool(slide.lost)}."
    if not slide.mask.all():
        analysed = slide.analysed_share(rgb.shape) > 0.5
        rgb = grey_outside(rgb, analysed)
        borders, _ = cv2.findContours(analysed.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(rgb, borders, -1, _ANALYSED, 1 + max(rgb.shape) // 1000)
        caption = "The area inside the green line was analysed. Grey was left out."
    for region in slide.regions:
        import shapely

        rings = shapely.get_rings(shapely.get_parts(region.shape))
        path = "".join(svg_path(shapely.get_coordinates(ring)) for ring in rings)
        drawn.append(Mark(path, _REGION, region.label, region.shape.bounds[:2]))
    return Picture(rgb, caption, slide.mpp, [*drawn, *marks], extent=slide.size)


def svg_path(points: np.ndarray) -> str:
    """The closed SVG path through (P, 2) points."""
    return "M" + "%g " * points.size % tuple(np.round(points, 1).ravel().tolist()) + "Z"


def round_down(value: float) -> float:
    """The largest of 1, 2, 5, 10, 20 and so on, or their tenths, that is not above a positive `value`."""
    power = 10.0 ** math.floor(math.log10(value))
    return power * next((step for step in (5, 2) if step * power <= value), 1)


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "css": lambda colour: "#{:02x}{:02x}{:02x}".format(*colour),
        "jpeg": lambda rgb: "data:image/jpeg;base64," + base64.b64encode(encode_image(rgb, ".jpg")).decode(),
        "kind": lambda item: type(item).__name__,
        "round_down": round_down,
    }
    return environment.from_string(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key} ")
        else:
            text = ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
            yield f"{prefix}{key}".replace("_", " "), text
