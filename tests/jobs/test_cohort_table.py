import csv
import json
import shutil
from pathlib import Path

import pytest

from gsnhv_jax.formats.names import NUCLEI_FILES
from gsnhv_jax.jobs.cohort_table import CohortTable


def add_result(out, name, count=4, regions=()):
    def figures(count):
        classes = {"a": {"count": count, "fraction": 1 / 3}}
        return {"count": count, "area_mm2": 0.660468, "density_per_mm2": 3262.84, "classes": classes}

    summary = {
        "input": f"{name}.svs",
        **figures(count),
        "regions": [{"name": region, **figures(number)} for number, region in enumerate(regions)],
        **{"width": 9, "height": 9, "mpp": 0.25, "model": {"fingerprint": "ab"}},
    }
    table = CohortTable(out, NUCLEI_FILES)
    (out / name).mkdir(exist_ok=True)
    (out / name / "summary.json").write_text(json.dumps(summary))
    (out / name / "nuclei.parquet").touch()
    table.update([name])


def read(out):
    with (out / "cohort.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def save(out, rows, *, encoding="utf-8", above="", **dialect):
    with (out / "cohort.csv").open("w", encoding=encoding, newline="") as file:
        file.write(above)
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return (out / "cohort.csv").read_bytes()


def kept(out):
    return [path.read_bytes() for path in out.glob("cohort.kept-*.csv")]


def test_a_row_for_each_input_and_region_with_earlier_batches_first(tmp_path):
    add_result(tmp_path, "z")
    add_result(tmp_path, "=A1", regions=["+core"])
    assert [
        [row[key] for key in ("input", "region", "count_a", "model", "mpp")] for row in read(tmp_path)
    ] == [
        ["z.svs", "", "4", "ab", "0.25"],
        ["'=A1.svs", "", "4", "ab", "0.25"],
        ["'=A1.svs", "'+core", "0", "ab", "0.25"],
    ]


@pytest.mark.parametrize(
    ("how", "is_copied"),
    [
        ({}, False),
        ({"encoding": "utf-8-sig", "delimiter": ";", "above": "sep=;\r\n"}, False),
        ({"encoding": "utf-16", "delimiter": "\t"}, False),
        ({"lineterminator": "\r", "quoting": csv.QUOTE_ALL}, False),
        ({"encoding": "cp1252", "delimiter": ";"}, True),
        ({"above": "Our cohort,,\r\n\r\n"}, True),
    ],
)
def test_own_columns_stay_on_their_rows_however_they_were_saved(tmp_path, how, is_copied):
    add_result(tmp_path, "côlon", regions=["Tumor", "Tumor", "01"])
    own = ["-3", 'a, "b";\nc', "Größe", "+"]
    rows = [{"Grade": grade} | row for grade, row in zip(own, read(tmp_path), strict=True)]
    for row in rows:  # Rounded, with decimal commas, and sorted another way.
        row |= {"area_mm2": "0,66", "region": row["region"].lstrip("0")}
    saved = save(tmp_path, rows[::-1], **how)
    add_result(tmp_path, "later")
    assert [row["Grade"] for row in read(tmp_path)] == [*own, ""]
    assert kept(tmp_path) == [saved] * is_copied


@pytest.mark.parametrize("text", ["朗藉巢泵朗", "Гади", "é"])
def test_text_in_utf_8_is_never_taken_for_a_code_page(tmp_path, text):
    add_result(tmp_path, "a")
    save(
        tmp_path,
        [{key.replace("_", " "): cell for key, cell in row.items()} | {"by": text} for row in read(tmp_path)],
    )
    add_result(tmp_path, "a")
    (row,) = read(tmp_path)
    assert (row["by"], "area mm2" in row, kept(tmp_path)) == (text, False, [])


@pytest.mark.parametrize("edit", ["a figure", "a row", "a result gone"])
def test_what_cannot_be_taken_over_is_kept_in_a_copy(tmp_path, caplog, edit):
    add_result(tmp_path, "a")
    rows = [row | {"grade": "G2"} for row in read(tmp_path)]
    if edit == "a figure":
        rows[0]["count"] = "5"
    elif edit == "a row":
        rows.append({"input": "total", "count": "4"})
    else:
        shutil.rmtree(tmp_path / "a")
    saved = save(tmp_path, rows)
    add_result(tmp_path, "b")
    assert kept(tmp_path) == [saved]
    assert "cohort.kept-1.csv" in caplog.text


def test_new_figures_keep_the_user_s_column_and_need_no_copy(tmp_path):
    add_result(tmp_path, "a")
    save(tmp_path, [row | {"grade": "G2"} for row in read(tmp_path)])
    add_result(tmp_path, "a", count=7)
    assert ([(row["count"], row["grade"]) for row in read(tmp_path)], kept(tmp_path)) == ([("7", "G2")], [])


@pytest.mark.parametrize("content", [b"patient,months\nA,31\n", b"PK\x03\x04\x81\x8d\x00", b"input,count\n"])
def test_a_stranger_s_table_is_told_from_ours_and_never_destroyed(tmp_path, content):
    (tmp_path / "cohort.csv").write_bytes(content)
    assert CohortTable(tmp_path, NUCLEI_FILES).is_a_strangers()
    add_result(tmp_path, "a")
    assert (len(read(tmp_path)), kept(tmp_path)) == (1, [content])


def test_a_copied_folder_counts_once_and_a_damaged_summary_is_named(tmp_path, caplog):
    for name in "ab":
        add_result(tmp_path, name)
    shutil.copytree(tmp_path / "a", tmp_path / "a - Copy")
    (tmp_path / "b/summary.json").write_text("[]")
    add_result(tmp_path, "c")
    assert [row["input"] for row in read(tmp_path)] == ["a.svs", "c.svs"]
    assert "a - Copy" in caplog.text and "summary.json: damaged" in caplog.text


def test_a_table_that_a_spreadsheet_holds_open_fails_nothing(tmp_path, monkeypatch, caplog):
    def held(*_):
        raise PermissionError(13, "The process cannot access the file")

    add_result(tmp_path, "a")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", held)
        add_result(tmp_path, "b")
    assert (len(read(tmp_path)), "open in another program" in caplog.text) == (1, True)
    add_result(tmp_path, "b")
    assert len(read(tmp_path)) == 2


def test_the_page_follows_the_table_until_someone_edits_it(tmp_path, caplog):
    add_result(tmp_path, "first")
    add_result(tmp_path, "second")
    page = tmp_path / "cohort.html"
    assert b"second" in page.read_bytes()
    page.write_bytes(edited := page.read_bytes().replace(b"second", b"second (check this one)"))
    add_result(tmp_path, "third")
    assert page.read_bytes() == edited and "was edited" in caplog.text
