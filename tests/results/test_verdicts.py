import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import shapely

from gsnhv_jax.errors import InputError
from gsnhv_jax.jobs.mitosis_files import write_mitosis_file
from gsnhv_jax.results.mitoses import Mitoses, candidate_table
from gsnhv_jax.results.verdicts import Verdicts

# At 0.5 µm per pixel a verdict reaches 16 px. The last candidate is under the threshold.
POINTS = np.array([[300.0, 200], [400, 250], [410, 250], [900, 50]])


@pytest.fixture
def verdicts(tmp_path, analysed):
    def make(points=POINTS, **details):
        slide = analysed((10_000, 4000), 0.5, offset=(100, 0), **details)
        table = candidate_table(points, np.array([0.9, 0.8, 0.7, 0.1])[: len(points)], 10_000)
        return Verdicts(tmp_path, Mitoses(table, 0.5, slide))

    return make


def xs(verdicts):
    return sorted(verdicts.applied().points[:, 0].tolist())


def write(path, verdicts):
    found = verdicts.applied()
    write_mitosis_file(path, found, found.summary())


def test_verdicts_change_the_count_and_are_undone_in_any_order(verdicts):
    tab = verdicts()
    changes = [tab.reject(400, 250), tab.accept(903, 50), tab.add(5000, 3000)]
    assert xs(verdicts()) == [300, 410, 900, 5000]
    summary = tab.applied().summary()
    assert (summary["count"], summary["verdicts"]) == (4, {"accepted": 1, "rejected": 1, "added": 1})
    assert tab.applied().above(0.95).points[:, 0].tolist() == [5000, 900]
    tab.undo(tab.reject(5004, 3000))
    assert xs(tab) == [300, 410, 900, 5000]
    for change in changes:
        tab.undo(change)
    assert xs(tab) == [300, 400, 410]


def test_verdicts_follow_detections_that_moved_or_went(verdicts):
    verdicts().reject(300, 200)
    verdicts().accept(400, 250)
    assert xs(verdicts(np.array([[306.0, 204], [2000, 50]]))) == [400, 2000]
    assert xs(verdicts(np.empty((0, 2)), regions=[("a", shapely.box(0, 0, 350, 400))])) == []


def test_the_file_is_in_qupaths_positions_and_keeps_what_qupath_adds(tmp_path, verdicts):
    verdicts().reject(300, 200)
    path = tmp_path / "mitoses-verdicts.geojson"
    (feature,) = json.loads(path.read_text())["features"]
    assert feature["geometry"]["coordinates"] == [200, 200]
    assert feature["properties"]["classification"]["name"] == "Not mitosis"
    clicks = {"geometry": {"type": "MultiPoint", "coordinates": [[1900, 5], [2900, 5]]}}
    box = {"geometry": shapely.geometry.mapping(shapely.box(0, 0, 9, 9)), "properties": {"name": "mine"}}
    path.write_text(json.dumps([feature, clicks, box]))
    verdicts().reject(410, 250)
    assert xs(verdicts()) == [400, 2000, 3000]
    assert '"mine"' in path.read_text()


def test_writers_at_once_lose_nothing(verdicts):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda x: verdicts().add(x, 3000), range(1000, 2200, 100)))
    assert len(verdicts().applied()) == 3 + 12


@pytest.mark.parametrize(
    "text",
    [
        "x,y,probability\n400,250,0.8\n410,250,0.7\n2000,7\n",
        "\ufeffX;Y;Verdict;note\r\n2000,4;7;;new\r\n410;250\r\n400;250;yes\r\n300;200;Rejected;ink\r\n",
    ],
)
def test_edits_in_the_csv_are_verdicts_until_a_later_one(tmp_path, verdicts, text):
    write(tmp_path / "mitoses.csv", verdicts())
    write(tmp_path / "mitoses.geojson", verdicts())
    (tmp_path / "mitoses.csv").write_text(text, encoding="utf-8")
    assert xs(verdicts()) == pytest.approx([400, 410, 2000], abs=0.5)
    verdicts().accept(300, 200)
    assert xs(verdicts()) == pytest.approx([300, 400, 410, 2000], abs=0.5)
    (tmp_path / "mitoses.csv").unlink()
    assert len(verdicts().applied()) == 4


@pytest.mark.parametrize("remembered", [True, False])
def test_a_csv_that_stops_within_a_row_rejects_nothing(tmp_path, verdicts, remembered):
    write(path := tmp_path / "mitoses.csv", verdicts())
    whole, before = path.read_bytes(), xs(verdicts())
    if not remembered:
        (tmp_path / ".mitoses.csv-listed").unlink()
    for length in range(1, len(whole)):
        path.write_bytes(whole[:length])
        is_between_rows = whole[length - 1 : length] == b"\n" or whole[length : length + 1] == b"\r"
        assert verdicts().csv_is_cut_short() != is_between_rows
        assert len(xs(verdicts())) == (
            len(whole[:length].splitlines()) - 1 if is_between_rows else len(before)
        )


def test_edits_from_qupath_are_verdicts(tmp_path, verdicts):
    write(path := tmp_path / "mitoses.geojson", verdicts())
    moved, reclassed, _ = json.loads(path.read_text())["features"][:3]
    moved["geometry"]["coordinates"][0] += 5
    reclassed["properties"]["classification"]["name"] = "Non-mitotic"
    drawn = {
        "geometry": shapely.geometry.mapping(shapely.box(990, 0, 1010, 20)),
        "properties": {"classification": {"name": "Mitosis"}},
    }
    region = {"geometry": shapely.geometry.mapping(shapely.box(0, 0, 4000, 4000))}
    path.write_text(json.dumps([moved, reclassed, drawn, region]))
    assert xs(verdicts()) == [300, 1100]


def test_a_list_that_is_behind_the_verdicts_is_no_edit(tmp_path, verdicts):
    write(tmp_path / "mitoses.csv", verdicts())
    verdicts().reject(300, 200)
    verdicts().add(5000, 3000)
    assert xs(verdicts()) == [400, 410, 5000]


@pytest.mark.parametrize(
    ("row", "cause"), [("1,2,maybe", "line 2: the verdict is 'maybe'"), ("1,20000,", "is not on slide.svs")]
)
def test_an_edit_that_makes_no_sense_is_named(tmp_path, verdicts, row, cause):
    (tmp_path / "mitoses.csv").write_text(f"x,y,verdict\n{row}\n")
    with pytest.raises(InputError, match=f"mitoses.csv.*{cause}"):
        verdicts().applied()
