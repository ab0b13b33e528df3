import base64
import io
import json
from html.parser import HTMLParser

import numpy as np
import pyarrow as pa
import pytest
import shapely
import tifffile
from PIL import Image

from gsnhv_jax.classes import class_colours
from gsnhv_jax.formats.geoparquet import write_geoparquet
from gsnhv_jax.formats.names import FILE_NAMES
from gsnhv_jax.formats.regions import Region
from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.jobs.nuclei_files import write_nuclei_file
from gsnhv_jax.nuclei.measure import measure_nuclei
from gsnhv_jax.results.analysed import AnalysedSlide
from gsnhv_jax.results.nuclei import Nuclei
from gsnhv_jax.tiling.tissue_area import Tissue

CLASSES = ("<i>tumour</i>", 'a" onclick="b', "absent")
DERIVED = [kind for kind in FILE_NAMES if kind not in ("parquet", "embeddings")]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data)


def squares(height, width, mpp=0.25, **details):
    """Nuclei of 10 × 10 pixels, 20 apart, in two classes by turns."""
    rows, columns = np.indices((height, width))
    labels = (rows // 20 * -(-width // 20) + columns // 20 + 1) * ((rows % 20 < 10) & (columns % 20 < 10))
    rgb = np.where(labels[..., None] > 0, (90, 50, 140), (230, 170, 210)).astype(np.uint8)
    probabilities = np.resize([[0.8, 0.2, 0], [0.3, 0.7, 0]], (labels.max(), 3))
    table = measure_nuclei(labels, rgb, probabilities, class_names=CLASSES, mpp=mpp)

    def read(box):
        assert not box.empty and box.clipped(Box(0, 0, width, height)) == box
        return rgb[box.slices]

    mask = details.pop("mask", np.ones((1, 1), bool))
    details = {
        "name": "a.png",
        "area_mm2": height * width * mpp**2 / 1e6,
        "mask": mask,
        "tissue": Tissue(mask, width, (width, height), mpp),
        **details,
    }
    slide = AnalysedSlide(size=(width, height), mpp=mpp, thumbnail=rgb, read=read, **details)
    table = table.add_column(0, "id", pa.array(np.arange(len(table)) + 1))
    return Nuclei(table if mask.any() else table[:0], CLASSES, slide), labels


def write(folder, nuclei, formats=DERIVED, *, plain=True, progress=None):
    for kind in formats:
        write_nuclei_file(folder / FILE_NAMES[kind], nuclei, nuclei.summary(), plain=plain, progress=progress)


def test_a_plain_image_s_files_agree(tmp_path):
    nuclei, labels = squares(100, 160)
    write(tmp_path, nuclei)
    assert len(json.loads((tmp_path / "nuclei.geojson").read_text())["features"]) == 40
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "labels.tif"), labels)
    with Image.open(tmp_path / "overlay.png") as overlay:
        assert overlay.size == (160, 100)
        np.testing.assert_array_equal(np.asarray(overlay)[9, [5, 25]], class_colours(CLASSES)[:2])


def test_a_slide_gets_a_contact_sheet_and_only_geojson_is_offset(tmp_path):
    nuclei, _ = squares(400, 900, mpp=1.0, offset=(3, 4), mask=np.array([[True, True, False]]))
    told = []
    write(tmp_path, nuclei, plain=False, progress=lambda *step: told.append(step))
    point = json.loads((tmp_path / "centroids.geojson").read_text())["features"][0]["geometry"]
    assert point["coordinates"] == [2, 1]
    assert json.loads((tmp_path / "hovernet.json").read_text())["nuc"]["1"]["centroid"] == [4.5, 4.5]
    assert ("a.png: writing nuclei.geojson", 900, 900) in told
    with Image.open(tmp_path / "overlay.png") as sheet:
        last_fields = np.asarray(sheet)[-200:].reshape(-1, 1, 3)
    assert (last_fields == class_colours(CLASSES)).all(axis=2).any(axis=0).tolist() == [True, True, False]


@pytest.mark.parametrize("as_slide", [False, True])
@pytest.mark.parametrize(("height", "width", "empty"), [(1, 1, False), (3, 2500, False), (50, 40, True)])
def test_tiny_thin_and_empty_inputs_get_every_file(tmp_path, height, width, empty, as_slide):
    details = {"mask": np.zeros((2, 2), bool), "area_mm2": 0} if empty else {}
    nuclei, _ = squares(height, width, **details)
    write(tmp_path, nuclei, plain=not as_slide)
    assert len(list(tmp_path.iterdir())) == len(DERIVED)
    count = len(nuclei)
    assert len(json.loads((tmp_path / "hovernet.json").read_text())["nuc"]) == count
    assert str(count) in Page(tmp_path / "report.html").texts


@pytest.mark.parametrize("field_um", [50, 100])
def test_the_report_is_self_contained_and_names_stay_text(tmp_path, monkeypatch, field_um):
    monkeypatch.setattr("gsnhv_jax.reports.nuclei.FIELD_UM", field_um)  # The image is 75 µm wide.
    name, region = "<script>alert(1)</script> é.svs", "</span><b>core"
    nuclei, _ = squares(
        200,
        300,
        name=name,
        regions=[Region("1", region, "", shapely.box(0, 0, 100, 60))],
        provenance={"model": {"name": "<u>"}},
    )
    write(tmp_path, nuclei, ["report"])
    page = Page(tmp_path / "report.html")
    assert {name, region, "<u>", *CLASSES, "150", "75", "50.0%", "15 (40,000/mm²)"} <= set(page.texts)
    assert not {tag for tag, _ in page.elements} & {"script", "link", "b", "u"}
    assert not any({"onclick", "href"} & set(attributes) for _, attributes in page.elements)
    sources = [attributes["src"] for _, attributes in page.elements if "src" in attributes]
    contents = [base64.b64decode(source.removeprefix("data:image/jpeg;base64,")) for source in sources]
    # Two overviews and, unless they are one field, a field and the density of all and of two classes.
    more = [(200, 200), *[(300, 200)] * 3] if field_um < 75 else []
    assert [Image.open(io.BytesIO(jpeg)).size for jpeg in contents] == [(300, 200)] * 2 + more
    bars = [text for text in page.texts if text.startswith("6 to 7: ")]
    assert bars == ["6 to 7: 75"] * 2


def test_writing_a_stored_result_never_holds_all_its_outlines(tmp_path):
    nuclei, _ = squares(600, 1400, mpp=1.0)
    table = nuclei.to_arrow()
    table = table.drop_columns("id")
    write_geoparquet(tmp_path / "nuclei.parquet", [table] * 40, table.schema)
    stored, before, held = (
        Nuclei(tmp_path / "nuclei.parquet", CLASSES, nuclei.slide),
        pa.total_allocated_bytes(),
        [],
    )
    write(
        tmp_path, stored, ["centroids"], progress=lambda *_: held.append(pa.total_allocated_bytes() - before)
    )
    assert 0 < max(held) < 40 * table.nbytes / 2
