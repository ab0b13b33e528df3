import pytest

from gsnhv_jax.jobs.journal import Journal

RECORDS = [b"first", b"", b"the third"]


@pytest.fixture
def path(tmp_path):
    journal = Journal(tmp_path / "journal")
    for record in RECORDS:
        journal.append(record)
    return journal.path


def test_a_cut_anywhere_leaves_whole_records_and_the_rest_can_follow(path):
    whole = path.read_bytes()
    for length in range(len(whole) + 1):
        path.write_bytes(whole[:length])
        journal = Journal(path)
        assert list(journal) == RECORDS[: len(journal)]
        assert len(journal) == sum(length >= end for end in (17, 29, 50))
        for record in RECORDS[len(journal) :]:
            journal.append(record)
        assert path.read_bytes() == whole


@pytest.mark.parametrize("tail", [bytes(100), b"\xff" * 100])
def test_what_a_power_cut_leaves_is_dropped(path, tail):
    path.write_bytes(path.read_bytes() + tail)
    assert list(Journal(path)) == RECORDS


def test_a_changed_byte_ends_the_journal(path):
    path.write_bytes(path.read_bytes().replace(b"third", b"thirt"))
    assert list(Journal(path)) == RECORDS[:2]
