"""A job's results so far, in a file that survives a kill or a full disk."""

import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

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


def _checksum(record: bytes) -> int:
    return zlib.crc32(record, 1)  # From 1, so that a stretch of zeros is not a run of empty records.
