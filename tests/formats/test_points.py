import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gsnhv_jax import InputError
from gsnhv_jax.formats.points import read_point_table


def written(folder, content, name="a.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


@pytest.mark.parametrize(
    "text",
    [
        "10.5,20\n30,40\n\n",
        "10.5,20,0.8 \r\n30,40,1 \r\n",
        "\ufeffX,Y,confidence\n10.5, 20, 0.65\n,,\n30,40,1",
        "sep=;\nx;y\n10,5;20\n30;40\n",
        '# exported\n"10.5"\t"20"\t\n30\t40\t\n',
        "Case 7, second reading\n\nID,Y,X\n1,20,10.5\n2,40,30\n",
        "Case 7;;\r10,5;20;\r30;40;\r",
        ',Centroid X px,y (px),note\n0,"10,5",20,"one; two"\n1,3E+01,40\n',
    ],
)
def test_points_however_they_were_saved(tmp_path, text):
    assert read_point_table(written(tmp_path, text)).xy.tolist() == [[10.5, 20], [30, 40]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("1,2\n10,5,20\n", "line 2: expected x,y"),  # An index column, or a decimal comma.
        ("row,col\n1,2\n", "line 1: 'row' is not a number"),
        ("x,y,X\n1,2,3\n", "two columns are called x"),
        ("Centroid X µm,Centroid Y µm\n1,2\n", "in pixels"),
        ("x,y\n10,5,20\n", "line 2: expected x,y"),
        ('x,y,class\n1,2,"tumour\n3,4,stroma\n', "quote is left open"),
        ("1,nan\n", "'nan' is not a number"),
        ("#REF!,5\n", "'#REF!' is not a number"),
        ("1.094;12\n", "1.094 could be thousands"),
        ("7\n", "expected x,y"),
        ("1,2\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_unclear_points_are_refused_with_the_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read_point_table(written(tmp_path, content))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.text('0123456789,;.\t\n "e-x', max_size=25))
def test_any_text_gives_points_or_a_message(tmp_path_factory, text):
    try:
        points = read_point_table(written(tmp_path_factory.getbasetemp(), text)).xy
    except InputError as error:
        assert "line" in str(error)
    else:
        assert points.shape[1] == 2 and len(points) <= len(text.splitlines())


def test_classes_and_other_columns(tmp_path):
    table = read_point_table(
        written(tmp_path, "File;Class;x;y;MPP\na,b.png;not tumour;1;2;0,25\n\nc.png;;3;4\n")
    )
    assert (table.classes.tolist(), table.lines.tolist()) == (["not tumour", ""], [2, 4])
    assert {name: its.tolist() for name, its in table.columns.items()} == {
        "file": ["a,b.png", "c.png"],
        "mpp": ["0.25", ""],
    }


@pytest.mark.parametrize(
    ("text", "x"),
    [
        ("1.094;12,5", 1094),
        ("1.094\t12.5", 1.094),
        ("1.094,12", 1.094),
        ('"1,094.5",2', 1094.5),
        ("1 094;2", 1094),
    ],
)
def test_the_other_numbers_tell_thousands_from_decimals(tmp_path, text, x):
    assert read_point_table(written(tmp_path, text)).xy[0, 0] == x
