"""A job's results so far, in a file that survives a kill or a full disk."""

import json
import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.slides.base import Slide

_HEADER = struct.Struct("<QI")  # The record's length and checksum.


class Journal:
    """Records that are only ever appended. Opening it drops whatever follows the last whole one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.touch()
        self._count, end = 0, 0
        for record in self:
            self._count, end = self._count + 1, end + _HEADER.size + len(record)
        os.truncate(path, end)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[bytes]:
        size = self.path.stat().st_size
        with self.path.open("rb") as file:
            while len(header := file.read(_HEADER.size)) == _HEADER.size:
                length, checksum = _HEADER.unpack(header)
                if (
                    length > size
                    or _checksum(record := file.read(length)) != checksum
                    or len(record) < length
                ):
                    return
                yield record

    def append(self, record: bytes) -> None:
        # No fsync: a record that a power cut loses or garbles fails its checksum, and is made again.
        with self.path.open("ab") as file:
            file.write(_HEADER.pack(len(record), _checksum(record)) + record)
        self._count += 1

    def clear(self) -> None:
        """Drop every record."""
        os.truncate(self.path, 0)
        self._count = 0


class TileJournal:
    """A record for each tile of `slide`, with the corrupt tiles met so far, which resuming would miss."""

    def __init__(self, journal: Journal, slide: Slide) -> None:
        self._journal, self._slide = journal, slide
        self._recorded = {
            Box(*tile) for record in journal for tile in json.loads(record[: record.index(b"\n")])
        }
        slide.lose(self._recorded)

    def __len__(self) -> int:
        return len(self._journal)

    def __iter__(self) -> Iterator[bytes]:
        return (record.partition(b"\n")[2] for record in self._journal)

    def append(self, record: bytes) -> None:
        lost = sorted(set(self._slide.lost) - self._recorded)
        self._journal.append(json.dumps(lost, default=int).encode() + b"\n" + record)
        self._recorded.update(lost)

    def clear(self) -> None:
        """Drop every record."""
        self._journal.clear()
        self._recorded.clear()


def _checksum(record: bytes) -> int:
    return zlib.crc32(record, 1)  # From 1, so that a stretch of zeros is not a run of empty records.
