"""A slide's overlay: too large to draw whole, it becomes a map of the nuclei above a few outlined fields."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gsnhv_jax.classes import class_colours
from gsnhv_jax.reports.fields import choose_fields, dotted_thumbnail, read_field
from gsnhv_jax.results.density import DensityGrid
from gsnhv_jax.results.nuclei import Nuclei

_COLUMNS = 4
_MAP_HEIGHT = 1000
_GAP = 10
_LINE = 26


def draw_contact_sheet(nuclei: Nuclei) -> np.ndarray:
    """(H, W, 3) uint8: a legend, the dotted thumbnail with numbered boxes, and the fields pixel for pixel."""
    fields = [read_field(nuclei, box, title) for title, box in choose_fields(DensityGrid(nuclei))]
    colours = class_colours(nuclei.class_names)
    inks = [tuple(colour) for colour in colours.tolist()]
    cell_width, cell_height = np.max(
        [(280, 0), *(field.rgb.shape[1::-1] for field in fields)], axis=0
    ).tolist()
    width = _COLUMNS * (cell_width + _GAP) + _GAP
    dotted = Image.fromarray(dotted_thumbnail(nuclei))
    dotted.thumbnail((width - 2 * _GAP, _MAP_HEIGHT), Image.Resampling.BOX)
    map_left, map_top = (width - dotted.width) // 2, _LINE + 2 * _GAP
    fields_top, row_height = map_top + dotted.height + _GAP, _LINE + cell_height + _GAP

    sheet = Image.new("RGB", (width, fields_top + -(-len(fields) // _COLUMNS) * row_height), "white")
    sheet.paste(dotted, (map_left, map_top))
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(18)
    x = float(_GAP)
    for name, ink in zip(nuclei.class_names, inks, strict=True):
        label = " ".join(name.split())
        pen.circle((x + 8, _GAP + 11), 7, ink, "black")
        pen.text((x + 22, _GAP), label, "black", font)
        x += 46 + font.getlength(label)

    scale = dotted.width / nuclei.slide.size[0]
    for index, field in enumerate(fields):
        left, top, across, down = (
            scale * value for value in (*field.box[:2], field.box.width, field.box.height)
        )
        left, top = map_left + left, map_top + top
        pen.rectangle((left - 2, top - 2, left + across + 2, top + down + 2), outline="black", width=2)
        pen.text(
            (left + across + 6, top - 4), str(index + 1), "black", font, stroke_width=2, stroke_fill="white"
        )

        crop = Image.fromarray(field.rgb)
        crop_pen = ImageDraw.Draw(crop)
        for ring, kind in zip(field.outlines, field.types, strict=True):
            crop_pen.line(ring.ravel().tolist(), inks[kind])
        row, column = divmod(index, _COLUMNS)
        left, top = _GAP + column * (cell_width + _GAP), fields_top + row * row_height
        pen.text((left, top), " ".join([f"{index + 1}.", *field.title.split()]), "black", font)
        sheet.paste(crop, (left, top + _LINE))
    return np.asarray(sheet)
