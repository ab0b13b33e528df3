import base64
import io
import json
import weakref
from html.parser import HTMLParser

import numpy as np
import pyarrow.parquet as pq
import pytest
import shapely
import tifffile
from PIL import Image

from gsnhv_jax.classes import class_colours
from gsnhv_jax.formats.names import FILE_NAMES
from gsnhv_jax.jobs.nuclei_files import write_results
from gsnhv_jax.nuclei.measure import measure_nuclei
from gsnhv_jax.results.analysed import AnalysedSlide

CLASSES = ("<i>tumour</i>", 'a" onclick="b', "absent")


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

    def read(x, y, across, down):
        assert 0 <= x < x + across <= width and 0 <= y < y + down <= height
        return rgb[y : y + down, x : x + across]

    details = {"name": "a.png", "area_mm2": height * width * mpp**2 / 1e6, **details}
    return AnalysedSlide(size=(width, height), mpp=mpp, thumbnail=rgb, read=read, **details), labels, table


def test_a_plain_image_gets_the_default_files_and_they_agree(tmp_path):
    analysis, labels, table = squares(100, 160)
    tables = [table.slice(0, 9), table.slice(9)]
    summary = write_results(tmp_path, analysis, lambda: tables, class_names=CLASSES, labels=labels)
    names = {"summary.json", "overlay.png", "nuclei.geojson", "nuclei.parquet", "labels.tif", "report.html"}
    assert {path.name for path in tmp_path.iterdir()} == names
    assert json.loads((tmp_path / "summary.json").read_text()) == summary
    assert summary["count"] == len(json.loads((tmp_path / "nuclei.geojson").read_text())["features"]) == 40
    rows = pq.read_table(tmp_path / "nuclei.parquet")
    x, y = (rows[axis].to_numpy().astype(int) for axis in "xy")
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "labels.tif")[y, x], rows["id"])
    with Image.open(tmp_path / "overlay.png") as overlay:
        assert overlay.size == (160, 100)
        np.testing.assert_array_equal(np.asarray(overlay)[9, [5, 25]], class_colours(CLASSES)[:2])


def test_a_slide_gets_no_label_files_and_only_geojson_is_offset(tmp_path):
    analysis, _, table = squares(400, 900, mpp=1.0, offset=(3, 4), mask=np.array([[True, True, False]]))
    told = []
    write_results(
        tmp_path,
        analysis,
        lambda: [table],
        class_names=CLASSES,
        formats=FILE_NAMES,
        progress=lambda *step: told.append(step),
    )
    assert set(FILE_NAMES.values()) - {path.name for path in tmp_path.iterdir()} == {
        "labels.tif",
        "hovernet.mat",
    }
    point = json.loads((tmp_path / "centroids.geojson").read_text())["features"][0]["geometry"]
    assert point["coordinates"] == [2, 1]
    assert pq.read_table(tmp_path / "nuclei.parquet")["x"][0].as_py() == 5
    assert ("a.png: writing nuclei.parquet", 900, 900) in told
    with Image.open(tmp_path / "overlay.png") as sheet:
        last_fields = np.asarray(sheet)[-200:].reshape(-1, 1, 3)
    assert (last_fields == class_colours(CLASSES)).all(axis=2).any(axis=0).tolist() == [True, True, False]


@pytest.mark.parametrize("as_slide", [False, True])
@pytest.mark.parametrize(("height", "width", "empty"), [(1, 1, False), (3, 2500, False), (50, 40, True)])
def test_tiny_thin_and_empty_inputs_get_every_file(tmp_path, height, width, empty, as_slide):
    details = {"mask": np.zeros((2, 2), bool), "area_mm2": 0} if empty else {}
    analysis, labels, table = squares(height, width, **details)
    tables = [] if empty else [table]
    labels = None if as_slide else labels * (not empty)
    write_results(tmp_path, analysis, lambda: tables, class_names=CLASSES, formats=FILE_NAMES, labels=labels)
    assert len(list(tmp_path.iterdir())) == (8 if as_slide else 10)
    count = sum(map(len, tables))
    assert len(json.loads((tmp_path / "hovernet.json").read_text())["nuc"]) == count
    assert str(count) in Page(tmp_path / "report.html").texts


def test_the_report_is_self_contained_and_names_stay_text(tmp_path):
    name, region = "<script>alert(1)</script> é.svs", "</span><b>core"
    analysis, _, table = squares(
        200,
        300,
        name=name,
        regions=[(region, shapely.box(0, 0, 100, 60))],
        provenance={"model": {"name": "<u>"}},
    )
    write_results(tmp_path, analysis, lambda: [table], class_names=CLASSES, formats=["report"])
    page = Page(tmp_path / "report.html")
    assert {name, region, "<u>", *CLASSES, "150", "75", "50.0%", "15 (40,000/mm²)"} <= set(page.texts)
    assert not {tag for tag, _ in page.elements} & {"script", "link", "b", "u"}
    assert not any({"onclick", "href"} & set(attributes) for _, attributes in page.elements)
    sources = [attributes["src"] for _, attributes in page.elements if "src" in attributes]
    contents = [base64.b64decode(source.removeprefix("data:image/jpeg;base64,")) for source in sources]
    # Two overviews, a field, and the density of all nuclei and of the two classes that occur.
    assert [Image.open(io.BytesIO(jpeg)).size for jpeg in contents] == [(300, 200)] * 2 + [(200, 200)] + [
        (300, 200)
    ] * 3
    bars = [text for text in page.texts if text.startswith("6 to 7: ")]
    assert bars == ["6 to 7: 75"] * 2


def test_no_writer_holds_on_to_the_stream(tmp_path):
    analysis, _, table = squares(600, 1400, mpp=1.0)
    alive, most = [], 0

    def tables():
        nonlocal most
        for _ in range(12):
            # The columns borrow this array's memory, so it lives as long as any view of them does.
            x = table["x"].to_numpy().copy()
            alive.append(weakref.ref(x))
            most = max(most, sum(reference() is not None for reference in alive))
            yield table.set_column(0, "x", [x])

    formats = ["centroids", "parquet", "report"]
    assert write_results(tmp_path, analysis, tables, class_names=CLASSES, formats=formats)["count"] == 25_200
    assert 1 < most < 10


def test_a_failed_write_leaves_no_summary_and_no_partial_file(tmp_path):
    analysis, _, table = squares(40, 40)
    passes = iter([True, False])

    def tables():
        yield table
        if not next(passes):
            raise OSError("No space left on device")

    with pytest.raises(OSError, match="No space"):
        write_results(tmp_path, analysis, tables, class_names=CLASSES, formats=["parquet"])
    assert not list(tmp_path.iterdir())
