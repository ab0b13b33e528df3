"""A slide's nuclei on disk, a record to a tile, so that memory stays flat and a run can resume."""

import struct
from collections.abc import Iterator
from contextlib import closing
from functools import partial

import numpy as np
import pyarrow as pa

from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.geometry.outlines import RunLengths
from gsnhv_jax.jobs.journal import TileJournal
from gsnhv_jax.nuclei.pieces import WindowNuclei
from gsnhv_jax.nuclei.scan import TiledSegmentation
from gsnhv_jax.progress import Progress
from gsnhv_jax.threads import ordered_map

_LENGTHS = struct.Struct("<QQ")
_COMPRESSED = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)


class NucleiJournal:
    """A record is the nuclei's rows in Arrow, their embeddings if any, and each piece's window and runs."""

    def __init__(self, journal: TileJournal) -> None:
        self._journal = journal

    def complete(self, scan: TiledSegmentation, progress: Progress | None) -> None:
        """Segment the tiles that have no record yet."""
        # The default tile depends on the device, and a record stands for no tile of another grid.
        windows = (pieces[0][0] for pieces in self.tiles())
        is_other_grid = any(window != tile.window for window, tile in zip(windows, scan.tiles, strict=False))
        pairs = zip(self.tables(), self.embeddings(), strict=True)
        if is_other_grid or (scan.embeds and any(len(rows) and not values for rows, values in pairs)):
            self._journal.clear()
        report = partial(progress or (lambda *_: None), "tiles")
        report(len(self._journal), len(scan.tiles))
        with (
            closing(scan.pieces(finished=self.tiles())) as found,
            closing(ordered_map(partial(_encode, scan), found)) as records,
        ):
            for record in records:
                self._journal.append(record)
                report(len(self._journal), len(scan.tiles))

    def tables(self) -> Iterator[pa.Table]:
        """The measured nuclei, a tile at a time."""
        for record in self._journal:
            yield pa.ipc.open_stream(_split(record)[0]).read_all()

    def embeddings(self) -> Iterator[memoryview]:
        """Their embeddings as little-endian float32, a tile at a time."""
        return (_split(record)[1] for record in self._journal)

    def tiles(self) -> Iterator[list[tuple[Box, RunLengths]]]:
        """For each tile its pieces' windows and runs, on the slide and in the model's pixels."""
        for record in self._journal:
            pieces = (batch.column(0).to_numpy() for batch in pa.ipc.open_stream(_split(record)[2]))
            yield [(Box(*values[:4].tolist()), RunLengths(*values[4:].reshape(4, -1))) for values in pieces]


def _encode(scan: TiledSegmentation, pieces: list[WindowNuclei]) -> bytes:
    table, embeddings = scan.measure(pieces)
    rows, vectors = _serialise([table]), b"" if embeddings is None else embeddings.astype("<f4").tobytes()
    flat = (np.concatenate([piece.tile.window, *piece.placed_runs()], dtype=np.int32) for piece in pieces)
    runs = _serialise([pa.table({"values": values}) for values in flat])
    return b"".join([_LENGTHS.pack(len(rows), len(vectors)), rows, vectors, runs])


def _serialise(tables: list[pa.Table]) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, tables[0].schema, options=_COMPRESSED) as writer:
        for table in tables:
            writer.write_table(table)
    return sink.getvalue().to_pybytes()


def _split(record: bytes) -> tuple[memoryview, memoryview, memoryview]:
    rows, vectors = _LENGTHS.unpack_from(record)
    rest = memoryview(record)[_LENGTHS.size :]
    return rest[:rows], rest[rows : rows + vectors], rest[rows + vectors :]
