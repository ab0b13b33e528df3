import gzip
import json

import numpy as np
import pytest
import shapely

from gsnhv_jax import InputError
from gsnhv_jax.formats.annotations import read_annotations, read_points
from gsnhv_jax.formats.regions import read_regions


def square(x, y, side=10):
    return shapely.box(x, y, x + side, y + side).__geo_interface__


def feature(geometry, **properties):
    return {"type": "Feature", "geometry": geometry, "properties": properties}


TUMOUR = feature(square(0, 0), objectType="detection", classification={"name": "Tumör"})
TEXT = json.dumps({"type": "FeatureCollection", "features": [TUMOUR]}, indent=1, ensure_ascii=False)


def read(tmp_path, document, reader=read_annotations):
    (tmp_path / "a.geojson").write_text(json.dumps(document))
    return reader(tmp_path / "a.geojson")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("windows.geojson", ("\n" + TEXT).replace("\n", "\r\n\r\n").encode("utf-8-sig")),
        ("powershell.json", TEXT.encode("utf-16")),
        ("packed.geojson.gz", gzip.compress(TEXT.encode())),
        ("array.geojson", json.dumps([TUMOUR]).encode()),
        ("single.geojson", json.dumps(TUMOUR).encode()),
    ],
)
def test_geojson_reads_the_same_however_it_was_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    drawn = read_annotations(tmp_path / name)
    assert (drawn.classes.tolist(), drawn.kinds.tolist()) == (["Tumör"], ["detection"])
    assert drawn.shapes[0].equals(shapely.box(0, 0, 10, 10))


def test_qupaths_kinds_of_object(tmp_path):
    cell = feature(square(0, 0), objectType="cell", classification={"names": ["Tumor", "Positive"]})
    children = [cell | {"nucleusGeometry": square(2, 2, 4)}, cell, feature(square(0, 0), objectType="tile")]
    pieces = {"type": "MultiPolygon", "coordinates": [square(x, 0, 3)["coordinates"] for x in (0, 5)]}
    bow_tie = {"type": "Polygon", "coordinates": [[[0, 0, 7], [4, 4, 7], [4, 0, 7], [0, 4, 7]]]}
    drawn = read(
        tmp_path,
        [
            feature(square(0, 0, 99), objectType="annotation", childObjects=children),
            feature(pieces) | {"id": "PathDetectionObject"},
            feature(bow_tie, classification="Stroma"),
            feature({"type": "Polygon", "coordinates": [[[0, 0], [1, 1]]]}),
            feature(None),
        ],
    )
    assert drawn.kinds.tolist() == [
        "annotation",
        "detection",
        "cell",
        "detection",
        "annotation",
        "annotation",
    ]
    assert drawn.classes.tolist() == ["", "Tumor: Positive", "Tumor: Positive", "", "Stroma", ""]
    assert shapely.area(drawn.shapes).tolist() == [99**2, 16, 100, 18, 8, 0]


def test_points_keep_their_classes(tmp_path):
    several = feature({"type": "MultiPoint", "coordinates": [[1, 2], [3, 4]]}, classification={"name": "m"})
    points = read(tmp_path, [several, TUMOUR, {"type": "Point", "coordinates": [5, 6.5]}], read_points)
    assert (points.xy.tolist(), points.classes.tolist()) == ([[1, 2], [3, 4], [5, 6.5]], ["m", "m", ""])
    assert read(tmp_path, [], read_points).xy.shape == (0, 2)


def aperio_region(vertices, **attributes):
    listed = "".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in vertices)
    stated = " ".join(f'{name}="{value}"' for name, value in attributes.items())
    return f"<Region {stated}><Vertices>{listed}</Vertices></Region>"


def test_aperio_xml(tmp_path):
    regions = [
        aperio_region([(0, 0), (4.5, 0), (0, 4)], Type="0"),
        aperio_region([(0, 0), (20, 10)], Type="2"),
        aperio_region([(0, 0), (20, 10)], Type="4"),
        aperio_region([(0, 0), (2, 3)], Type="1", NegativeROA="1"),
        aperio_region([]),
    ]
    layer = f'<Annotation Name="Lymphocyte"><Regions>{"".join(regions)}</Regions></Annotation>'
    text = f'<?xml version="1.0"?>\r\n<Annotations MicronsPerPixel="0.5">\r\n{layer}</Annotations>'
    (tmp_path / "a.xml").write_bytes(text.encode("utf-8-sig"))
    drawn = read_annotations(tmp_path / "a.xml")
    assert shapely.area(drawn.shapes) == pytest.approx([9, np.pi * 50, 0, 6, 0], rel=0.01)
    assert (drawn.mpp, drawn.kinds[3], set(drawn.classes)) == (0.5, "excluded", {"Lymphocyte"})


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.geojson", TEXT[:-9], "not valid JSON"),
        ("a.geojson.gz", TEXT, "not valid JSON"),
        ("a.json", '{"nuc": {}}', "object 1 is not a GeoJSON feature"),
        ("a.json", json.dumps([TUMOUR, {"type": "Polygon", "coordinates": [[1, 2]]}]), "object 2"),
        ("a.json", json.dumps({"type": "Point", "coordinates": [1e999, 0]}), "no pixel position"),
        ("a.xml", "<ASAP_Annotations/>", "not Aperio XML"),
        ("a.xml", "<Annotations>", "not valid XML"),
        (
            "a.xml",
            f"<Annotations><Annotation>{aperio_region([('1,5', 0)])}</Annotation></Annotations>",
            "1,5",
        ),
    ],
)
def test_bad_files_are_named_with_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content, encoding="utf-8")
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read_annotations(tmp_path / name)


def test_files_that_qupath_wrote(real_data):
    folder = real_data / "formats" / "qupath"
    assert [region.label for region in read_regions(folder / "qupath05.geojson")] == ["UT", "I", "I"]
    assert len(read_points(folder / "single_cells.geojson").xy) == 3
    assert (read_annotations(folder / "single_cells.geojson").kinds == "cell").sum() == 121
