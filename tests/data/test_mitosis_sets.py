import json

import pytest
from PIL import Image

from gsnhv_jax import InputError
from gsnhv_jax.data.mitosis_sets import load_mitosis_set
from gsnhv_jax.slides.open import open_labelled


def lay_out(root, files):
    """Each value is a file's text, or the width of an image."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, int):
            Image.new("RGB", (content, 4), "pink").save(root / name)
        else:
            (root / name).write_text(content)
    return root


def qupath(*points):
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "MultiPoint", "coordinates": [xy]},
            "properties": {"classification": name and {"name": name}},
        }
        for xy, name in points
    ]
    return json.dumps(features)


def test_mitos_2014_with_both_scanners_as_one_case(tmp_path):
    files = {
        "A03/frames/x40/A03_00Aa.tiff": 1539,
        "A03/frames/x20/A03_00A.tiff": 1539,
        "A03/mitosis/A03_00Aa_mitosis.csv": "5,2,1\n",
        "A03/mitosis/A03_00Aa_not_mitosis.csv": "9,3,0.2\n",
        "A03/mitosis/A03_00Aa_mitosis.jpg": 1539,
        "A03/atypia/x20/A03_00A_cna_score_all.csv": "2,2\n",
        "H03/H03_00Aa.jpg": 831,
        "H03/H03_00Aa_mitosis.csv": "",
    }
    data = load_mitosis_set(lay_out(tmp_path, files))
    aperio, hamamatsu = data.train
    assert (aperio.path.name, aperio.mitoses.tolist(), aperio.lookalikes.tolist()) == (
        "A03_00Aa.tiff",
        [[5, 2]],
        [[9, 3]],
    )
    assert (aperio.mpp, hamamatsu.mpp, len(hamamatsu.mitoses)) == (0.2455, 0.4546, 0)
    assert aperio.case == hamamatsu.case
    assert [path.name for path in data.unpaired] == ["A03_00A.tiff"]


def test_mitos_2012_never_takes_the_painted_jpeg(tmp_path):
    files = {"A00_v2/A00_01.bmp": 2084, "A00_v2/A00_01.jpg": 2084, "A00_v2/A00_01.csv": "1,1,2,1\n"}
    (frame,) = load_mitosis_set(lay_out(tmp_path, files)).train
    assert (frame.path.suffix, frame.mpp, frame.mitoses.tolist()) == (".bmp", 0.2456, [[2, 1.5]])
    frame.path.unlink()
    with pytest.raises(InputError, match="A00_01 that is missing"):
        load_mitosis_set(tmp_path)


def test_midog_leaves_out_images_that_are_absent_or_unlabelled(tmp_path):
    labels = {
        "images": [{"id": number, "file_name": f"00{number}.tiff"} for number in (1, 2, 3)],
        "annotations": [{"image_id": number, "category_id": 1, "bbox": [0, 0, 4, 2]} for number in (1, 2)],
    }
    files = {"MIDOG.json": json.dumps(labels), "images/001.tiff": 9, "images/003.tiff": 9, "notes.json": "[]"}
    data = load_mitosis_set(lay_out(tmp_path, files))
    assert [(frame.case, frame.mitoses.tolist()) for frame in data.train] == [("001", [[2, 1]])]
    assert [path.name for path in data.unpaired] == ["003.tiff"]


def test_qupath_points_with_a_folder_for_each_patient(tmp_path):
    points = qupath(([1, 2], "Mitosis"), ([3, 1], "Not mitosis"), ([5, 2], None), ([7, 1], "non-mitotic"))
    files = {
        "train/Ann/a.png": 9,
        "train/Ann/a.geojson": points,
        "test/Bo/a.png": 9,
        "test/Bo/a.geojson": "[]",
    }
    data = load_mitosis_set(lay_out(tmp_path, files), mpp=0.3)
    (train,), (test,) = data.train, data.test
    assert (train.case, test.case, train.mpp) == ("Ann", "Bo", 0.3)
    assert (train.mitoses.tolist(), train.lookalikes.tolist()) == ([[1, 2], [5, 2]], [[3, 1], [7, 1]])


def test_a_case_on_both_sides_is_refused_until_whole_cases_are_named(tmp_path):
    files = {}
    for stem in ("training/A00_01", "testing/A00_02", "testing/A01_00"):
        files |= {f"{stem}.bmp": 2084, f"{stem}.csv": "1,1\n"}
    with pytest.raises(InputError, match="case 00 has frames in and outside"):
        load_mitosis_set(lay_out(tmp_path, files))
    data = load_mitosis_set(tmp_path, test_cases=["01"])
    assert [[frame.case for frame in side] for side in (data.train, data.test)] == [["00", "00"], ["01"]]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.png": 9}, "no labelled frames"),
        ({"a.png": 9, "a.geojson": qupath(([1, 2], "Apoptosis"))}, "'Apoptosis' are mitoses"),
        ({"a.png": 9, "a.geojson": '{"type":"Polygon","coordinates":[[[0,0],[3,0],[3,3]]]}'}, "no points"),
        ({"a.png": 9, "a.geojson": "[]", "a_mitosis.csv": ""}, "two files"),
        ({"a.png": 9, "a.tif": 9, "a_mitosis.csv": ""}, "could label"),
        ({"H03_00Aa.png": 1000, "H03_00Aa_mitosis.csv": ""}, "data.mpp="),
    ],
)
def test_unclear_sets_are_refused_with_the_cause(tmp_path, files, cause):
    with pytest.raises(InputError, match=cause):
        load_mitosis_set(lay_out(tmp_path, files))


def test_a_given_scale_fills_in_for_the_frames_that_state_none(tmp_path):
    lay_out(tmp_path, {"a.png": 9, "a_mitosis.csv": "", "b_mitosis.csv": ""})
    Image.new("RGB", (9, 4), "pink").save(tmp_path / "b.png", dpi=(101_600, 101_600))
    frames = load_mitosis_set(tmp_path, mpp=0.5).train
    assert [open_labelled(frame.path, frame.mpp).mpp for frame in frames] == pytest.approx([0.5, 0.25])


def test_the_real_frames(real_data):
    data = load_mitosis_set(real_data / "mitos14")
    counts = [(len(side), sum(len(frame.mitoses) for frame in side)) for side in (data.train, data.test)]
    assert counts == [(213, 458), (87, 172)]
    assert {frame.case for frame in data.test} == {"05", "10"}
