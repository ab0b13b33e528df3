import json
from pathlib import Path

from gsnhv_jax.jobs.recount import result_folders
from gsnhv_jax.jobs.repeats import repeats


def summary(name, content=None, folder=Path("gone"), scene=0):
    made = {"made_from": {"input": content, "scene": scene}, "path": str(folder / name)} if content else {}
    return {"input": name, "width": 9, "height": 9, **made}


def test_a_copy_and_a_result_of_the_first_release_repeat_their_slide_and_a_namesake_does_not():
    found = {"a": summary("a.tif", "x"), "copy": summary("a.tif", "x"), "old": summary("a.tif")}
    assert repeats(found | {"other": summary("a.tif", "y")}) == {"copy": "a", "old": "a"}


def test_a_renamed_input_counts_under_its_new_name_and_twins_and_scenes_both_count(tmp_path):
    for name in ("new.tif", "twin.tif"):
        (tmp_path / name).touch()
    found = {name: summary(f"{name}.tif", "x", tmp_path) for name in ("old", "new", "twin")}
    assert repeats(found | {"scene": summary("old_scene2", "x", tmp_path, scene=1)}) == {"old": "new"}


def test_counting_leaves_out_a_copied_folder(tmp_path, caplog):
    stored = json.loads(
        (Path(__file__).parents[1] / "fixtures/format1/results/crop/summary.json").read_bytes()
    )
    for name in ("a", "Copy of a"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "summary.json").write_text(json.dumps(stored))
    assert list(result_folders([tmp_path]).values()) == ["a"]
    assert "Copy of a is the same slide as a" in caplog.text
