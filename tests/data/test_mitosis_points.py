import json

import numpy as np
import pytest

from gsnhv_jax import InputError
from gsnhv_jax.data.mitosis_points import read_midog, read_mitos_pixels, read_mitos_points, split_by_class


def written(folder, content, name="a.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def test_pixel_lists_give_their_centroids(tmp_path):
    assert read_mitos_pixels(written(tmp_path, "4,7,5,7,4,8,5,8\n20,30\n")).tolist() == [[5, 8], [20.5, 30.5]]


def test_midog_boxes_are_two_corners(tmp_path):
    content = {
        "images": [{"id": 1, "file_name": "001.tiff"}, {"id": 2, "file_name": "151.tiff"}],
        "annotations": [
            {"image_id": 1, "category_id": 1, "bbox": [100, 200, 150, 250]},
            {"image_id": 1, "category_id": 2, "bbox": [0, 10, 50, 60]},
        ],
    }
    found = read_midog(written(tmp_path, json.dumps(content), "a.json"))
    assert list(found) == ["001.tiff"]
    np.testing.assert_array_equal(found["001.tiff"], [[[125, 225]], [[25, 35]]])

    content["annotations"][0]["bbox"] = [100, 200, 50, 50]
    with pytest.raises(InputError, match="two corners"):
        read_midog(written(tmp_path, json.dumps(content), "a.json"))


def test_the_contests_own_files(real_data):
    assert read_mitos_points(real_data / "formats/mitos14/A03_00Aa_mitosis.csv")[0].tolist() == [[1094, 1223]]
    assert read_mitos_points(real_data / "formats/mitos14/A03_00Cb_mitosis.csv")[0].shape == (0, 2)
    assert read_mitos_pixels(real_data / "formats/mitos12/A00_01.csv")[0] == pytest.approx([606, 312], abs=15)


@pytest.mark.parametrize(
    ("meaning", "names"),
    [
        (0, ["", "Mitosis", "mitotic_figure", "Atypical mitosis", "Mitosis: atypical", "Metaphase", "MF"]),
        (
            1,
            [
                "False mitosis",
                "Mitosis-like",
                "Apoptosis (not mitosis)",
                "NonMitotic",
                "not a mitotic figure",
            ],
        ),
        (1, ["Look-alike", "Hard negative", "Mitosis: imposter", "Pseudomitosis", "mitosis mimic"]),
        (None, ["Mitosis?", "Possible mitosis", "Mitochondria", "Mitosis -", "Not sure", "Apoptosis", "*"]),
    ],
)
def test_a_class_is_a_mitosis_a_lookalike_or_asked_about(meaning, names):
    for name in names:
        if meaning is None:
            with pytest.raises(InputError, match="unclear whether"):
                split_by_class(np.zeros((1, 2)), np.array([name]), "a.geojson")
        else:
            assert len(split_by_class(np.zeros((1, 2)), np.array([name]), "a.geojson")[meaning]) == 1, name
