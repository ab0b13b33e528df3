import numpy as np
import pytest

from gsnhv_jax.jobs.journal import Journal, TileJournal
from gsnhv_jax.slides.base import ArraySlide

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


def test_a_resumed_run_remembers_the_corrupt_tiles_that_it_will_not_read_again(tmp_path):
    first, second = (ArraySlide(np.zeros((9, 9, 3), np.uint8), 0.5) for _ in range(2))
    journal = TileJournal(Journal(tmp_path / "journal"), first)
    journal.append(b"one\ntile")
    first.lose([(0, 0, 4, 4)])
    journal.append(b"")
    assert list(TileJournal(Journal(tmp_path / "journal"), second)) == [b"one\ntile", b""]
    assert second.lost == [(0, 0, 4, 4)]
