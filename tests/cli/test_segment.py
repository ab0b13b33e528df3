import json

import pytest
from PIL import Image

from gsnhv_jax import sample_image
from gsnhv_jax.cli.main import main
from gsnhv_jax.slides.images import read_image


def test_the_demo_finds_the_sample_s_nuclei(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path)]) == 0
    count = json.loads((tmp_path / "sample/summary.json").read_text())["count"]
    assert 200 < count < 600
    assert read_image(tmp_path / "sample/overlay.png").shape == (300, 500, 3)
    printed = capsys.readouterr()
    assert (printed.out, f"{count} nuclei" in printed.err) == ("", True)


def test_bad_files_are_named_and_the_rest_go_on(tmp_path, capsys):
    image = Image.fromarray(sample_image()[:100, :100])
    image.save(tmp_path / "z [good] é.PNG")
    image.convert("L").save(tmp_path / "grey.png")
    (tmp_path / "empty\x1b[2J.svs").touch()
    arguments = [tmp_path, tmp_path / "absent.png", "--out", tmp_path / "out", "--mpp", 0.5]
    assert main(["segment", *map(str, arguments), "--formats", "mat", "geojson.gz"]) == 1
    lines = capsys.readouterr().err.splitlines()
    expected = [
        r"empty\x1b[2J.svs: an empty file",
        "grey.png: greyscale",
        "z [good] é.PNG: ",
        "absent.png: No such",
        "3 of 4",
    ]
    assert [text in line for text, line in zip(expected, lines, strict=True)] == [True] * 5
    assert {path.name for path in (tmp_path / "out").glob("[!.]*")} == {
        "z [good] é",
        "cohort.csv",
        "cohort.html",
    }
    written = {path.name for path in (tmp_path / "out/z [good] é").glob("[!.]*")}
    assert written == {
        "summary.json",
        "nuclei.parquet",
        "nuclei-area.npz",
        "hovernet.mat",
        "nuclei.geojson.gz",
    }


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "0.25 is about 40x"),
        (["--mpp", "40"], "not the magnification"),
        (["--mpp", "0.5", "--tile", "0"], "--tile"),
        (["--mpp", "0.5", "--model", "absent"], "absent"),
        (["--mpp", "0.5", "--roi", "absent.geojson"], "absent.geojson"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing_behind(tmp_path, capsys, options, cause):
    Image.fromarray(sample_image()).save(tmp_path / "a.png")
    assert main(["segment", str(tmp_path / "a.png"), "--out", str(tmp_path / "out"), *options]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not (tmp_path / "out").exists()


def test_a_real_slide_runs_at_its_own_scale(real_data, tmp_path):
    assert main(["segment", str(real_data / "slides/sm_image.dcm"), "--out", str(tmp_path)]) == 0
    assert json.loads((tmp_path / "sm_image/summary.json").read_text())["mpp"] == pytest.approx(0.499)
