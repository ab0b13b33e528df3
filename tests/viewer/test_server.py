import http.client
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image

import gsnhv_jax
from gsnhv_jax import InputError, load_nuclei
from gsnhv_jax.cli.main import main
from gsnhv_jax.formats.annotations import read_points
from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.slides.base import ArraySlide
from gsnhv_jax.viewer.answers import Answers
from gsnhv_jax.viewer.pictures import tissue_picture


def ask(viewer, path, body=None):
    """`path` follows the token, unless it starts with a slash."""
    address = urlsplit(viewer.url)
    connection = http.client.HTTPConnection(address.netloc)
    connection.request("POST" if body else "GET", path if path.startswith("/") else address.path + path, body)
    response = connection.getresponse()
    answer = response.status, response.read()
    connection.close()
    return answer


def test_nothing_is_served_without_the_token_or_outside_the_results(serve, results):
    viewer = serve(results / "a")
    assert viewer.url.startswith("http://127.0.0.1:") and ask(viewer, "about?slide=a")[0] == 200
    for path in (
        "/",
        "/about?slide=a",
        "/wrong/about?slide=a",
        "/%C3%A9/",
        urlsplit(viewer.url).path[:-2] + "/",
    ):
        assert ask(viewer, path)[0] == 403
    for path in ("../server.py", "leaflet/../leaflet.py", "a/summary.json"):
        assert ask(viewer, path)[0] == 404
    for path in (
        "about?slide=..",
        "about?slide=b+<i>%26",
        "tissue?slide=a&z=-99&x=0&y=0",
        "crop?slide=a&x=nan&y=0&side=9",
    ):
        assert ask(viewer, path)[0] == 400
    assert ask(viewer, "verdict?slide=a&x=130&y=130&mitosis=false")[0] == 404  # Only a POST changes anything.
    assert ask(viewer, "verdict?slide=a", "[1")[0] == 400


def test_mistakes_get_one_line(serve, results, tmp_path, capsys):
    assert main(["view", str(tmp_path / "none")]) == 1
    assert main(["view", str(results), "--no-browser", "--port", str(urlsplit(serve(results).url).port)]) == 1
    first, second = capsys.readouterr().err.splitlines()
    assert "holds no finished results" in first and "is taken" in second


def test_a_moved_slide_is_named_and_its_new_place_is_checked_and_kept(made, results, tmp_path):
    moved = tmp_path / "moved"
    shutil.copytree(made, moved, ignore=shutil.ignore_patterns("out"))
    made.rename(away := made.with_name("away"))
    try:
        answers = Answers(results)
        assert "is no longer at" in answers.get_about("a")["missing"]
        assert answers.get_tissue("a", 0, 0, 0)  # From the thumbnail.
        with pytest.raises(InputError, match="not the slide that was analysed"):
            answers.post_place("a", str(moved / "b <i>&.bmp"))
        with pytest.raises(InputError, match=r"holds no a\.bmp"):
            answers.post_place("a", str(tmp_path / "typo"))
        answers.post_place("a", f' "{moved}" ')
        assert [answers.get_about(name)["missing"] for name in answers.cohort.folders] == ["", ""]
        assert load_nuclei(results / "a").slide.path == moved / "a.bmp"
    finally:
        away.rename(made)


def test_two_viewers_lose_no_clicks_and_classes_can_be_renamed(results):
    viewers = Answers(results), Answers(results)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: viewers[n % 2].post_click("a", 16 + 32 * n, 17, "abc"[n % 3]), range(12)))
    viewers[0].get_teaching("a")
    viewers[0].post_class("a", "c", " B ")
    viewers[0].post_class("a", "a", "new  name")
    counts = {each["name"]: each["count"] for each in Answers(results).get_teaching("a")["classes"]}
    assert counts == {"new name": 4, "b": 8}
    for bad in ("", "mine*", "a\0"):
        with pytest.raises(InputError):
            viewers[0].post_class("a", None, bad)
    with pytest.raises(InputError, match="no nucleus"):
        viewers[0].post_click("a", 32, 32, "b")


def test_teaching_needs_no_stored_embeddings_and_outlasts_segmenting_again(tmp_path):
    image, out = tmp_path / "a.png", tmp_path / "out"
    Image.fromarray(gsnhv_jax.sample_image()[:128, :128]).save(image)
    gsnhv_jax.segment(image, out, mpp=0.5, formats=[])
    answers, nuclei = Answers(out), load_nuclei(out / "a")
    for row, name in zip(nuclei.column("area_um2").argsort()[-2:], "xy", strict=True):
        answers.post_click("a", *nuclei.centroids[row], name)
    assert answers.get_teaching("a")["ready"]
    assert len(answers.get_study("a", 0, 0, 128, 128)["doubtful"]) > 3
    assert answers.get_study("a", 0, 0, 128, 128) | {"doubtful": []} == {
        "doubtful": [],
        "isNew": False,
        "isDone": True,
    }

    version = answers.get_versions("a")["look"]
    gsnhv_jax.segment(image, out, mpp=0.48, formats=[], overwrite=True)
    assert answers.get_versions("a")["look"] != version
    assert [each["count"] for each in answers.get_teaching("a")["classes"]] == [1, 1]
    assert [Path(answers.post_model("a")["path"]).stem for _ in range(2)] == ["taught", "taught-2"]

    Image.fromarray(gsnhv_jax.sample_image()[128:256, :128]).save(image)
    gsnhv_jax.segment(image, out, mpp=0.5, formats=[], overwrite=True)
    assert answers.get_teaching("a")["clicks"] == []
    assert len(read_points(out / "a/teaching-clicks.kept-1.geojson").xy) == 2


def test_results_of_the_first_release_show_what_they_have(tmp_path):
    released = shutil.copytree(Path(__file__).parents[1] / "fixtures/format1/results", tmp_path / "old")
    answers = Answers(released)
    for name in answers.cohort.folders:
        about = answers.get_about(name)
        assert about["missing"] and answers.get_tissue(name, 0, 0, 0)
        if about["classes"]:
            summary = json.loads((released / name / "summary.json").read_text())
            assert sum(each["count"] for each in about["classes"]) == summary["count"]
            assert answers.get_nuclei(name, 0, 0, 0)
        if about["hasMitoses"]:
            assert answers.get_mitoses(name)["count"] == len(gsnhv_jax.load_mitoses(released / name))


@pytest.mark.parametrize("side", [16, 64, 256])
def test_tiles_join_into_the_picture_of_the_whole(side):
    rgb = gsnhv_jax.sample_image()[:100, :120]

    def picture(box, side):
        return tissue_picture(ArraySlide(rgb, 0.5), None, (120, 100), box, side).astype(int)

    tiles = [[picture(Box(x, y, x + 64, y + 64), side) for x in (0, 64)] for y in (0, 64)]
    whole = picture(Box(0, 0, 128, 128), 2 * side)
    np.testing.assert_allclose(np.vstack([np.hstack(row) for row in tiles]), whole, atol=1)
    np.testing.assert_allclose(whole[: side * 100 // 64, : side * 120 // 64].mean(), rgb.mean(), atol=0.5)
