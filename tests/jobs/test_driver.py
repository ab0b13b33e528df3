"""Nothing is lost and nothing counts twice, in either job."""

import csv
import shutil
from pathlib import Path

import pytest
from PIL import Image

from gsnhv_jax import InputError, detect_mitoses, sample_image, segment
from gsnhv_jax.data.demo import SAMPLE_PATH
from gsnhv_jax.formats.names import MITOSES_FILES, NUCLEI_FILES

RELEASED = Path(__file__).parents[1] / "fixtures/format1/results"
either_job = pytest.mark.parametrize(
    ("run", "files"), [(segment, NUCLEI_FILES), (detect_mitoses, MITOSES_FILES)], ids=["nuclei", "mitoses"]
)


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, left=0):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(sample_image()[:100, left : left + 100]).save(name)
    return name


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("[!.]*")}


def inputs_in(table):
    return [row["input"] for row in csv.DictReader(Path(table).read_text().splitlines())]


@either_job
def test_edits_survive_a_rebuild_and_overwriting(run, files, caplog):
    run(save("a.png"), "out", mpp=0.5)
    edited, (page,) = Path(f"out/a/{files.job}.geojson"), Path("out/a").glob("*.html")
    edited.write_text("corrected")
    page.unlink()
    run("a.png", "out", mpp=0.5)
    assert (edited.read_text(), page.exists()) == ("corrected", True)
    assert f"{edited} has changed" in caplog.text
    run("a.png", "out", mpp=0.51, overwrite=True)
    kept = {name: content for name, content in contents("out/a").items() if "kept" in name}
    assert kept == {f"{files.job}.kept-1.geojson": b"corrected"}


@either_job
@pytest.mark.parametrize("length", [0, 100])
def test_a_stored_result_that_was_cut_short_is_made_again(run, files, length):
    run(save("a.png"), "out", mpp=0.5)
    whole = contents("out/a")
    for name in (files.summary, files.table, files.area):
        Path("out/a", name).write_bytes(whole[name][:length])
        run("a.png", "out", mpp=0.5)
        assert whole.items() <= contents("out/a").items()


@either_job
def test_results_copied_without_hidden_files_are_finished_and_counted(run, files):
    run(Path(save("one/a.png")).parent, "first", mpp=0.5)
    shutil.copytree("first", "out", ignore=shutil.ignore_patterns(".*"))
    run(Path(save("two/b.png")).parent, "out", mpp=0.5)
    assert inputs_in(f"out/{files.cohort}") == ["a.png", "b.png"]
    outcomes = []
    run("one", "out", mpp=0.5, on_outcome=outcomes.append)
    assert outcomes[0].skipped


def test_a_slide_keeps_its_folder_whatever_is_added_moved_or_left_out():
    def folders(inputs):
        outcomes = []
        segment(inputs, "out", mpp=0.5, formats=[], on_outcome=outcomes.append)
        return [(outcome.source.name, outcome.skipped) for outcome in outcomes]

    assert folders(Path(save("in/a.png")).parent) == [("a", False)]
    save("in/a.tif", 50)
    assert folders("in") == [("a", True), ("a_tif", False)]
    Path("in").rename("moved")
    assert folders("moved/a.tif") == [("a_tif", True)]
    save("moved/more/a.png", 100)
    assert folders("moved") == [("a", True), ("a_tif", True), ("more_a_png", False)]
    assert folders("moved/more") == [("more_a_png", True)]
    assert len(inputs_in("out/cohort.csv")) == 3


def test_a_new_release_alone_makes_nothing_stale(monkeypatch):
    first = segment(save("a.png"), "out", mpp=0.5)
    monkeypatch.setattr("gsnhv_jax.results.analysed.__version__", "99.0")
    assert segment("a.png", "out", mpp=0.5) == first
    monkeypatch.setattr("gsnhv_jax.jobs.output_folder.RESULTS_VERSION", 99)
    with pytest.raises(InputError, match="another results version"):
        segment("a.png", "out", mpp=0.5)


def test_a_slide_that_the_first_release_left_half_done_starts_again():
    shutil.copytree(RELEASED / "unfinished", "out/sample")
    options = {"mpp": 0.5, "tile": 128, "formats": []}
    assert segment(SAMPLE_PATH, "out", **options) == segment(SAMPLE_PATH, "fresh", **options)
    assert contents("out/sample") == contents("fresh/sample")


def test_the_first_release_s_files_may_have_been_edited_so_overwriting_keeps_them():
    shutil.copytree(RELEASED / "sample", "out/sample")
    before = contents("out/sample")
    with pytest.raises(InputError, match="results version"):
        detect_mitoses(SAMPLE_PATH, "out", mpp=0.5)
    detect_mitoses(SAMPLE_PATH, "out", mpp=0.5, overwrite=True)
    assert before.items() <= {
        (name.replace(".kept-1", ""), data) for name, data in contents("out/sample").items()
    }
